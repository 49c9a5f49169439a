"""Orders the core's work with PyTorch's on a GPU, and lends it PyTorch's allocator and copies."""

import contextlib
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from . import _core
from ._core import Buffer
from .errors import DeviceError, InvalidArgumentError

_HOST = torch.device("cpu")
_warned_about: set[torch.device] = set()


def is_nvidia(device: torch.device) -> bool:
    """PyTorch calls AMD's GPUs "cuda" too."""
    return device.type == "cuda" and torch.version.cuda is not None


def ordinal_of(device: torch.device) -> int:
    """Return a GPU's number in a Buffer."""
    return device.index if is_nvidia(device) else -2 - device.index


def stream_of(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0


def await_copies(values: Iterable[torch.Tensor | torch.UntypedStorage]) -> None:
    """Wait for the GPUs if any of these is pinned, since a `non_blocking` copy to or from it may
    not have run yet.

    Nothing tells which stream has that copy, so the main thread waits for them all. Another thread
    waits only for its current ones, or it would break a graph that training is capturing.
    """
    if not torch.cuda.is_initialized():
        return
    gpus = [i for i in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(i)]
    # A GPU that has crashed fails every call. What is on the host must still be saved.
    with contextlib.suppress(torch.AcceleratorError, DeviceError):
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            if not gpus or not any(each.device == _HOST and each.is_pinned() for each in values):
                return
        for index in gpus:
            device = torch.device("cuda", index)
            if not _core.try_wait_for_stream(_nothing_on(device)):
                _refuse_during_cuda_graph(device)
                torch.cuda.current_stream(device).synchronize()
            if threading.current_thread() is threading.main_thread():
                torch.cuda.synchronize(device)


def await_current_streams(tensors: Iterable[torch.Tensor]) -> None:
    """For work that another thread has planned, and that goes on that thread's streams."""
    if torch.cuda.is_initialized():
        for device in {each.device for each in tensors if each.is_cuda}:
            _refuse_during_cuda_graph(device)
            torch.cuda.current_stream(device).synchronize()


def release(storages: Iterable[torch.UntypedStorage]) -> None:
    """Make it safe to free storages that an asynchronous save has yet to read on their device's
    current stream."""
    must_wait = set()
    for storage in storages:
        device = storage.device
        if device.type != "cuda" or not storage.nbytes():
            continue
        # Only PyTorch's own allocator can hold memory back, and what it lends is never resizable.
        if storage.resizable() and torch.cuda.get_allocator_backend() == "native":
            with torch._C._DisableTorchDispatch():
                holder = torch.empty(0, dtype=torch.uint8, device=device).set_(storage)
                holder.record_stream(torch.cuda.current_stream(device))
        else:
            must_wait.add(device)
    for device in must_wait:
        torch.cuda.current_stream(device).synchronize()


def allocate(nbytes: int, ordinal: int, stream: int) -> int:
    """Called by the core for scratch memory. Return 0 if there is no room."""
    try:
        return int(torch.cuda.caching_allocator_alloc(nbytes, ordinal, stream))
    except torch.OutOfMemoryError:
        return 0


def copy(to: int, source: int, nbytes: int, ordinal: int, to_device: bool) -> None:
    """Called by the core for a GPU on which its kernels cannot run."""
    accelerator: Any = torch.accelerator.current_accelerator()
    device = torch.device(accelerator.type, ordinal if ordinal >= 0 else -2 - ordinal)
    _refuse_during_cuda_graph(device)
    if device not in _warned_about and (reason := why_no_kernels(device)):
        _warned_about.add(device)
        warnings.warn(
            f"tensorcas hashes the tensors of {device} on the host, which is slower: {reason}",
            RuntimeWarning,
            stacklevel=3,
        )
    places = (device, _HOST) if to_device else (_HOST, device)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        target, values = map(_bytes_at, (to, source), (nbytes, nbytes), places)
        target.copy_(values)


def why_no_kernels(device: torch.device) -> str:
    """Return "" if the core hashes on this GPU."""
    return _core.why_no_kernels(_nothing_on(device))


def _nothing_on(device: torch.device) -> Buffer:
    return Buffer(0, 0, ordinal_of(device), stream_of(device))


def _bytes_at(pointer: int, nbytes: int, device: torch.device) -> torch.Tensor:
    storage = torch._C._construct_storage_from_data_pointer(pointer, device, nbytes)
    return torch.empty(0, dtype=torch.uint8, device=device).set_(storage)


def _refuse_during_cuda_graph(device: torch.device) -> None:
    if device.type != "cuda":
        return
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            raise InvalidArgumentError(
                f"the stream on {device} is capturing a CUDA graph; call tensorcas outside the "
                "capture"
            )
