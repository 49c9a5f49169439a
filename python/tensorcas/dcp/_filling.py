"""Reads blocks of saved tensors into those that a planner gives."""

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem

from .. import _core, _gpus, _memory
from .._load import Loader
from .._types import Address, BoxRead, Buffer, Layout
from ..errors import InvalidArgumentError

_MOST_SCRATCH_BYTES = 256 << 20


class Filling:
    def __init__(self, loader: Loader, planner: LoadPlanner) -> None:
        self._loader = loader
        self._planner = planner
        # Another planner may hand out one buffer again and again.
        self._may_batch = all(
            getattr(type(planner), method) is getattr(DefaultLoadPlanner, method)
            for method in ("resolve_tensor", "transform_tensor", "commit_tensor")
            if hasattr(type(planner), method)
        )
        self._reads: dict[Buffer, BoxRead] = {}  # Of tied targets the last wins.
        self._pending: list[tuple[ReadItem, torch.Tensor, torch.Tensor | None]] = []
        self._scratch_bytes = 0

    def add(self, item: ReadItem, entry: int, layout: Layout, storage: Address) -> None:
        target = self._planner.resolve_tensor(item).detach()
        if target.shape != item.lengths:
            raise InvalidArgumentError(
                f"the planner wants {list(item.lengths)} of {item.storage_index.fqn!r} in a tensor "
                f"of shape {list(target.shape)}"
            )
        dtype = _memory.dtype_of(layout)
        if not _core.same_bytes(layout, _row_major(layout)):
            scratch = self._loader.tensors([entry])[entry]
            self._scratch_bytes += scratch.nbytes
            for dimension, start in enumerate(item.storage_offsets):
                scratch = scratch.narrow(dimension, start, item.lengths[dimension])
            self._pending.append((item, target, scratch))
        elif _takes_bytes(target, dtype):
            torch.autograd.graph.increment_version(target)
            self._read(item, layout, storage, target)
            self._pending.append((item, target, None))
        else:
            scratch = torch.empty(item.lengths, dtype=dtype, device="cpu")
            self._scratch_bytes += scratch.nbytes
            self._read(item, layout, storage, scratch)
            self._pending.append((item, target, scratch))
        if not self._may_batch or self._scratch_bytes > _MOST_SCRATCH_BYTES:
            self.finish()

    def finish(self) -> None:
        _gpus.await_copies(target for _, target, _ in self._pending if _memory.is_dense(target))
        self._loader.snapshot.read_boxes(list(self._reads.values()))
        for item, target, scratch in self._pending:
            if scratch is not None:
                with torch.inference_mode(target.is_inference()):
                    target.copy_(scratch)
            self._planner.commit_tensor(item, target)
        self._reads, self._pending, self._scratch_bytes = {}, [], 0

    def _read(self, item: ReadItem, layout: Layout, storage: Address, into: torch.Tensor) -> None:
        buffer = _memory.extent_of(into)
        self._reads[buffer] = storage, layout, (item.storage_offsets, item.lengths), buffer


def _row_major(layout: Layout) -> Layout:
    name, size, shape, *_ = layout
    return name, size, shape, torch.empty(shape, device="meta").stride(), 0, False, False


def _takes_bytes(target: torch.Tensor, dtype: torch.dtype) -> bool:
    return (
        _memory.is_dense(target)
        and _memory.is_reachable(target.device)
        and target.dtype == dtype
        and target.is_contiguous()
        and not (target.is_conj() or target.is_neg())
    )
