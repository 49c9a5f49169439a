"""Calls a function each time that PyTorch or Triton imports a module that the compile cache hooks.

It imports nothing of theirs or of tensorcas, so it can start while PyTorch is being imported.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

MODULES = (
    "torch._dynamo.pgo",
    "torch._functorch._aot_autograd.autograd_cache",
    "torch._inductor.codecache",
    "torch._inductor.cpp_builder",
    "torch._inductor.cpu_vec_isa",
    "torch._inductor.remote_cache",
    "torch._inductor.runtime.autotune_cache",
    "torch._inductor.runtime.triton_heuristics",
    "triton.runtime.cache",
)


def watch(on_import: Callable[[ModuleType], None]) -> None:
    """Pass each of MODULES to the function once it has run. A second call changes nothing."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(on_import))


class _Finder:
    def __init__(self, on_import: Callable[[ModuleType], None]) -> None:
        self._on_import = on_import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in MODULES else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_report(module: ModuleType) -> None:
            execute(module)
            try:
                self._on_import(module)
            except Exception as error:
                print(f"tensorcas: the compile cache cannot start: {error!r}", file=sys.stderr)

        spec.loader.exec_module = execute_and_report  # type: ignore[method-assign]
        return spec
