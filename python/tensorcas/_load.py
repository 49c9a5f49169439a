"""Turns an open snapshot, or some of it, back into objects."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from . import _allowed, _core, _memory, _numpy_guard
from ._core import Layout
from ._filling import Filling
from ._placement import MapLocation, Placement
from ._unpickle import unpickle
from .errors import FormatError, UnsafeError


class Located(NamedTuple):
    storage: torch.UntypedStorage
    layout: Layout


Read: TypeAlias = Located | torch.Tensor
"""An entry that has been read. One that shares no memory may be a plain tensor already."""


class Loader:
    def __init__(
        self, snapshot: _core.Snapshot, map_location: MapLocation, weights_only: bool
    ) -> None:
        self.snapshot = snapshot
        self.name = snapshot.record().name
        self._placement = Placement(map_location)
        self._weights_only = weights_only

    def by_default_to(self, map_location: MapLocation) -> "Loader":
        """Return a loader with this map_location, unless the caller gave one."""
        if self._placement.map_location is not None:
            return self
        return Loader(self.snapshot, map_location, self._weights_only)

    def device_for(self, saved_on: str) -> torch.device:
        return self._placement.device_for(saved_on)

    def tensors(self, entries: Sequence[int]) -> dict[int, torch.Tensor]:
        located = self.read(self.snapshot.plan(entries), self._placement)
        return {
            entry: _memory.view_or_bytes(*each) if isinstance(each, Located) else each
            for entry, each in located.items()
        }

    def load(self, excerpt: _core.Excerpt, conversions: Sequence[_core.Conversion] = ()) -> Any:
        """Nothing is read, imported or run until the names in the pickle have been checked."""
        if self._weights_only and (refusal := _allowed.refusal(excerpt.globals)):
            raise UnsafeError(f"{self.name!r} {refusal}")
        converted = self._convert(conversions) if conversions else {}
        as_they_are = [entry for entry in excerpt.tensors if entry not in converted]
        located = self.read(self.snapshot.plan(as_they_are), self._placement)
        located |= converted
        # An array shares memory with nothing, and never leaves the CPU.
        located |= self.read(self.snapshot.plan_apart(excerpt.arrays), Placement("cpu"))

        values = _Values(located)
        with _as_in_torch_load(excerpt.globals, self._placement.map_location):
            return unpickle(excerpt, values.resolve, self._weights_only)

    def read(self, regions: _core.Regions, placement: Placement) -> dict[int, Read]:
        # Small tensors take longer to make than to read, so those of one layout are made together.
        read: dict[int, Read] = {}
        buffers: list[_core.Buffer | int] = [0] * len(regions)
        for group in self.snapshot.find_lookalikes(regions):
            positions = group.regions
            if placement.keeps_on_host(group.device) and (
                tensors := _memory.new_host_tensors(group.layout, len(positions))
            ):
                read.update(zip(group.entries, tensors, strict=True))
                for position, tensor in zip(positions, tensors, strict=True):
                    buffers[position] = tensor.data_ptr()

        others, storages, saved_on = [], [], []
        for position in [i for i, buffer in enumerate(buffers) if not buffer]:
            others.append(region := regions[position])
            saved_on.append(self.snapshot.device_of(region))
            stop = placement.first_stop(saved_on[-1])
            storages.append(torch.UntypedStorage(region.size, device=stop))
            buffers[position] = (
                _core.Buffer(0, 0) if stop.type == "meta" else _memory.buffer_of(storages[-1])
            )
        self.snapshot.read_regions(regions, buffers)
        read.update(_delivered(others, storages, saved_on, placement))
        return read

    def _convert(self, conversions: Sequence[_core.Conversion]) -> dict[int, Read]:
        """The saved bytes pass through a little scratch memory, and are never there in full."""
        regions = [each.region for each in conversions]
        saved_on = list(map(self.snapshot.device_of, regions))
        filling = Filling(self.snapshot, strict=False, converts=True)
        storages = []
        for conversion, region, device in zip(conversions, regions, saved_on, strict=True):
            stop = self._placement.first_stop(device)
            storages.append(storage := torch.UntypedStorage(region.size, device=stop))
            if stop.type != "meta":
                _memory.expect_writes(storage)
                dtype = _memory.dtype_of(region.members[0].layout)
                flat = _memory.view(storage, _memory.flat_layout(region.size, dtype))
                source = conversion.source
                filling.plan.set_source(filling.add((), flat), source.layout, source.storage)
        filling.run()
        return _delivered(regions, storages, saved_on, self._placement)


def _delivered(
    regions: list[_core.Region],
    storages: list[torch.UntypedStorage],
    saved_on: list[str],
    placement: Placement,
) -> dict[int, Read]:
    """Empties `storages`, so that each is freed once it has moved to another device."""
    located: dict[int, Read] = {}
    for region in reversed(regions):
        storage = placement.deliver(storages.pop(), saved_on.pop())
        for member in region.members:
            located[member.entry] = Located(storage, member.layout)
    return located


class _Values:
    """Builds the value of each persistent id, once."""

    def __init__(self, located: dict[int, Read]) -> None:
        self._located = located
        self._built: dict[int, object] = {}

    def resolve(self, pid: Any) -> object:
        entry = pid if type(pid) is int else pid[1]
        read = self._located[entry]
        if entry is pid and not isinstance(read, Located):
            return read
        if entry not in self._built:
            if not isinstance(read, Located):
                read = Located(read.untyped_storage(), _memory.layout_of(read))
            self._built[entry] = _build(pid, *read)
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
            offset, size = layout.offset, layout.extent()
            part = storage if size == storage.nbytes() else storage[offset : offset + size]
            if dtype is None:
                return part
            return torch.TypedStorage(wrap_storage=part, dtype=dtype, _internal=True)
        case ("array", _, dtype):
            _numpy_guard.require_plain(dtype)
            strides = [stride * layout.itemsize for stride in layout.strides]
            data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
            return np.ndarray(layout.shape, dtype, data.data, 0, strides)
    raise FormatError("the snapshot holds a value that only a newer tensorcas knows; upgrade it")


@contextlib.contextmanager
def _as_in_torch_load(names: Collection[str], map_location: MapLocation) -> Iterator[None]:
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
