"""Converts between PyTorch's tensors and the pointers and layouts that the core works on."""

import itertools

import torch

from . import _core, _gpus
from ._core import Buffer, Layout
from .errors import CorruptError, FormatError, InvalidArgumentError

DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_QUANTIZED = ("qint", "quint")
# Inductor's own allocation, which passes by the dispatcher, and so takes a fraction of the time.
_empty_on_host = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a layout and a storage say everything about the tensor's values."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and (tensor.is_cpu or tensor.is_cuda or tensor.is_mps or tensor.is_xpu)
    )


def has_values(tensor: torch.Tensor) -> bool:
    """Whether it is dense, is not lazy, and lies within its storage, which FSDP may have freed."""
    if torch.nn.parameter.is_lazy(tensor) or not is_dense(tensor):
        return False
    layout = layout_of(tensor)
    extent = layout.extent()
    return not extent or layout.offset + extent <= tensor.untyped_storage().nbytes()


def view_of(tensor: torch.Tensor) -> tuple[object, ...] | None:
    """Equal for tied weights. None if it has no plain memory."""
    if torch.nn.parameter.is_lazy(tensor) or not is_dense(tensor) or not tensor.numel():
        return None
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def layout_of(tensor: torch.Tensor) -> Layout:
    size = tensor.element_size()
    return Layout(
        DTYPE_NAMES[tensor.dtype],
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
    return Layout(DTYPE_NAMES[dtype], dtype.itemsize, (nbytes // dtype.itemsize,), (1,))


def dtype_of(layout: Layout) -> torch.dtype:
    name, size = layout.dtype, layout.itemsize
    dtype = _DTYPES.get(name)
    if dtype is None or dtype.itemsize != size:
        raise FormatError(
            f"PyTorch {torch.__version__} has no {size}-byte dtype {name!r}; "
            "upgrade PyTorch, or pass keys= to load the other tensors"
        )
    return dtype


def is_floating(dtype: torch.dtype) -> bool:
    """Whether it converts to the other floating dtypes, element by element."""
    return _core.is_floating(DTYPE_NAMES[dtype])


def is_reachable(device: torch.device) -> bool:
    """Whether memory on this device has addresses. Any other takes a detour through the CPU."""
    return device.type in ("cpu", "cuda", "xpu")


def buffer_of(storage: torch.UntypedStorage) -> Buffer:
    device = storage.device
    if device.type == "cpu":
        return Buffer(storage.data_ptr(), storage.nbytes())
    return Buffer(
        storage.data_ptr(), storage.nbytes(), _gpus.ordinal_of(device), _gpus.stream_of(device)
    )


def expect_writes(storage: torch.UntypedStorage) -> None:
    """Ask for huge pages in new memory that PyTorch is about to fill."""
    if storage.device.type == "cpu":
        _core.advise_huge_pages(buffer_of(storage))


def extent_of(tensor: torch.Tensor) -> Buffer:
    """Return the memory from a dense tensor's first element to the end of its last."""
    if not has_values(tensor):
        raise InvalidArgumentError(
            f"a tensor of shape {list(tensor.shape)} reaches past its storage; was that freed?"
        )
    layout = layout_of(tensor)
    return buffer_of(tensor.untyped_storage()).part(layout.offset, layout.extent())


def view(storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    name, size, offset = layout.dtype, layout.itemsize, layout.offset
    if name.startswith(_QUANTIZED):
        raise CorruptError(f"the snapshot is damaged: it has a {name} tensor without a scale")
    if offset % size:
        storage, offset = storage[offset:], 0
    tensor = torch.empty(0, dtype=dtype_of(layout), device=storage.device)
    tensor.set_(storage, offset // size, layout.shape, layout.strides)
    if layout.conjugated:
        torch._C._set_conj(tensor, True)
    if layout.negated:
        torch._C._set_neg(tensor, True)
    return tensor


def new_host_tensors(layout: Layout, count: int) -> list[torch.Tensor] | None:
    """Return dense tensors with a storage each, or None if only view() can make one."""
    dtype = _DTYPES.get(layout.dtype)
    if dtype is None or dtype.itemsize != layout.itemsize or layout.dtype.startswith(_QUANTIZED):
        return None
    arguments = tuple(layout.shape), tuple(layout.strides), dtype
    return list(itertools.starmap(_empty_on_host, itertools.repeat(arguments, count)))


def view_or_bytes(storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    """Give elements that no plain tensor can hold as bytes, in one more dimension."""
    try:
        return view(storage, layout)
    except (CorruptError, FormatError):
        return view(storage, in_bytes(layout))


def in_bytes(layout: Layout) -> Layout:
    """Return the layout of the elements' bytes, which make one more dimension."""
    steps = [stride * layout.itemsize for stride in layout.strides]
    return Layout("uint8", 1, [*layout.shape, layout.itemsize], [*steps, 1], layout.offset)


def broadcast_dimensions(tensor: torch.Tensor) -> list[int]:
    if not is_dense(tensor) or not tensor.numel():
        return []
    return [i for i, stride in enumerate(tensor.stride()) if not stride and tensor.size(i) > 1]


def host_copy(tensor: torch.Tensor) -> torch.Tensor:
    """For overwrite(). What was expanded has size 1 in it."""
    for dimension in broadcast_dimensions(tensor):
        tensor = tensor.narrow(dimension, 0, 1)
    return tensor.to("cpu", copy=True)


def overwrite(target: torch.Tensor, value: torch.Tensor) -> None:
    """Where the target is expanded, the value must be too."""
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        for dimension in broadcast_dimensions(target):
            target, value = target.narrow(dimension, 0, 1), value.narrow(dimension, 0, 1)
        target.copy_(value)
