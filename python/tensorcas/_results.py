"""What a store's methods return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import torch

__all__ = [
    "ChangedModule",
    "ChangedTensor",
    "ChangedValue",
    "CheckResult",
    "Damage",
    "Diff",
    "ExportResult",
    "GcResult",
    "Hurt",
    "ImportResult",
    "LoadIntoResult",
    "PruneResult",
    "PushResult",
    "RepairResult",
    "ReportResult",
    "Salvaged",
    "SaveResult",
    "SnapshotInfo",
    "Stats",
    "TensorInfo",
]


@dataclass(frozen=True)
class SaveResult:
    address: str
    logical_bytes: int
    """Of all tensors, counting shared memory once."""
    new_bytes: int
    """The part of those that the store did not have."""
    stored_bytes: int
    """Written to disk, after compression, with metadata."""
    downloaded_bytes: int = 0
    """Of tensors, copied from GPUs to the host."""


@dataclass(frozen=True)
class TensorInfo:
    key: tuple[str | int, ...]
    """Empty for a bare tensor, and for the parts of a sparse, quantized or nested one."""
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: str
    nbytes: int
    alias_group: int
    """Tensors with equal numbers share memory."""
    address: str


@dataclass(frozen=True)
class SnapshotInfo:
    name: str
    address: str
    saved_at: datetime
    logical_bytes: int
    stored_bytes: int
    """What saving it added to the store."""
    meta: dict[str, Any]
    tensors: tuple[TensorInfo, ...] = field(repr=False)


@dataclass(frozen=True)
class Stats:
    snapshots: int
    logical_bytes: int
    """The sum over all snapshots."""
    unique_bytes: int
    """After deduplication, before compression."""
    stored_bytes: int
    """Of the packs, with their parity."""
    chunks: int
    packs: int
    disk_bytes: int
    """All that the folder takes, as `du` counts it. At a URL it is that of the packs alone."""
    files: int
    """With the folders, as a quota of inodes counts them."""


@dataclass(frozen=True)
class LoadIntoResult:
    missing_keys: list[str]
    """In the target but not in the snapshot."""
    unexpected_keys: list[str]
    """In the snapshot but not in the target."""
    mismatched_keys: list[str] = field(default_factory=list)
    """Saved with another shape, and so left as they were."""
    meta_keys: list[str] = field(default_factory=list)
    """The tensors of a module that are still on the meta device."""
    read_bytes: int = field(default=0, compare=False)
    """What it read from the store, as it is stored there."""


@dataclass(frozen=True)
class PruneResult:
    """Names, oldest save first."""

    kept: list[str]
    removed: list[str]


@dataclass(frozen=True)
class PushResult:
    names: list[str]
    """Those that were sent or verified, oldest first."""
    sent_bytes: int


@dataclass(frozen=True)
class GcResult:
    freed_bytes: int
    """Deleted, less written."""
    written_bytes: int
    removed_packs: int
    deferred_bytes: int
    """Left for a later gc: a running save or load may need it, or there is no room to repack."""
    unknown_bytes: int
    """Of packs that gc leaves to `repair`: their table is damaged, or no record explains them."""


@dataclass(frozen=True)
class ImportResult:
    names: list[str]
    """The snapshots that were made. A folder's own comes last."""
    failures: dict[str, str]
    """Why each of these paths is not in the store. Check this before deleting a folder."""
    files: int
    logical_bytes: int
    stored_bytes: int


@dataclass(frozen=True)
class ExportResult:
    files: int
    bytes: int
    missing: list[str]
    """The parts of an imported folder that failed then, or have been removed or replaced since."""


@dataclass(frozen=True)
class ChangedTensor:
    """Each pair is before and after."""

    key: tuple[str | int, ...]
    dtypes: tuple[str, str]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    changed_share: float | None
    """Of the elements. None if they cannot be compared, as for two shapes."""
    largest_difference: float | None
    """Among the elements that are not NaN on either side."""
    new_nans: int
    relative_change: float | None = None
    """The norm of the difference, over that of the tensor before. Infinite if that was 0."""


@dataclass(frozen=True)
class ChangedModule:
    """The changed tensors whose keys differ only in their last part, taken together."""

    key: str
    tensors: int
    new_nans: int
    relative_change: float | None


@dataclass(frozen=True)
class ChangedValue:
    """A value that is no tensor. Unless it is None, a number or a text, a text describes it."""

    key: tuple[str | int, ...]
    before: bool | int | float | str | None
    after: bool | int | float | str | None
    kind: Literal["added", "removed", "changed"]


@dataclass(frozen=True)
class Diff:
    added: list[tuple[str | int, ...]]
    removed: list[tuple[str | int, ...]]
    changed: list[ChangedTensor]
    """First those with new NaNs, and then by their relative change, as `modules` are."""
    unchanged: int
    modules: list[ChangedModule] = field(default_factory=list)
    values: list[ChangedValue] = field(default_factory=list)


@dataclass(frozen=True)
class ReportResult:
    checkpoints: list[str]
    """Those on the page, oldest first."""
    first_nan: str | None
    """The first of them with a NaN in a tensor."""
    unreadable: list[str]
    """Those that the map lacks. The page says why."""


@dataclass(frozen=True)
class Damage:
    file: str
    """Within the store."""
    problem: str
    was_known: bool
    """The log said so before this check, so no save has counted on it since then."""


@dataclass(frozen=True)
class Hurt:
    """A name that cannot be loaded whole."""

    name: str
    space: str
    """Either "snapshots" or a client's own namespace, for which the rest is not set."""
    is_lost: bool
    """Whether even its list of tensors is lost."""
    tensors: list[tuple[str | int, ...]]
    structure: bool
    """Whether what surrounds the tensors is hurt."""
    files: bool
    """Whether an import can no longer give its files back."""


@dataclass(frozen=True)
class CheckResult:
    ok: bool
    """No name is hurt, and there is no damage but what was known."""
    damage: list[Damage]
    hurt: list[Hurt]
    advice: str
    """What to do next, with the command."""
    names: int
    read_bytes: int

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class RepairResult:
    actions: list[str]
    found: list[str]
    """Snapshots whose names were lost with the log, and are now "lost+found/..."."""
    check: CheckResult
    """A deep check of the store as it is left."""


@dataclass(frozen=True)
class Salvaged:
    """By key path, as in `info`. One that is empty or repeats ends with the position there."""

    tensors: dict[tuple[str | int, ...], torch.Tensor] = field(repr=False)
    lost: list[tuple[str | int, ...]]
