"""A checkpoint store for PyTorch. Start with `tensorcas.Store`."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from . import _results, cache, capture, compile_cache, content_store, errors
from ._digest import digest
from ._follow import Follower, Update
from ._lazy import OpenSnapshot, TensorSlice
from ._results import *  # noqa: F403
from ._store import Store
from .errors import *  # noqa: F403

__version__ = _version("tensorcas")

__all__ = ["Store", "cache", "capture", "compile_cache", "content_store", "digest"]
__all__ += ["Follower", "OpenSnapshot", "TensorSlice", "Update"]
__all__ += _results.__all__
__all__ += errors.__all__

_STORE_METHODS = ("load", "load_into", "save", "save_async")


def __getattr__(name: str) -> _ModuleType:
    if name in ("accelerate", "dcp", "lightning", "transformers"):  # They take seconds to import.
        return _import_module(f".{name}", __name__)
    advice = f"; use tensorcas.Store(folder).{name}()" if name in _STORE_METHODS else ""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
