"""Keeps the rest of a storage out of a saved view of a quantized or nested tensor.

The core zeroes the bytes that no saved tensor reaches. But these two kinds are pickled as a whole
storage, so the core would take all of it for reached.
"""

from collections.abc import Iterable

import torch

from . import _core, _memory
from ._types import Layout

_PACKED = (torch.quint4x2, torch.quint2x4)  # Their strides do not say where their bytes are.


def hidden_layouts(tensor: torch.Tensor) -> list[Layout] | None:
    """Say where the elements lie, if the tensor's pickle will hold its whole storage."""
    if tensor.is_quantized and tensor.dtype not in _PACKED:
        return [_memory.layout_of(tensor)]
    if tensor.is_nested and tensor.layout is torch.strided and not tensor.is_meta:
        return [_memory.layout_of(part) for part in tensor.detach().unbind()]
    return None


def without_gaps(storage: torch.UntypedStorage, layouts: list[Layout]) -> torch.UntypedStorage:
    """Return the storage, or a copy of it with zeros wherever the layouts have no element."""
    if _dense_bytes(layouts) == storage.nbytes():
        return storage
    clean = torch.zeros(storage.nbytes(), dtype=torch.uint8, device=storage.device)
    source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    for _, size, shape, strides, offset, *_ in layouts:
        counts = [n if stride else min(n, 1) for n, stride in zip(shape, strides, strict=True)]
        place = [*counts, size], [*(stride * size for stride in strides), 1], offset
        clean.as_strided(*place).copy_(source.as_strided(*place))
    return clean.untyped_storage()


def _dense_bytes(layouts: Iterable[Layout]) -> int:
    """Return how far from the storage's start the dense ones reach without a break."""
    end = 0
    for layout in sorted(layouts, key=lambda layout: layout[4]):
        if layout[4] <= end and _core.same_bytes(layout, layout):
            end = max(end, layout[4] + _core.extent(layout))
    return end
