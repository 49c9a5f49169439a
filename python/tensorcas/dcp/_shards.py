"""Turns the tensors of a rank's plan into a part of a snapshot."""

from dataclasses import dataclass

import torch
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem, WriteItemType

from .. import _core, _gpus, _memory
from .._keys import entry_step
from .._store import Store
from ..errors import InvalidArgumentError
from ._names import path_of


@dataclass(frozen=True)
class Destination:
    store: Store
    name: str
    parent: str | None
    verify: bool


def tensors_of(plan: SavePlan, planner: SavePlanner) -> list[tuple[WriteItem, torch.Tensor]]:
    tensors = []
    for item in plan.items:
        if item.type != WriteItemType.BYTE_IO:
            tensor = planner.resolve_data(item)
            if not isinstance(tensor, torch.Tensor):
                raise InvalidArgumentError(f"the planner gave no tensor for {item.index.fqn!r}")
            tensors.append((item, tensor))
    return tensors


def make_part(
    to: Destination, plan: SavePlan, tensors: list[tuple[WriteItem, torch.Tensor]], staged: bool
) -> _core.Part:
    _gpus.await_copies(tensor for _, tensor in tensors if _memory.is_dense(tensor))
    values = [_row_major(item.index.fqn, tensor) for item, tensor in tensors]
    shards = [_shard(item, each, plan) for (item, _), each in zip(tensors, values, strict=True)]
    part = _core.Part(to.store._core, to.name, shards, to.parent, to.verify, staged)
    if staged:
        _gpus.release(each.untyped_storage() for each in values)
    return part


def identity_of(tensor: torch.Tensor) -> object:
    """Equal for views of the same elements, even after their storage has been resized."""
    tensor = _unwrapped(tensor)
    if not _memory.is_dense(tensor):
        return id(tensor)
    return tensor.untyped_storage()._cdata, _memory.layout_of(tensor)


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """See through subclasses that only wrap a tensor like themselves, as FSDP's float8 does."""
    while hasattr(tensor, "__tensor_flatten__"):
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        if [(each.dtype, each.shape) for each in inner] != [(tensor.dtype, tensor.shape)]:
            break
        tensor = inner[0]
    return tensor


def _row_major(name: str, tensor: torch.Tensor) -> torch.Tensor:
    inner = _unwrapped(tensor)
    if not _memory.is_dense(inner):
        raise InvalidArgumentError(
            f"{name!r} is a {type(inner).__name__} on {inner.device} with layout {inner.layout}, "
            "and only plain dense values can be sharded; convert it, or put it in a tuple, which "
            "is saved whole"
        )
    with torch.no_grad():
        if inner is not tensor:  # The wrapper may have to wait for a collective first.
            tensor = torch.empty_like(inner).copy_(tensor)
        tensor = tensor if _memory.is_reachable(tensor.device) else tensor.cpu()
        return tensor.resolve_conj().resolve_neg().contiguous()


def _shard(item: WriteItem, values: torch.Tensor, plan: SavePlan) -> _core.ShardToSave:
    assert item.tensor_data is not None
    chunk = item.tensor_data.chunk
    key = tuple(map(entry_step, path_of(item.index.fqn, plan.planner_data)))
    layout, box = _memory.layout_of(values), _core.Box(chunk.offsets, chunk.sizes)
    return _core.ShardToSave(key, layout, item.tensor_data.size, box, _memory.extent_of(values))
