"""Installs the hooks in PyTorch's and Triton's modules, now or when those are imported.

Each module is patched once. If a version lacks a function, there is one warning, and the other
hooks go on.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType

import torch
from _tensorcas_watcher import MODULES, watch

from .._store import Store
from ..cache import Cache, warn
from . import _graphs, _kernels, _remote, _session, _triton, _tuning
from ._hooks import MissingHookError

# For each of MODULES, by the last part of its name. A patch is taken out when it is applied.
_pending: dict[str, list[Callable[[ModuleType], None]]] = {
    "pgo": [_tuning.patch_pgo],
    "autograd_cache": [_graphs.patch_autograd_cache],
    "codecache": [_graphs.patch_codecache, _kernels.patch_codecache],
    "cpp_builder": [_kernels.patch_cpp_builder],
    "cpu_vec_isa": [_kernels.patch_cpu_vec_isa],
    "remote_cache": [_remote.patch_remote_cache],
    "autotune_cache": [_tuning.patch_autotune_cache],
    "triton_heuristics": [_triton.patch_heuristics],
    "cache": [_triton.patch_triton],
}
_sessions: dict[tuple[str, bool], _session.Session] = {}
_has_warned = False


def install() -> None:
    watch(patch)
    for name in MODULES & sys.modules.keys():
        patch(sys.modules[name])


def patch(module: ModuleType) -> None:
    global _has_warned
    for apply in _pending.pop(module.__name__.rpartition(".")[2], ()):
        try:
            apply(module)
        except (MissingHookError, AttributeError) as error:
            if not _has_warned:
                version = f"PyTorch {torch.__version__}"
                warn(f"the compile cache does less with {version}: {error}; upgrade tensorcas")
            _has_warned = True


@contextlib.contextmanager
def cache_in(store: Store) -> Iterator[None]:
    """Make the store this process's compile cache within the block, unless it is so already."""
    before = _session.current()
    if before is None or before.cache.store.path != store.path:
        if (key := (store.path, store._options["readonly"])) not in _sessions:
            _sessions[key] = _session.Session(Cache(store))
        _session.switch_to(_sessions[key])
    install()
    try:
        yield
    finally:
        _session.switch_to(before)
