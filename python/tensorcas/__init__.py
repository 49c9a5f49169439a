"""A content-addressed tensor store for PyTorch."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from . import cache, capture, compile_cache, content_store
from ._digest import digest
from ._results import (
    ChangedTensor,
    CheckResult,
    Damage,
    Diff,
    ExportResult,
    GcResult,
    Hurt,
    ImportResult,
    LoadIntoResult,
    PruneResult,
    PushResult,
    RepairResult,
    Salvaged,
    SaveResult,
    SnapshotInfo,
    Stats,
    TensorInfo,
)
from ._store import Store
from .errors import (
    CacheWarning,
    CaptureWarning,
    ConflictError,
    CorruptError,
    DeviceError,
    Error,
    FormatError,
    GuardError,
    IncompleteError,
    InvalidArgumentError,
    IoError,
    LimitError,
    NotFoundError,
    UnsafeError,
    UnsafeWarning,
)

__version__ = _version("tensorcas")

__all__ = [
    "CacheWarning",
    "CaptureWarning",
    "ChangedTensor",
    "CheckResult",
    "ConflictError",
    "CorruptError",
    "Damage",
    "DeviceError",
    "Diff",
    "Error",
    "ExportResult",
    "FormatError",
    "GcResult",
    "GuardError",
    "Hurt",
    "ImportResult",
    "IncompleteError",
    "InvalidArgumentError",
    "IoError",
    "LimitError",
    "LoadIntoResult",
    "NotFoundError",
    "PruneResult",
    "PushResult",
    "RepairResult",
    "Salvaged",
    "SaveResult",
    "SnapshotInfo",
    "Stats",
    "Store",
    "TensorInfo",
    "UnsafeError",
    "UnsafeWarning",
    "cache",
    "capture",
    "compile_cache",
    "content_store",
    "digest",
]


def __getattr__(name: str) -> _ModuleType:
    if name in ("accelerate", "dcp", "lightning", "transformers"):  # They take seconds to import.
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
