"""Between nested state dicts and DCP's flat names, which are paths joined by dots."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from .._encode import Stored
from .._outline import Reference

Path: TypeAlias = tuple[str | int, ...]


def path_of(name: str, planner_data: object) -> Path:
    """Return where the planner found the item, if it says so and that spells the name."""
    path = planner_data.get(name) if isinstance(planner_data, Mapping) else None
    return path if isinstance(path, tuple) and name_of(path) == name else (name,)


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def is_tensor(node: object) -> bool:
    """For a node of an outline, or of what is being saved."""
    if isinstance(node, Reference):
        return node.kind in ("tensor", "parameter")
    return isinstance(node, Stored)


def items_in(node: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Split as DCP does: every dict, and each list that has a dict or a tensor in it."""
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from items_in(child, (*path, str(key)))
    elif isinstance(node, list) and _is_split(node):
        for position, child in enumerate(node):
            yield from items_in(child, (*path, position))
    else:
        yield path, node


def nest(items: Mapping[Path, object]) -> dict[str | int, Any]:
    """Undo items_in(). If the ranks' items do not fit into one tree, keep their flat names."""
    root: dict[str | int, Any] = {}
    branches = {path[:end] for path in items for end in range(1, len(path))}
    if not branches.isdisjoint(items):
        return {name_of(path): value for path, value in items.items()}
    for path, value in items.items():
        parent = root
        for part in path[:-1]:
            parent = parent.setdefault(part, _Branch())
        parent[path[-1]] = value
    return {key: _with_lists(child) for key, child in root.items()}


class _Branch(dict[str | int, Any]):
    """Tells the dicts that nest() makes from those that are values."""


def _with_lists(node: object) -> object:
    if not isinstance(node, _Branch):
        return node
    children = {key: _with_lists(child) for key, child in node.items()}
    positions = [key for key in children if isinstance(key, int)]
    if len(positions) < len(children):
        return children
    return [children.get(position, {}) for position in range(max(positions) + 1)]


def _is_split(node: object) -> bool:
    if isinstance(node, list):
        return any(map(_is_split, node))
    return isinstance(node, Mapping) or is_tensor(node)
