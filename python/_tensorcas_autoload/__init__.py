"""Hooks the compile cache into PyTorch's and Triton's modules as they are imported.

Every `import torch` runs this file, so it is outside the package and does next to nothing.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

VARIABLE = "TENSORCAS_COMPILE_CACHE"

# Each with the module of tensorcas.compile_cache, and the function there, that patches it.
PATCHES = {
    "torch._dynamo.pgo": ["_tuning.patch_pgo"],
    "torch._functorch._aot_autograd.autograd_cache": ["_graphs.patch_autograd_cache"],
    "torch._inductor.codecache": ["_graphs.patch_codecache", "_kernels.patch_codecache"],
    "torch._inductor.cpp_builder": ["_kernels.patch_cpp_builder"],
    "torch._inductor.cpu_vec_isa": ["_kernels.patch_cpu_vec_isa"],
    "torch._inductor.remote_cache": ["_remote.patch_remote_cache"],
    "torch._inductor.runtime.autotune_cache": ["_tuning.patch_autotune_cache"],
    "torch._inductor.runtime.triton_heuristics": ["_triton.patch_heuristics"],
    "triton.runtime.cache": ["_triton.patch_triton"],
}


def start() -> None:
    """The entry point that PyTorch calls while it is being imported."""
    if folder := os.environ.get(VARIABLE):
        if not folder.startswith(("/", "~")) and "://" not in folder:
            os.environ[VARIABLE] = os.path.abspath(folder)  # noqa: PTH100 - before any chdir
        watch()


def watch() -> None:
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)


class _Watcher:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in PATCHES else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            try:
                from tensorcas.compile_cache import _hooks

                _hooks.patch(module)
            except Exception as error:
                print(f"tensorcas: the compile cache cannot start: {error!r}", file=sys.stderr)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
