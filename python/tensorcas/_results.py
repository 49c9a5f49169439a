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
    """What one save stored."""

    address: str
    """The hash of the snapshot, in hex."""
    logical_bytes: int
    """The memory that the tensors span. Memory that several share counts once."""
    new_bytes: int
    """The part of `logical_bytes` that the store did not have yet."""
    stored_bytes: int
    """The bytes that were written, after compression and with metadata and parity."""
    downloaded_bytes: int = 0
    """The bytes of tensors that were copied from GPUs to the CPU."""


@dataclass(frozen=True)
class TensorInfo:
    """Describes one tensor of a snapshot."""

    key: tuple[str | int, ...]
    """Its nested keys. A lone tensor, or a part of a sparse, quantized or nested one, has none."""
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: str
    nbytes: int
    alias_group: int
    """Tensors that have the same number here share memory."""
    address: str


@dataclass(frozen=True)
class SnapshotInfo:
    """Describes a snapshot, as `Store.info` returns it."""

    name: str
    address: str
    saved_at: datetime
    logical_bytes: int
    """The memory that its tensors span."""
    stored_bytes: int
    """The bytes that saving it added to the store."""
    meta: dict[str, Any]
    tensors: tuple[TensorInfo, ...] = field(repr=False)


@dataclass(frozen=True)
class Stats:
    """How much a store holds, and how much space that takes."""

    snapshots: int
    logical_bytes: int
    """The size of the tensors, summed over all snapshots."""
    unique_bytes: int
    """Their size if equal data counts once, before compression."""
    stored_bytes: int
    """The size of the packs, which are the files that hold the data, with their parity."""
    chunks: int
    packs: int
    disk_bytes: int
    """The size of the whole folder, as `du` counts it. At a URL, only the packs count."""
    files: int
    """The number of files and folders, as an inode quota counts them."""


@dataclass(frozen=True)
class LoadIntoResult:
    """What `Store.load_into` left out, and how much it read."""

    missing_keys: list[str]
    """The keys that the target has, but the snapshot does not."""
    unexpected_keys: list[str]
    """The keys that the snapshot has, but the target does not."""
    mismatched_keys: list[str] = field(default_factory=list)
    """The tensors that were saved with another shape, and so were left as they were."""
    meta_keys: list[str] = field(default_factory=list)
    """The tensors of a module that are still on the meta device."""
    read_bytes: int = field(default=0, compare=False)
    """The compressed bytes that were read from the store."""


@dataclass(frozen=True)
class PruneResult:
    """The names that `Store.prune` kept and removed, oldest save first."""

    kept: list[str]
    removed: list[str]


@dataclass(frozen=True)
class PushResult:
    """What `Store.push` sent."""

    names: list[str]
    """The snapshots that were sent or verified, oldest first."""
    sent_bytes: int


@dataclass(frozen=True)
class GcResult:
    """What `Store.gc` freed."""

    freed_bytes: int
    """The bytes that were deleted, minus those that were written."""
    written_bytes: int
    removed_packs: int
    deferred_bytes: int
    """The bytes left for a later gc, since they may be in use or there is no room to move them."""
    unknown_bytes: int
    """The size of the packs that gc cannot judge, because of damage. Run `repair` for those."""


@dataclass(frozen=True)
class ImportResult:
    """What `Store.import_path` stored."""

    names: list[str]
    """The snapshots that were made. The one with a folder's other files comes last."""
    failures: dict[str, str]
    """The paths that were not imported, each with the reason. Do not delete those files."""
    files: int
    logical_bytes: int
    stored_bytes: int


@dataclass(frozen=True)
class ExportResult:
    """What `Store.export` wrote."""

    files: int
    bytes: int
    missing: list[str]
    """The parts of a folder that failed to import, or have since been removed or replaced."""


@dataclass(frozen=True)
class ChangedTensor:
    """A tensor that differs between two snapshots. Each pair is (before, after)."""

    key: tuple[str | int, ...]
    dtypes: tuple[str, str]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    changed_share: float | None
    """The share of elements that changed. None if they cannot be compared, as across shapes."""
    largest_difference: float | None
    """The largest change among the elements that are not NaN on either side."""
    new_nans: int
    relative_change: float | None = None
    """norm(after - before) / norm(before), which is infinite if the tensor was all zeros."""


@dataclass(frozen=True)
class ChangedModule:
    """The changed tensors whose keys differ only in their last part, taken together."""

    key: str
    tensors: int
    new_nans: int
    relative_change: float | None


@dataclass(frozen=True)
class ChangedValue:
    """A value that differs and is not a tensor. A short text stands for any larger object."""

    key: tuple[str | int, ...]
    before: bool | int | float | str | None
    after: bool | int | float | str | None
    kind: Literal["added", "removed", "changed"]


@dataclass(frozen=True)
class Diff:
    """How two snapshots differ. `added` and `removed` list the keys of tensors."""

    added: list[tuple[str | int, ...]]
    removed: list[tuple[str | int, ...]]
    changed: list[ChangedTensor]
    """The tensors that differ. Those with new NaNs come first, then those that changed most."""
    unchanged: int
    """The number of tensors that are equal."""
    modules: list[ChangedModule] = field(default_factory=list)
    """The same changes grouped by module, and sorted in the same way."""
    values: list[ChangedValue] = field(default_factory=list)


@dataclass(frozen=True)
class ReportResult:
    """What `Store.report` drew."""

    checkpoints: list[str]
    """The checkpoints on the page, oldest first."""
    first_nan: str | None
    """The first checkpoint that has a NaN in a tensor."""
    unreadable: list[str]
    """The checkpoints that could not be read. The page says why."""


@dataclass(frozen=True)
class Damage:
    """A damaged or missing file."""

    file: str
    """Its path within the store."""
    problem: str
    was_known: bool
    """Whether the store knew of it before this check, and so had stopped relying on it."""


@dataclass(frozen=True)
class Hurt:
    """A snapshot, or another named item, that cannot be loaded completely."""

    name: str
    space: str
    """"snapshots", or another kind of item such as traces, for which the other fields are unset."""
    is_lost: bool
    """Whether even its list of tensors is lost."""
    tensors: list[tuple[str | int, ...]]
    """The keys of the tensors that cannot be loaded."""
    structure: bool
    """Whether the values other than tensors are lost."""
    files: bool
    """Whether an import can no longer give its files back."""


@dataclass(frozen=True)
class CheckResult:
    """What `Store.check` found. It is true if `ok` is."""

    ok: bool
    """Whether every snapshot can be loaded, and no new damage was found."""
    damage: list[Damage]
    hurt: list[Hurt]
    advice: str
    """What to do next, with the command to run."""
    names: int
    read_bytes: int

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class RepairResult:
    """What `Store.repair` did."""

    actions: list[str]
    found: list[str]
    """The snapshots whose names were lost. They now have names under "lost+found/"."""
    check: CheckResult
    """A deep check of the store after the repair."""


@dataclass(frozen=True)
class Salvaged:
    """What `Store.salvage` could read from a damaged snapshot."""

    tensors: dict[tuple[str | int, ...], torch.Tensor] = field(repr=False)
    """The sound tensors by their nested keys. An empty or repeated key ends with an index."""
    lost: list[tuple[str | int, ...]]
    """The keys of the tensors that could not be read."""
