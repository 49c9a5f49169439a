"""Starts the compile cache in a process that has TENSORCAS_COMPILE_CACHE set.

Every `import torch` runs this file, so it lies outside the package. It loads tensorcas only when
PyTorch loads its compiler.
"""

import os
from types import ModuleType

from _tensorcas_watcher import watch

_VARIABLE = "TENSORCAS_COMPILE_CACHE"


def start() -> None:
    """The entry point that PyTorch calls while it is being imported."""
    if folder := os.environ.get(_VARIABLE):
        if not folder.startswith(("/", "~")) and "://" not in folder:
            os.environ[_VARIABLE] = os.path.abspath(folder)  # noqa: PTH100 - before any chdir
        watch(_patch)


def _patch(module: ModuleType) -> None:
    from tensorcas.compile_cache._patches import patch

    patch(module)
