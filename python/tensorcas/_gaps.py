"""Keeps the rest of a storage out of a saved view of a quantized or nested tensor.

The core zeroes the bytes that no saved tensor reaches. But these two kinds are pickled as a whole
storage, so the core would take all of it for reached.
"""

from collections.abc import Iterable

import torch

from . import _memory
from ._core import Layout

_ELEMENTS_PER_BYTE = {torch.quint4x2: 2, torch.quint2x4: 4}


def hidden_layouts(tensor: torch.Tensor) -> list[Layout] | None:
    """Say where the elements lie, if the tensor's pickle will hold its whole storage."""
    if per_byte := _ELEMENTS_PER_BYTE.get(tensor.dtype):
        # PyTorch reads these packed and in a row, whatever their strides, from an offset in bytes.
        offset = int(tensor.storage_offset())
        size = min(-(-tensor.numel() // per_byte), tensor.untyped_storage().nbytes() - offset)
        return [Layout("uint8", 1, [max(size, 0)], [1], offset)]
    if tensor.is_quantized:
        return [_memory.layout_of(tensor)]
    if tensor.is_nested and tensor.layout is torch.strided and not tensor.is_meta:
        return [_memory.layout_of(part) for part in tensor.detach().unbind()]
    return None


def without_gaps(storage: torch.UntypedStorage, layouts: list[Layout]) -> torch.UntypedStorage:
    """Return the storage, or a copy of it with zeros wherever the layouts have no element."""
    if _dense_bytes(layouts) == storage.nbytes():
        return storage
    clean = torch.zeros(
        storage.nbytes(), dtype=torch.uint8, device=storage.device
    ).untyped_storage()
    for layout in map(_memory.in_bytes, layouts):
        if layout.extent():
            _memory.overwrite(_memory.view(clean, layout), _memory.view(storage, layout))
    return clean


def _dense_bytes(layouts: Iterable[Layout]) -> int:
    """Return how far from the storage's start the dense ones reach without a break."""
    end = 0
    for layout in sorted(layouts, key=lambda layout: layout.offset):
        if layout.offset <= end and layout.is_dense():
            end = max(end, layout.offset + layout.extent())
    return end
