"""A content-addressed tensor store for PyTorch."""

from importlib.metadata import version as _version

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
    IncompleteWarning,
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
    "IncompleteWarning",
    "InvalidArgumentError",
    "IoError",
    "LimitError",
    "LoadIntoResult",
    "NotFoundError",
    "PruneResult",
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
