"""Checks that the ranks of a job agree on the tensors of which each holds a copy."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from .. import _core, _gpus
from .._digest import raw, row_major
from .._divergences import OddReplica
from ..errors import CaptureWarning, InvalidArgumentError
from ._state import leaves_of


def check_replicas(
    model: object,
    group: "dist.ProcessGroup | None" = None,
    *,
    gradients: bool = True,
    buffers: bool = False,
) -> list[OddReplica]:
    """Return the tensors that differ between ranks that should hold the same, and warn about them.

    Every rank of the group must call this, and each gets the same answer. If all agree, it takes
    one all-reduce of 24 bytes. A DTensor is compared along the dimensions of its mesh on which it
    is replicated, and any other tensor across the whole group.

    Args:
        model: A module, or a dict of modules, optimizers and tensors.
        group: The ranks to compare, by default all. With pipeline stages, pass those of one stage.
        gradients: Also compare the gradients, which must have been reduced by then.
        buffers: Also compare the buffers. Those of a batch norm normally differ between ranks.
    """
    for module in _modules_in(model):
        # After a forward pass under no_sync(), each rank has gradients of its own.
        if isinstance(module, DistributedDataParallel) and not module.require_forward_param_sync:
            gradients = False
        if group is None and _is_sharded_without_dtensors(module):
            raise InvalidArgumentError(
                "FullyShardedDataParallel does not say which ranks hold the same shard; pass those "
                "as the group, or use fully_shard"
            )
    leaves = leaves_of(model, gradients=gradients, buffers=buffers)
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size(group) == 1:
        return []
    if dist.get_rank(group) < 0:
        raise InvalidArgumentError(
            "this rank is not in the group; call it on the group's own ranks"
        )

    sets = _ReplicaSets(dist.get_process_group_ranks(group or dist.group.WORLD))
    shared = [(each, at) for each in leaves if (at := sets.number_for(each.dtensor)) is not None]
    _gpus.await_copies(each.tensor for each, _ in shared)
    tensors = [row_major(each.tensor) for each, _ in shared]
    keys, numbers = [each.key for each, _ in shared], [number for _, number in shared]
    check = _core.ReplicaCheck(keys, [*map(raw, tensors)], numbers, sets.all, dist.get_rank())

    device = dist.distributed_c10d._get_object_coll_device(group)
    total = torch.tensor(check.checksum(), dtype=torch.int64, device=device)
    dist.all_reduce(total, group=group)
    if _core.ReplicaCheck.all_agree(total.tolist()):
        if not shared:
            warnings.warn(
                "no tensor has a copy on another rank, so nothing was compared; use fingerprints",
                CaptureWarning,
                stacklevel=2,
            )
        return []
    listings = [b""] * dist.get_world_size(group)
    dist.all_gather_object(listings, check.listing(), group)
    odd, described = _core.ReplicaCheck.compare(listings)
    warnings.warn(described, CaptureWarning, stacklevel=2)
    return odd


def _modules_in(state: object) -> Iterator[Module]:
    if isinstance(state, Module):
        yield from state.modules()
    elif isinstance(state, Mapping | list | tuple):
        for each in state.values() if isinstance(state, Mapping) else state:
            yield from _modules_in(each)


def _is_sharded_without_dtensors(module: Any) -> bool:
    is_fsdp = type(module).__name__ == "FullyShardedDataParallel"
    return is_fsdp and module.sharding_strategy.name != "NO_SHARD"


class _ReplicaSets:
    """Numbers the sets of ranks that hold the same values as this one."""

    def __init__(self, group: list[int]) -> None:
        self.all = [group]
        self._numbers: dict[object, int | None] = {}

    def number_for(self, dtensor: Any) -> int | None:
        """None if no other rank of the group does."""
        if dtensor is None:
            return 0
        mesh, placements = kind = dtensor.device_mesh, tuple(dtensor.placements)
        if kind not in self._numbers:
            ranks = []
            if (place := mesh.get_coordinate()) is not None:
                pairs = zip(placements, place, strict=True)
                copies = mesh.mesh[tuple(slice(None) if p.is_replicate() else i for p, i in pairs)]
                ranks = sorted(set(copies.flatten().tolist()) & set(self.all[0]))
            self._numbers[kind] = len(self.all) if len(ranks) > 1 else None
            self.all += [ranks] if len(ranks) > 1 else []
        return self._numbers[kind]
