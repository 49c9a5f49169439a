"""Turns an open snapshot, or some of it, back into objects."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from . import _allowed, _core, _memory, _numpy_guard
from ._bulk import collector_paused
from ._encode import Encoded, encode
from ._outline import Key, Outline
from ._placement import MapLocation, Placement
from ._types import Layout, StorageRead
from ._unpickle import unpickle
from .errors import CorruptError, FormatError, UnsafeError, UnsafeWarning

Located = tuple[torch.UntypedStorage, Layout]


class Loader:
    def __init__(
        self, snapshot: _core.Snapshot, map_location: MapLocation, weights_only: bool
    ) -> None:
        self.snapshot = snapshot
        self.name = snapshot.record()[0]
        self._entries = snapshot.entries()
        self._placement = Placement(map_location)
        self._weights_only = weights_only

    def devices(self) -> set[str]:
        """Return those that the snapshot's tensors were saved on."""
        return {entry[3] for entry in self._entries}

    def by_default_to(self, map_location: MapLocation) -> "Loader":
        """Return a loader with this map_location, unless the caller gave one."""
        if self._placement.map_location is not None:
            return self
        return Loader(self.snapshot, map_location, self._weights_only)

    def outline(self) -> Outline:
        structure = self.snapshot.structure()
        outline = Outline(structure) if structure else Outline.of_entries(self._entries)
        if any(not 0 <= entry < len(self._entries) for entry in outline.kinds):
            raise CorruptError(f"{self.name!r} is damaged: it refers to a tensor that it lacks")
        return outline

    def outline_of(self, keys: Sequence[Key]) -> Outline:
        try:
            outline = self.outline()
        except CorruptError:
            # Without the structure there is no telling what else a branch held.
            outline = Outline.of_entries(self._entries)
            if not all(map(outline.has_tensor_at, keys)):
                raise
        return outline.select(keys, self.name)

    def tensors(self, entries: Sequence[int]) -> dict[int, torch.Tensor]:
        located = self.read(entries, self._placement)
        return {entry: _memory.view_or_bytes(*place) for entry, place in located.items()}

    def load(self, outline: Outline) -> Any:
        if self._weights_only and (refused := _allowed.refused(outline.globals)):
            raise UnsafeError(f"{self.name!r} {needs_trust(refused)}")
        arrays = [entry for entry, kind in outline.kinds.items() if kind == "array"]
        others = [entry for entry, kind in outline.kinds.items() if kind != "array"]
        # An array shares memory with nothing, and never leaves the CPU.
        located = self.read(others, self._placement)
        located.update(self._read_apart(arrays))

        values = _Values(located)
        with _as_in_torch_load(outline.globals, self._placement.map_location):
            return unpickle(outline.structure, values.resolve, self._weights_only)

    def read(self, entries: Sequence[int], placement: Placement) -> dict[int, Located]:
        regions = self.snapshot.plan(entries)
        saved_on = [self._entries[members[0][0]][3] for *_, members in regions]
        stops = [placement.first_stop(device) for device in saved_on]

        storages, reads = [], []
        for (address, offset, size, _), stop in zip(regions, stops, strict=True):
            storages.append(torch.UntypedStorage(size, device=stop))
            if size and stop.type != "meta":
                reads.append((address, offset, _memory.buffer_of(storages[-1]), True))
        self.snapshot.read(reads)

        located = {}
        for *_, members in reversed(regions):
            storage = placement.deliver(storages.pop(), saved_on.pop())
            located.update({entry: (storage, layout) for entry, layout in members})
        return located

    def _read_apart(self, entries: Sequence[int]) -> dict[int, Located]:
        located = {}
        reads: list[StorageRead] = []
        for entry, (layout, address) in zip(entries, self.snapshot.tensors(entries), strict=True):
            storage = torch.UntypedStorage(_core.extent(layout), device="cpu")
            reads.append((address, layout[4], _memory.buffer_of(storage), True))
            located[entry] = storage, (*layout[:4], 0, *layout[5:])
        self.snapshot.read(reads)
        return located


def encode_checked(name: str, obj: object, first_entry: int = 0) -> Encoded:
    """Encode the object, and warn now if a load will refuse it."""
    with collector_paused():
        encoded = encode(obj, first_entry)
        names = Outline(encoded.structure).globals
    if refused := _allowed.refused(names):
        warnings.warn(f"{name!r} {needs_trust(refused)}", UnsafeWarning, stacklevel=3)
    return encoded


def needs_trust(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")
    return (
        f"holds {shown}, which a load refuses by default because that could run code; if you "
        "trust the snapshot, load it with weights_only=False, or allow these with "
        "torch.serialization.add_safe_globals"
    )


class _Values:
    """Builds the value of each persistent id, once."""

    def __init__(self, located: dict[int, Located]) -> None:
        self._located = located
        self._built: dict[int, object] = {}

    def resolve(self, pid: Any) -> object:
        entry = pid if type(pid) is int else pid[1]
        if entry not in self._built:
            self._built[entry] = _build(pid, *self._located[entry])
        return self._built[entry]


def _build(pid: Any, storage: torch.UntypedStorage, layout: Layout) -> object:
    match pid:
        case int():
            return _memory.view(storage, layout)
        case ("tensor", _, requires_grad, cls, state):
            tensor = _memory.view(storage, layout).requires_grad_(requires_grad)
            if cls is torch.Tensor and not state:
                return tensor
            return torch._tensor._rebuild_from_type_v2(lambda: tensor, cls, (), state)
        case ("parameter", _, requires_grad, state):
            parameter = torch.nn.Parameter(_memory.view(storage, layout), requires_grad)
            return torch._utils._set_obj_state(parameter, state)
        case ("storage", _, dtype):
            offset, size = layout[4], _core.extent(layout)
            part = storage if size == storage.nbytes() else storage[offset : offset + size]
            if dtype is None:
                return part
            return torch.TypedStorage(wrap_storage=part, dtype=dtype, _internal=True)
        case ("array", _, dtype):
            _numpy_guard.require_plain(dtype)
            _, size, shape, strides, *_ = layout
            data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
            return np.ndarray(shape, dtype, data.data, 0, [stride * size for stride in strides])
    raise FormatError("the snapshot holds a kind of value that is new; upgrade tensorcas")


@contextlib.contextmanager
def _as_in_torch_load(names: Iterable[str], map_location: MapLocation) -> Iterator[None]:
    """Give PyTorch's rebuild functions the surroundings that they expect."""
    state: Any = torch.serialization._serialization_tls
    previous, state.map_location = state.map_location, map_location
    try:
        yield
    finally:
        state.map_location = previous
        if "torch._utils._rebuild_sparse_tensor" in names:
            with torch.sparse.check_sparse_tensor_invariants():
                torch._utils._validate_loaded_sparse_tensors()
