"""Lets torch.load follow stubs, and starts the compile cache if TENSORCAS_COMPILE_CACHE is set.

Every `import torch` runs this file, so it lies outside the package. It loads tensorcas only when
PyTorch meets a stub or loads its compiler.
"""

import os
import pkgutil
from types import ModuleType

from _tensorcas_watcher import watch

_VARIABLE = "TENSORCAS_COMPILE_CACHE"


def start() -> None:
    """The entry point that PyTorch calls while it is being imported."""
    allow_stubs()
    if folder := os.environ.get(_VARIABLE):
        if not folder.startswith(("/", "~")) and "://" not in folder:
            os.environ[_VARIABLE] = os.path.abspath(folder)  # noqa: PTH100 - before any chdir
        watch(_patch)


def allow_stubs() -> None:
    from torch.serialization import add_safe_globals

    add_safe_globals([load_stub])


def load_stub(text: str) -> object:
    """Each stub names this function, so it must keep its name and its module."""
    return pkgutil.resolve_name("tensorcas._trainers.stubs:load_for_unpickler")(text)


def _patch(module: ModuleType) -> None:
    from tensorcas.compile_cache._patches import patch

    patch(module)
