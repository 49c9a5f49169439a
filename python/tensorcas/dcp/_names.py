"""Converts between nested state dicts and DCP's flat names, which are paths joined by dots."""

import inspect
import traceback
from collections.abc import Iterator, Mapping, Set
from typing import Any

from torch.distributed.checkpoint import state_dict_saver

from .. import _core
from .._keys import KeyPath


def path_of(name: str, planner_data: object) -> KeyPath:
    """Return where the planner found the item, if it says so and that spells the name."""
    path = planner_data.get(name) if isinstance(planner_data, Mapping) else None
    return path if isinstance(path, tuple) and name_of(path) == name else (name,)


def name_of(path: KeyPath) -> str:
    return ".".join(map(str, path))


def items_in(node: _core.Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, _core.Node]]:
    """Split as DCP does: every dict, and each list that has a dict or a tensor in it."""
    if node.is_dict() or (node.is_list() and _is_split(node)):
        for key, child in node.children().items():
            yield from items_in(child, (*path, key if node.is_list() else str(key)))
    else:
        yield path, node


def integer_keys_of_this_save() -> set[KeyPath]:
    """Return DCP's paths to the keys that are integers in the state that it is saving now.

    DCP turns them into text, after which an optimizer would drop its moments. It shows a storage
    writer the state only after that, so the one place to see them is the calling frame of dcp.save.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals is vars(state_dict_saver) and "state_dict" in frame.f_locals:
            return set(_integer_keys(frame.f_locals["state_dict"], ()))
    return set()


def nest(items: Mapping[KeyPath, object], integer_keys: Set[KeyPath]) -> object:
    """Undo items_in(). If the ranks' items do not fit into one tree, keep their flat names."""
    root = _Branch()
    branches = {path[:end] for path in items for end in range(1, len(path))}
    if not items or not branches.isdisjoint(items):
        return {name_of(path): value for path, value in items.items()}
    for path, value in items.items():
        parent = root
        for part in path[:-1]:
            parent = parent.setdefault(part, _Branch())
        parent[path[-1]] = value
    return _as_it_was(root, (), integer_keys)


class _Branch(dict[str | int, Any]):
    """Tells the dicts that nest() makes from those that are values."""


def _as_it_was(node: object, path: KeyPath, integer_keys: Set[KeyPath]) -> object:
    """In DCP's paths, an integer is a position in a list."""
    if not isinstance(node, _Branch):
        return node
    children = {key: _as_it_was(child, (*path, key), integer_keys) for key, child in node.items()}
    positions = [key for key in children if isinstance(key, int)]
    if len(positions) < len(children):
        return {int(k) if (*path, k) in integer_keys else k: v for k, v in children.items()}
    return [children.get(position, {}) for position in range(max(positions) + 1)]


def _integer_keys(value: object, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            if type(key) is int:
                yield *path, str(key)
            yield from _integer_keys(child, (*path, str(key)))
    elif isinstance(value, list):
        for position, child in enumerate(value):
            if isinstance(child, Mapping | list):
                yield from _integer_keys(child, (*path, position))


def _is_split(node: _core.Node) -> bool:
    if node.is_list():
        return any(map(_is_split, node.children().values()))
    return node.is_dict() or node.tensor_entry() is not None
