"""Reads a snapshot's pickle as inert data, importing and calling nothing that it names.

That tells which classes and tensors a load needs before it reads any, and lets it keep only some
keys: the kept parts are pickled again, and loaded like a whole snapshot.
"""

import copy
import copyreg
import functools
import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from . import _core
from ._encode import PROTOCOL, key_part
from ._types import Entry
from .errors import CorruptError, FormatError, NotFoundError

Path: TypeAlias = tuple[Any, ...]
Key: TypeAlias = str | int | Path

_TENSOR_BUILDERS = (
    ("torch._tensor", "_rebuild_from_type"),
    ("torch._tensor", "_rebuild_from_type_v2"),
    ("torch._utils", "_rebuild_parameter_with_state"),
)
"""Their last argument is the attributes of the tensor that they make."""


@dataclass(eq=False, slots=True)
class Reference:
    """A persistent id."""

    id: Any

    @property
    def kind(self) -> str:
        return "tensor" if type(self.id) is int else str(self.id[0])

    @property
    def entry(self) -> int:
        return self.id if type(self.id) is int else int(self.id[1])


class _Global(type):
    """A class or function that the pickle names."""

    name: tuple[str, str]

    def __call__(cls, *args: object) -> Any:
        return _Object.made_by(cls, args)


class _Object:
    """An object that the pickle would build, as the steps that would build it."""

    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)
        self.recipe = (copyreg.__newobj_ex__, (cls, args, kwargs))  # type: ignore[attr-defined]
        if not kwargs:
            self.recipe = (copyreg.__newobj__, (cls, *args))  # type: ignore[attr-defined]
        self.fields, self.state, self.elements, self.entries = args, None, [], {}
        self.sizes = _sizes(self.recipe[1])
        return self

    recipe: tuple[Any, Path]
    sizes: list[int | None]
    """Of the containers among the recipe's arguments, when the call was made."""
    fields: Path
    state: Any
    elements: list[object]
    entries: dict[object, object]

    @staticmethod
    def made_by(function: object, args: Path) -> "_Object":
        result = _Object()
        result.recipe, result.sizes = (function, args), _sizes(args)
        return result

    def __call__(self, *args: object) -> "_Object":
        return _Object.made_by(self, args)

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def extend(self, elements: Iterable[object]) -> None:
        self.elements.extend(elements)

    def __reduce__(self) -> tuple[Any, ...]:
        return *self.recipe, self.state, iter(self.elements), iter(self.entries.items())


def _sizes(args: Path) -> list[int | None]:
    return [len(each) if isinstance(each, list | dict | set) else None for each in args]


class _Reader(pickle.Unpickler):
    def __init__(self, structure: bytes) -> None:
        super().__init__(io.BytesIO(structure))
        self.globals: dict[tuple[str, str], _Global] = {}
        self.references: list[Reference] = []

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) not in self.globals:
            self.globals[module, name] = _Global("Global", (_Object,), {"name": (module, name)})
        return self.globals[module, name]

    def persistent_load(self, pid: Any) -> Any:
        if type(pid) is tuple and pid[0] == "global":
            return self.find_class(*pid[1:])
        if type(pid) is tuple and pid[0] == "opaque":
            raise FormatError(f"the snapshot cannot be loaded, because {pid[1]}; export it instead")
        self.references.append(Reference(pid))
        return self.references[-1]


class _Writer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, root: object) -> None:
        super().__init__(stream, PROTOCOL)
        self._root = root
        self._begun: set[_Object] = set()

    @functools.cached_property
    def _referrers(self) -> Counter[int]:
        return _count_referrers(self._root)

    def reducer_override(self, value: Any) -> Any:
        """Copy the arguments of a call if a cycle leads back to it while they are being written.

        The call would otherwise get containers that are not filled yet. That is right only for one
        that others hold too, or that the call got unfilled in the first place.
        """
        if not isinstance(value, _Object):
            return NotImplemented
        if value not in self._begun:
            self._begun.add(value)
            return NotImplemented
        function, args, *rest = value.__reduce__()
        fresh = [
            copy.copy(each) if then == now and now and self._referrers[id(each)] == 1 else each
            for each, then, now in zip(args, value.sizes, _sizes(args), strict=True)
        ]
        return function, tuple(fresh), *rest

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, _Global):
            return "global", *value.name
        return value.id if type(value) is Reference else None


def _count_referrers(root: object) -> Counter[int]:
    """Count the references to each node, by its id()."""
    counts: Counter[int] = Counter()
    pending = [root]
    while pending:
        node = pending.pop()
        counts[id(node)] += 1
        if counts[id(node)] > 1:
            continue
        if isinstance(node, _Object):
            pending += [*node.recipe, node.state, node.elements, node.entries]
        elif isinstance(node, Reference):
            pending.append(node.id)
        elif isinstance(node, dict):
            pending += [*node, *node.values(), getattr(node, "__dict__", None)]
        elif isinstance(node, list | tuple | set | frozenset):
            pending += node
    return counts


class Outline:
    def __init__(self, structure: bytes) -> None:
        self.structure = structure
        reader = _Reader(structure)
        try:
            self.root: object = reader.load()
            self.kinds = {reference.entry: reference.kind for reference in reader.references}
        except (MemoryError, FormatError):
            raise
        except Exception as error:
            raise CorruptError(f"the snapshot's structure is not a valid pickle: {error}") from None
        self.globals = [f"{module}.{name}" for module, name in reader.globals]

    @classmethod
    def of(cls, root: object) -> Self:
        """Make an outline from parts of another."""
        stream = io.BytesIO()
        _Writer(stream, root).dump(root)
        return cls(stream.getvalue())

    @classmethod
    def of_entries(cls, entries: Sequence[Entry]) -> Self:
        """Nest the tensors of a snapshot that has no pickle by their keys, or else list them."""
        root: dict[object, Any] = {}
        for index, (key, *_) in enumerate(entries):
            parent = root
            for part in key[:-1]:
                parent = parent.setdefault(part, {}) if isinstance(parent, dict) else parent
            if not key or not isinstance(parent, dict) or key[-1] in parent:
                return cls.of([Reference(i) for i in range(len(entries))])
            parent[key[-1]] = Reference(index)
        return cls.of(root)

    def select(self, keys: Iterable[Key], name: str) -> "Outline":
        """Keep these keys, in dictionaries nested as the paths to them are."""
        wanted: dict[object, Any] = {}
        # Longest first, so that a whole branch replaces what was wanted within it.
        for path in sorted((self._resolve(key, name) for key in keys), key=len, reverse=True):
            if not path:
                return self
            branch = wanted
            for part in path[:-1]:
                branch = branch.setdefault(part, {})
            branch[path[-1]] = None
        return Outline.of(_pruned(self.root, wanted))

    def node_at(self, key: Key, name: str) -> object:
        return self._follow(self._resolve(key, name))

    def has_tensor_at(self, key: Key) -> bool:
        node = self._follow(self._find(key) or ())
        return isinstance(self.root, dict) and isinstance(node, Reference)

    def _follow(self, path: Path) -> object:
        node = self.root
        for part in path:
            node = children(node)[part]
        return node

    def _find(self, key: Key) -> Path | None:
        if isinstance(key, str):
            return _split(self.root, key)
        path = tuple(key) if isinstance(key, tuple | list) else (key,)
        return path if _leads_somewhere(self.root, path) else None

    def _resolve(self, key: Key, name: str) -> Path:
        if (path := self._find(key)) is None:
            text = key if isinstance(key, str) else display(key if type(key) is tuple else (key,))
            hint = _core.suggest(str(key_part(text)), _all_paths(self.root))
            raise NotFoundError(
                f"{name!r} has no key {key!r}{hint or '; info() lists the keys of its tensors'}"
            )
        return path


def children(node: object) -> Mapping[Any, object]:
    """Return the items, elements or attributes of a node of an outline."""
    if (state := _tensor_state(node)) is not None:
        return _attributes(state)
    if isinstance(node, _Object):
        node = node.entries or node.elements or _attributes(node.state) or node.fields
    if isinstance(node, dict):
        return node
    return dict(enumerate(node)) if isinstance(node, list | tuple) else {}


def _tensor_state(node: object) -> object:
    """Return the pickled attributes of a tensor, or None if the node is no such tensor."""
    match node:
        case Reference(id=("tensor" | "parameter", *_, state)):
            return state
        case _Object(recipe=(_Global(name=name), (_, _, _, state))) if name in _TENSOR_BUILDERS:
            return state
    return None


def _attributes(state: object) -> dict[Any, object]:
    """A state is a dict of attributes, or a pair of such a dict and one of slots."""
    if isinstance(state, dict):
        return state
    parts = state if isinstance(state, tuple) and len(state) == 2 else ()
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def display(path: Iterable[object]) -> str:
    return "/".join(str(key_part(part)) for part in path)


def _leads_somewhere(node: object, path: Path) -> bool:
    for part in path:
        if part not in (items := children(node)):
            return False
        node = items[part]
    return True


def _split(node: object, text: str) -> Path | None:
    """Find the path whose parts, joined by '/' or '.', spell the text. Longer parts come first."""
    items = children(node)
    for end in range(len(text), -1, -1):
        if end < len(text) and text[end] not in "/.":
            continue
        head = text[:end]
        for part in (head, int(head)) if head.isdecimal() else (head,):
            if part in items:
                rest = () if end == len(text) else _split(items[part], text[end + 1 :])
                if rest is not None:
                    return part, *rest
    return None


def _pruned(node: object, wanted: Mapping[object, Any]) -> object:
    kept: dict[object, object] = {}
    if isinstance(node, OrderedDict):
        kept = OrderedDict()
        vars(kept).update(vars(node))  # A state_dict's _metadata.
    for key, child in children(node).items():
        if key in wanted:
            kept[key] = child if wanted[key] is None else _pruned(child, wanted[key])
    return kept


def _all_paths(root: object) -> list[str]:
    paths, visited = [], set()
    pending: list[tuple[Path, object]] = [((), root)]
    for path, node in pending:
        if id(node) not in visited and len(pending) < 100_000:
            visited.add(id(node))
            for key, child in children(node).items():
                paths.append(display((*path, key)))
                pending.append(((*path, key), child))
    return paths
