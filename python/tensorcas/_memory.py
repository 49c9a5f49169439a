"""Between PyTorch's tensors and the pointers and layouts that the core works on."""

import functools
import warnings

import torch

from . import _core
from ._types import Buffer, Layout
from .errors import CorruptError, FormatError, InvalidArgumentError

_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a layout and a storage say everything about the tensor's values."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and (tensor.is_cpu or tensor.is_cuda or tensor.is_mps or tensor.is_xpu)
    )


def layout_of(tensor: torch.Tensor) -> Layout:
    size = tensor.element_size()
    return (
        _DTYPE_NAMES[tensor.dtype],
        size,
        tensor.shape,
        tensor.stride(),
        int(tensor.storage_offset()) * size,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def flat_layout(nbytes: int, dtype: torch.dtype) -> Layout:
    if nbytes % dtype.itemsize:
        dtype = torch.uint8
    return _DTYPE_NAMES[dtype], dtype.itemsize, (nbytes // dtype.itemsize,), (1,), 0, False, False


def dtype_of(layout: Layout) -> torch.dtype:
    name, size = layout[:2]
    dtype = _DTYPES.get(name)
    if dtype is None or dtype.itemsize != size:
        raise FormatError(
            f"PyTorch {torch.__version__} has no {size}-byte dtype {name!r}; "
            "upgrade PyTorch, or pass keys= to load the other tensors"
        )
    return dtype


@functools.cache
def _core_has_cuda() -> bool:
    if torch.version.cuda is None:
        return False
    if _core.cuda_device_count() == 0:
        warnings.warn(
            "tensorcas was built without CUDA, or for a newer driver, so GPU tensors pass through "
            "host memory; reinstall it with a matching nvcc on the PATH to hash them on the GPU",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def is_reachable(device: torch.device) -> bool:
    """Whether the core can use memory on this device. Any other takes a detour through the CPU."""
    kind = device.type
    return kind == "cpu" or (kind == "cuda" and _core_has_cuda())


def buffer_of(storage: torch.UntypedStorage) -> Buffer:
    device = storage.device
    if device.type == "cpu":
        return storage.data_ptr(), storage.nbytes(), -1, 0
    stream = torch.cuda.current_stream(device).cuda_stream
    return storage.data_ptr(), storage.nbytes(), device.index, stream


def extent_of(tensor: torch.Tensor) -> Buffer:
    """Return the memory from a dense tensor's first element to the end of its last."""
    layout = layout_of(tensor)
    pointer, size, ordinal, stream = buffer_of(tensor.untyped_storage())
    extent = _core.extent(layout)
    if extent and layout[4] + extent > size:
        raise InvalidArgumentError(
            f"a tensor of shape {list(tensor.shape)} reaches past its storage; was that freed?"
        )
    return pointer + layout[4], extent, ordinal, stream


def hold_for_current_stream(storage: torch.UntypedStorage) -> None:
    """Keep memory that came from another stream from being reused while this one reads it."""
    holder = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    holder.record_stream(torch.cuda.current_stream(storage.device))


def gpu_scratch(nbytes: int, ordinal: int) -> torch.UntypedStorage | None:
    """Called by the core, so that staging memory comes from PyTorch's caching allocator."""
    try:
        return torch.UntypedStorage(nbytes, device=torch.device("cuda", ordinal))
    except torch.OutOfMemoryError:
        return None


def view(storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    name, size, shape, strides, offset, conjugated, negated = layout
    if name.startswith(("qint", "quint")):
        raise CorruptError(f"the snapshot is damaged: it has a {name} tensor without a scale")
    if offset % size:
        storage, offset = storage[offset:], 0
    tensor = torch.empty(0, dtype=dtype_of(layout), device=storage.device)
    tensor.set_(storage, offset // size, shape, strides)
    if conjugated:
        torch._C._set_conj(tensor, True)
    if negated:
        torch._C._set_neg(tensor, True)
    return tensor


def view_or_bytes(storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    """Give elements that no plain tensor can hold as bytes, in one more dimension."""
    _, size, shape, strides, offset, *_ = layout
    try:
        return view(storage, layout)
    except (CorruptError, FormatError):
        steps = [stride * size for stride in strides]
        return view(storage, ("uint8", 1, [*shape, size], [*steps, 1], offset, False, False))
