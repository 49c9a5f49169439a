"""Takes fingerprints: the digest of each tensor of a step, and none of its bytes."""

import atexit
import functools
import multiprocessing
import multiprocessing.util
import os
import re
import warnings

import torch
import torch.distributed as dist

from .. import _core, _gpus
from .._arguments import text
from .._digest import raw, row_major
from .._store import StoreLike, as_store
from ..errors import CaptureWarning, DeviceError, InvalidArgumentError, IoError
from ._state import Leaf, leaves_of


def fingerprint(
    store: StoreLike,
    name: str,
    state: object,
    *,
    generators: bool = True,
    background: bool | None = None,
) -> None:
    """Store a hash of every tensor of a step, so that `diverge` can compare it with another run.

    You may change the tensors as soon as this returns. If the store fails, you only get a
    CaptureWarning.

    Args:
        name: The run and the step, such as "run-a/500". With many ranks, each adds its own part,
            such as "/rank3".
        state: Modules, optimizers, tensors, numbers and generators, in dicts and lists. A module
            brings its gradients. Put the batch under the key "batch".
        generators: Include the state of PyTorch's default generators.
        background: Return without waiting for a GPU or the store. That is the default if a tensor
            is on a GPU or the store is at a URL. `Store.wait` and Python's exit wait for the
            result.
    """
    store = as_store(store)
    name = _with_rank(text("name", name))
    leaves = leaves_of(state)
    if not leaves:
        raise InvalidArgumentError("the state has no tensor with values; pass the model or a batch")
    gpu = next((each.tensor.device for each in leaves if each.tensor.is_cuda), None)
    if generators:
        leaves += _default_generators(gpu)
    try:
        _gpus.await_copies(each.tensor for each in leaves)
        tensors = [row_major(each.tensor) for each in leaves]
        keys, roles = [each.key for each in leaves], [each.role for each in leaves]
        _core.fingerprint(store._core, name, keys, [*map(raw, tensors)], roles, _environment(gpu))
    except (DeviceError, IoError, torch.OutOfMemoryError) as error:
        warnings.warn(f"{name!r} was not taken: {error}", CaptureWarning, stacklevel=2)
        return
    _wait_at_exit(os.getpid())
    if background is None:
        background = gpu is not None or store._url is not None
    if not background:
        _core.wait_for_fingerprints()
    warn_of_failures()


def fingerprint_names(store: StoreLike, run: str = "") -> list[str]:
    """Return the names of a run's fingerprints, or of all, oldest first."""
    return [each.name for each in _core.fingerprints_of(as_store(store)._core, text("run", run))]


def remove_fingerprints(store: StoreLike, run: str) -> int:
    """Remove a run's fingerprints, and return how many there were. `gc` then frees their space."""
    return _core.remove_fingerprints(as_store(store)._core, text("run", run))


def warn_of_failures() -> None:
    for failure in _core.take_fingerprint_failures():
        warnings.warn(failure, CaptureWarning, stacklevel=3)


def _with_rank(name: str) -> str:
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1:
        return name
    has_rank = not name or re.search(r"(^|/)rank[-_]?\d+(/|$)", name)
    return name if has_rank else f"{name}/rank{dist.get_rank()}"


def _default_generators(gpu: torch.device | None) -> list[Leaf]:
    """Python's and NumPy's are not among them: a run that uses neither does not seed them."""
    states = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state(gpu or "cuda")
    return [Leaf(f"torch.random/{key}", each, _core.Role.RANDOM) for key, each in states.items()]


def _environment(gpu: torch.device | None) -> str:
    threads = torch.get_num_threads()
    parts = [f"PyTorch {torch.__version__}", f"{threads} thread{'s' * (threads > 1)}"]
    if gpu is not None and torch.backends.cuda.matmul.fp32_precision == "tf32":
        parts.append("TF32")
    return ", ".join([*parts, _processor(gpu)])


@functools.cache
def _processor(gpu: torch.device | None) -> str:
    return torch.cuda.get_device_name(gpu) if gpu else torch.backends.cpu.get_cpu_capability()


@functools.cache
def _wait_at_exit(process: int) -> None:
    """A store at a URL needs Python, which has gone when the core's own exit handler runs. A child
    of multiprocessing runs no exit handler at all."""

    def finish() -> None:
        _core.wait_for_fingerprints()
        warn_of_failures()

    atexit.register(finish)
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, finish, exitpriority=-99)
