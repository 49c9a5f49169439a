"""Carries out a LoadPlan on PyTorch's tensors, for load_into and for the DCP reader."""

import torch

from . import _core, _gpus, _memory
from ._keys import KeyPath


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

    def add(self, key: KeyPath, target: torch.Tensor) -> int:
        """Return the target's number in the plan."""
        number = self.plan.add_target(key, target_of(target))
        self._targets[number] = target
        return number

    def give(self, number: int, value: torch.Tensor) -> None:
        """Fill a target from a tensor that is in memory already."""
        self._values[number] = value
        self.plan.set_source(number, _any_layout_of(value))

    def run(self) -> None:
        """Raise InvalidArgumentError if the plan has a problem, and otherwise write."""
        # Whatever has run since add(), such as a module's hooks, may have moved their memory.
        for number, target in self._targets.items():
            self.plan.set_target(number, target_of(target))
        batches = self.plan.batches()
        dense = list(filter(_memory.is_dense, self._targets.values()))
        _gpus.await_copies(dense)
        torch.autograd.graph.increment_version(dense)
        scratch = torch.UntypedStorage(max(each.scratch_bytes for each in batches), device="cpu")
        _memory.expect_writes(scratch)
        for batch in batches:
            self._run_batch(batch, scratch)

    def _run_batch(self, batch: _core.Batch, scratch: torch.UntypedStorage) -> None:
        self._snapshot.read_batch(batch, _memory.buffer_of(scratch))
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
