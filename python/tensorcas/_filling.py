"""Carries out a LoadPlan on PyTorch's tensors, for load_into and for the DCP reader."""

from typing import NamedTuple

import torch

from . import _core, _gpus, _memory
from ._keys import KeyPath


class _Prepared(NamedTuple):
    batches: list[_core.Batch]
    scratch: torch.UntypedStorage
    patches: list[_core.Patch]
    places: list[tuple[int, int]]


class Filling:
    """Add each target and set its source in `plan`, or give() it a value. Then run()."""

    def __init__(
        self,
        snapshot: _core.Snapshot,
        *,
        strict: bool,
        converts: bool,
        casts: bool | None = None,
        skips_resized: bool | None = None,
    ) -> None:
        """The options are those of LoadPlan::Options."""
        self.plan = _core.LoadPlan(snapshot.record().name, strict, converts, casts, skips_resized)
        self._snapshot = snapshot
        self._targets: dict[int, torch.Tensor] = {}
        self._values: dict[int, torch.Tensor] = {}
        self._prepared: _Prepared | None = None

    def add(self, key: KeyPath, target: torch.Tensor) -> int:
        """Return the target's number in the plan."""
        number = self.plan.add_target(key, target_of(target))
        self._targets[number] = target
        return number

    def give(self, number: int, value: torch.Tensor) -> None:
        """Fill a target from a tensor that is in memory already."""
        self._values[number] = value
        self.plan.set_source(number, _any_layout_of(value))

    def prepare(self) -> None:
        """Read and check everything now, so that run() needs no store."""
        batches, scratch = self._planned()
        _gpus.await_copies(self._dense())
        memory = _memory.buffer_of(scratch)
        patches = [_core.Patch(self._snapshot, batch, memory) for batch in batches]
        self._prepared = _Prepared(batches, scratch, patches, self._places())

    def fits(self) -> bool:
        """Whether the targets are where they were at prepare(), and hold what they did."""
        if (prepared := self._prepared) is None or prepared.places != self._places():
            return False
        _gpus.await_copies(self._dense())
        return all(patch.fits() for patch in prepared.patches)

    def unprepare_unless_it_fits(self) -> None:
        if not self.fits():
            self._prepared = None

    def run(self) -> None:
        """Raise InvalidArgumentError if the plan has a problem, and otherwise write."""
        prepared, self._prepared = self._prepared, None
        batches, scratch = (prepared.batches, prepared.scratch) if prepared else self._planned()
        dense = self._dense()
        _gpus.await_copies(dense)
        torch.autograd.graph.increment_version(dense)
        for number, batch in enumerate(batches):
            if prepared:
                prepared.patches[number].apply()
            else:
                self._snapshot.read_batch(batch, _memory.buffer_of(scratch))
            self._copy(batch, scratch)

    def _dense(self) -> list[torch.Tensor]:
        return list(filter(_memory.is_dense, self._targets.values()))

    def _places(self) -> list[tuple[int, int]]:
        return [(each.data_ptr(), each.untyped_storage().nbytes()) for each in self._dense()]

    def _planned(self) -> tuple[list[_core.Batch], torch.UntypedStorage]:
        # Whatever has run since add(), such as a module's hooks, may have moved their memory.
        for number, target in self._targets.items():
            self.plan.set_target(number, target_of(target))
        batches = self.plan.batches()
        scratch = torch.UntypedStorage(max(each.scratch_bytes for each in batches), device="cpu")
        _memory.expect_writes(scratch)
        return batches, scratch

    def _copy(self, batch: _core.Batch, scratch: torch.UntypedStorage) -> None:
        for position, copy in enumerate(batch.copies):
            layout, target = copy.layout, self._targets[copy.target]
            value = _memory.view(scratch, layout) if layout else self._values[copy.target]
            if position == 0 and (part := batch.part):
                length = value.size(part.dimension)
                target = target.detach().narrow(part.dimension, part.start, length)
            _memory.overwrite(target, value)


def target_of(tensor: object) -> _core.Target:
    """Describe a tensor to a plan. What has no values yet, or is no tensor, gets a blank."""
    if not isinstance(tensor, torch.Tensor) or torch.nn.parameter.is_lazy(tensor):
        return _core.Target()
    if not _memory.is_dense(tensor):
        return _core.Target(_any_layout_of(tensor))
    storage = _memory.buffer_of(tensor.untyped_storage())
    return _core.Target(_memory.layout_of(tensor), storage, _memory.is_reachable(tensor.device))


def _any_layout_of(tensor: torch.Tensor) -> _core.Layout:
    """Of a tensor that is not dense, only the dtype and the shape count."""
    if _memory.is_dense(tensor):
        return _memory.layout_of(tensor)
    shape = () if tensor.is_nested else tensor.shape
    return _core.Layout(_memory.DTYPE_NAMES[tensor.dtype], tensor.itemsize, shape, [1] * len(shape))
