"""Writes saved tensors into ones that exist, with the result of copying them one after another."""

from dataclasses import dataclass

import torch

from . import _core, _gpus, _memory
from ._load import Loader
from ._placement import Placement
from ._targets import view_of
from ._types import Address, Buffer, Layout, StorageRead


@dataclass(frozen=True)
class Unread:
    """A dense tensor that is still in the store."""

    entry: int
    layout: Layout
    storage: Address


def overwrite_all(loader: Loader, pairs: list[tuple[torch.Tensor, Unread | torch.Tensor]]) -> None:
    """Each pair is a target and a value of its dtype and shape."""
    dense = [target for target, _ in pairs if _memory.is_dense(target)]
    _gpus.await_copies(dense)
    torch.autograd.graph.increment_version(dense)

    keys = [view_of(target) or position for position, (target, _) in enumerate(pairs)]
    last = {key: position for position, key in enumerate(keys)}  # Of tied targets the last wins.
    pairs = [pairs[position] for position in sorted(last.values())]
    entangled = _overlapping([target for target, _ in pairs])

    reads: list[StorageRead] = []
    in_order: list[tuple[torch.Tensor, Unread | torch.Tensor | StorageRead]] = []
    for position, (target, value) in enumerate(pairs):
        if not isinstance(value, Unread) or not (destination := _destination(target, value.layout)):
            in_order.append((target, value))
        elif destination[1]:
            read = value.storage, value.layout[4], destination, False
            if position in entangled:
                in_order.append((target, read))
            else:
                reads.append(read)
    loader.snapshot.read(reads)
    for target, source in in_order:
        if isinstance(source, tuple):
            loader.snapshot.read([source])
        elif isinstance(source, Unread):
            located = loader.read([source.entry], Placement("cpu"))[source.entry]
            _memory.overwrite(target, _memory.view(*located))
        else:
            _memory.overwrite(target, source)


def _overlapping(targets: list[torch.Tensor]) -> set[int]:
    """Return the positions of those whose memory meets another's, so that their order matters."""
    spans = sorted(
        (str(each.device), each.data_ptr(), _core.extent(_memory.layout_of(each)), position)
        for position, each in enumerate(targets)
        if _memory.is_dense(each) and each.numel()
    )
    found: set[int] = set()
    end, furthest = ("", 0), 0
    for device, begin, size, position in spans:
        if (device, begin) < end:
            found |= {position, furthest}
        if (device, begin + size) > end:
            end, furthest = (device, begin + size), position
    return found


def _destination(target: torch.Tensor, saved: Layout) -> Buffer | None:
    """Return the target's memory if the saved bytes can go straight into it."""
    if not _memory.is_dense(target) or not _memory.is_reachable(target.device):
        return None
    is_alike = _core.same_bytes(_memory.layout_of(target), saved)
    return _memory.extent_of(target) if is_alike else None
