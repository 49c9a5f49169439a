"""Hashes the values of a tensor or a storage, without a store."""

import torch

from . import _core, _gpus, _memory
from .errors import InvalidArgumentError


def digest(value: torch.Tensor | torch.UntypedStorage | torch.TypedStorage) -> str:
    """Return a hash of a tensor or a storage in hex, computed on the device that holds it.

    For a tensor it covers the dtype, the shape and the values, but not the strides. For a storage
    it covers the bytes. The result is the same on every device, and in every process and release.
    """
    if isinstance(value, torch.TypedStorage):
        value = value._untyped_storage
    if isinstance(value, torch.UntypedStorage) and value.device.type != "meta":
        _gpus.await_copies([value])
        storage = value if _memory.is_reachable(value.device) else value.cpu()
        return _core.digest_storage(_memory.buffer_of(storage))
    if not isinstance(value, torch.Tensor | torch.UntypedStorage):
        raise TypeError(f"digest takes a tensor or a storage, not {type(value).__name__}")
    if not isinstance(value, torch.Tensor) or not _memory.is_dense(value):
        raise InvalidArgumentError(
            "digest needs plain values, which a sparse, quantized, nested, wrapper or meta tensor "
            "does not have; pass to_dense(), dequantize() or its parts"
        )

    _gpus.await_copies([value])
    tensor = row_major(value)
    storage = tensor.untyped_storage()
    return _core.digest_tensor(_memory.layout_of(tensor), _memory.buffer_of(storage))


def row_major(tensor: torch.Tensor) -> torch.Tensor:
    """Return a dense tensor, or a copy of it, in the form in which the core hashes it."""
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        with torch._C.DisableTorchFunctionSubclass():
            tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return tensor if tensor.is_cpu or _memory.is_reachable(tensor.device) else tensor.cpu()


def raw(tensor: torch.Tensor) -> _core.RawTensor:
    """The tensor must outlive the call that gets the result."""
    return _core.RawTensor(_memory.layout_of(tensor), _memory.buffer_of(tensor.untyped_storage()))
