"""The Store class. Each method checks its arguments, and hands the work to the core."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Literal, TypeAlias

import torch

from . import _core, _gpus
from ._adapting import KeyMapping
from ._arguments import (
    KeepBest,
    Parent,
    best_rule,
    floating_layout,
    meta_json,
    parent_name,
    path_bytes,
    positive,
    seconds,
    size,
    text,
)
from ._bulk import MANY_TENSORS, collector_paused
from ._encode import encode_checked
from ._follow import Follower
from ._future import future_of
from ._inspecting import info_of, salvage
from ._keys import Key, key_path, key_paths
from ._lazy import OpenSnapshot
from ._load import Loader
from ._load_into import Options, load_into
from ._placement import MapLocation
from ._progress import Progress, progress_of
from ._results import (
    CheckResult,
    Diff,
    ExportResult,
    GcResult,
    ImportResult,
    LoadIntoResult,
    PruneResult,
    PushResult,
    RepairResult,
    ReportResult,
    Salvaged,
    SaveResult,
    SnapshotInfo,
    Stats,
)
from ._urls import place_of
from .errors import IncompleteError, InvalidArgumentError


class Store:
    """Holds checkpoints in a folder or at a URL, and stores the data that they share only once.

    Each save makes a snapshot, which has a name. Any number of threads, processes and machines may
    use one store at the same time. This object holds no open file, so there is nothing to close.
    `name in store` tells whether a snapshot exists, and iterating over the store gives the names.

    Args:
        path: A folder, or an fsspec URL such as "s3://bucket/prefix". The store is created if the
            place is missing or empty.
        readonly: Never write into the store.
        compression: "auto" compresses wherever that saves space. "none" stores the bytes as they
            are.
        threads: How many threads hash, compress and decompress. The default is one for each core
            but at most 16, and 16 for a URL.
        host_budget: The most bytes of CPU memory that pending saves may hold. The default is a
            quarter of the available memory, divided among the job's ranks on this machine.
        device_budget: The most bytes that a save may borrow on each GPU to shorten its pause. The
            default is half of the free memory.
        index_dir: A folder on a local disk for the index, a cache that says where the store's data
            is. The default is $TENSORCAS_INDEX_DIR. Without that, it is the store itself if that is
            on a local disk, and otherwise ~/.cache/tensorcas.
        storage_options: Options for fsspec, such as {"endpoint_url": ...}.
        retry_seconds: How long to keep trying while a URL cannot be reached.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        readonly: bool = False,
        compression: Literal["auto", "none"] = "auto",
        threads: int | None = None,
        host_budget: int | None = None,
        device_budget: int | None = None,
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        retry_seconds: float = 60,
    ) -> None:
        if compression not in ("auto", "none"):
            raise InvalidArgumentError(f"compression is {compression!r}; use 'auto' or 'none'")
        place = place_of(path_bytes(path), storage_options, seconds("retry_seconds", retry_seconds))
        self._url = None if isinstance(place, bytes) else os.fspath(path)
        self._core = _core.Store(
            place,
            True,
            bool(readonly),
            compression == "auto",
            positive("threads", threads, 1024),
            positive("host_budget", host_budget),
            positive("device_budget", device_budget),
            b"" if index_dir is None else path_bytes(index_dir),
        )
        self._options: dict[str, Any] = {
            "readonly": readonly,
            "compression": compression,
            "threads": threads,
            "host_budget": host_budget,
            "device_budget": device_budget,
            "index_dir": index_dir,
            "storage_options": storage_options,
            "retry_seconds": retry_seconds,
        }

    @property
    def path(self) -> str:
        """The store's folder, or its URL without any password."""
        return os.fsdecode(self._core.location())

    def __repr__(self) -> str:
        return f"tensorcas.Store({self.path!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(Store, **self._options), (self._url or self.path,)

    def save(
        self,
        name: str,
        obj: object,
        *,
        parent: Parent = ...,
        meta: Mapping[str, Any] | None = None,
        verify: bool = False,
    ) -> SaveResult:
        """Save an object as a snapshot, replacing any snapshot of that name.

        Once this has returned, the snapshot survives a power cut. Until then, the name holds what
        it held before.

        Args:
            name: Any text, such as "run1/step-100". It is a label, and not a path on the disk.
            obj: Whatever `torch.save` takes.
            parent: The snapshot from which to store only the differences, or None to store none.
                The default is the previous checkpoint of the same run. You may remove it later.
            meta: A small dict of JSON values, such as the loss, which `info`, `best` and `prune`
                read.
            verify: Read back all stored data that this save reuses, and write it again if it is
                damaged. Otherwise only a part of it is read back.
        """
        options = meta_json(meta), parent_name(parent), bool(verify)
        encoded = encode_checked(text("name", name), obj)
        return self._core.save(name, encoded.tensors, encoded.structure, *options)

    def save_async(
        self,
        name: str,
        obj: object,
        *,
        parent: Parent = ...,
        meta: Mapping[str, Any] | None = None,
        verify: bool = False,
    ) -> Future[SaveResult]:
        """Save in the background, and return as soon as you may change or free the object.

        The arguments are those of `save`. Tensors on a GPU may be changed by later work on the
        current stream. The call waits if earlier saves have used up `host_budget`. Saves finish in
        order, and before the process exits.

        If the save fails, the future holds the error. If you never take it from there, it is raised
        by `wait`, by a load of this name, or by the next save after that has done its own work.
        Failing those, it is printed at exit, and the exit status is 1.
        """
        options = meta_json(meta), parent_name(parent), bool(verify)
        encoded = encode_checked(text("name", name), obj)
        pending = self._core.save_async(name, encoded.tensors, encoded.structure, *options)
        _gpus.release(encoded.on_gpus)
        is_exiting = not threading.main_thread().is_alive()
        # A save to a URL needs Python, and a daemon thread could add saves to wait for without end.
        if is_exiting and (self._url or threading.current_thread().daemon):
            pending.wait(True)
        return future_of(pending, self.path)

    def wait(self) -> None:
        """Wait until this process's background saves and fingerprints are in the store."""
        _core.wait_for_fingerprints()
        self._core.wait()

    def load(
        self,
        name: str,
        map_location: MapLocation = None,
        keys: Iterable[Key] | None = None,
        weights_only: bool = True,
        *,
        dtype: torch.dtype | None = None,
    ) -> Any:
        """Return the object that was saved under the name. Every byte is checked.

        Args:
            map_location: Where to put the tensors, as in `torch.load`. By default they return to
                the devices that they were saved from.
            keys: Read only these parts, and return them in nested dicts. Each is a key such as
                "model", nested keys joined by "/" or ".", a tuple of nested keys, or a pattern such
                as "model/*.bias".
            weights_only: Refuse classes and functions that are not known to be safe. With False,
                the snapshot can run any code.
            dtype: Convert every dense floating-point tensor to this dtype while it is read.
        """
        paths = [()] if keys is None else key_paths(keys)
        floating = None if dtype is None else floating_layout(dtype)
        with self._open(name) as snapshot:
            loader = Loader(snapshot, map_location, weights_only)
            structure = snapshot.structure(paths)
            excerpt = structure.select(paths)
            conversions = (
                snapshot.plan_conversions(structure, excerpt, floating) if floating else []
            )
            del structure  # The tensors can then take its memory.
            return loader.load(excerpt, conversions)

    def open(
        self, name: str, *, key: Key | None = None, device: str | torch.device = "cpu"
    ) -> OpenSnapshot:
        """Open a snapshot to read single tensors or slices, as `safe_open` does in safetensors.

        Use it in a `with` statement. It never runs code from the snapshot.

        Args:
            key: Show only this part, such as "model". The keys are then relative to it.
            device: Where to put the tensors that are read.
        """
        root = () if key is None else key_path(key)
        return OpenSnapshot(self._core, text("name", name), root, torch.device(device))

    def salvage(self, name: str, map_location: MapLocation = None) -> Salvaged:
        """Return the tensors that can still be read from a damaged snapshot, and list the rest."""
        with self._open(name) as snapshot:
            return salvage(snapshot, map_location)

    def load_into(
        self,
        name: str,
        target: object,
        *,
        key: Key | None = None,
        strict: bool = True,
        cast: bool = False,
        key_mapping: KeyMapping | None = None,
        map_location: MapLocation = None,
        weights_only: bool = True,
    ) -> LoadIntoResult:
        """Load a snapshot into an existing model, optimizer or tensor, as `load_state_dict` would.

        Tensors and ordinary modules are overwritten in place, so no second copy is needed, and only
        the data that they lack is read. If the snapshot does not fit, InvalidArgumentError is
        raised and the target is left as it was.

        A module on the meta device is given memory. The prefixes that `torch.compile` and DDP add
        to keys are ignored on both sides.

        Args:
            target: A tensor, anything with a `load_state_dict`, or a dict, list or tuple of those.
                Plain values in a dict or a list, such as the step, are replaced.
            key: Load only this part of the snapshot, such as "model". Join nested keys by "/" or
                ".".
            strict: Refuse keys that only one side has, and tensors of another shape. With False,
                they are skipped and listed in the result.
            cast: Convert between floating-point dtypes. Otherwise another dtype is refused.
            key_mapping: Renames saved keys, or their first parts, as in {"encoder": "backbone"}. It
                may also be a function of the key. A new name of None leaves the key out.
            map_location: Where to put the tensors that are not overwritten in place, and those of a
                module on the meta device.
            weights_only: As for `load`.
        """
        options = Options(
            () if key is None else key_path(key), bool(strict), bool(cast), key_mapping
        )
        with self._open(name) as snapshot:
            loader = Loader(snapshot, map_location, weights_only)
            return load_into(loader, target, options)

    def follow(
        self,
        prefix: str,
        target: object = None,
        *,
        key: Key | None = None,
        strict: bool = True,
        cast: bool = False,
        key_mapping: KeyMapping | None = None,
        map_location: MapLocation = None,
        weights_only: bool = True,
        poll_seconds: float | None = None,
    ) -> Follower:
        """Keep a model up to date with a run that is still training, reading only what changes.

        Iterating over the result waits for each new checkpoint, writes it into the target, and
        yields an Update. The keywords that are not listed here are those of `load_into`.

        Args:
            prefix: The run, such as "run1/".
            target: A model, or anything else that `load_into` takes. A DTensor gets only its own
                block. Without a target, the follower keeps the tensors itself, and you find them in
                `Update.changed`.
            poll_seconds: How often to look for a new checkpoint. The default is 0.02 on a local
                disk, and 0.25 elsewhere.
        """
        if target is None and (cast or key_mapping is not None):
            raise InvalidArgumentError("cast and key_mapping need a target; pass one, or omit them")
        interval = 0 if poll_seconds is None else max(seconds("poll_seconds", poll_seconds), 1e-3)
        root = () if key is None else key_path(key)
        options = Options(root, bool(strict), bool(cast), key_mapping, cuts_shards=True)
        core = _core.Follower(self._core, text("prefix", prefix), interval)
        return Follower(core, target, options, map_location, weights_only)

    def import_path(
        self,
        path: str | os.PathLike[str],
        name: str,
        parent: str | None = None,
        *,
        overwrite: bool = False,
    ) -> ImportResult:
        """Store an existing file or folder, so that `export` can give it back byte for byte.

        Each checkpoint file and each model folder within a folder becomes a snapshot of its own,
        named `name/relative/path`. If something in a folder cannot be imported, the rest still is,
        and then IncompleteError is raised.

        Args:
            parent: A snapshot from which to store only the differences, such as the base model of a
                fine-tune.
            overwrite: Replace existing snapshots even if they hold files that this import does not.
        """
        base = None if parent is None else text("parent", parent)
        result = self._core.import_path(path_bytes(path), text("name", name), base, bool(overwrite))
        if failures := result.failures:
            file, reason = next(iter(failures.items()))
            raise _incomplete(f"{len(failures)} not imported, such as {file!r}: {reason}", result)
        return result

    def export(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        key: str | None = None,
        overwrite: bool = False,
        max_shard_size: int | str | None = None,
        untie: bool = False,
    ) -> ExportResult:
        """Write an import back as it was, or convert a snapshot to a .safetensors or .pt file.

        If the store lacks some files of an imported folder, the rest are written, and then
        IncompleteError is raised.

        Args:
            name: A snapshot, or a file or a folder within an import.
            path: Where to write. Its ending chooses the format of a conversion.
            key: Convert only this part, such as "model". Join nested keys by "/" or ".".
            overwrite: Replace existing files of the same names. A folder's other files stay.
            max_shard_size: Write a folder for `from_pretrained`, with an index and with shards of
                at most this size, such as "5GB".
            untie: In safetensors, write a tied weight under each of its keys, and not only once.
        """
        shard_size = None if max_shard_size is None else size("max_shard_size", max_shard_size)
        options = bool(overwrite), None if key is None else text("key", key), shard_size
        result = self._core.export(text("name", name), path_bytes(path), *options, bool(untie))
        if result.missing:
            lacking = f"{len(result.missing)} not in the store, such as {result.missing[0]!r}"
            raise _incomplete(f"{lacking}; the rest was written", result)
        return result

    def files(self, name: str) -> list[str]:
        """Return the sorted paths of all files in an imported folder and its subfolders."""
        return list(map(os.fsdecode, self._core.files(text("name", name))))

    def read_file(self, name: str, path: str | os.PathLike[str]) -> bytes:
        """Return the content of one file of an imported folder, such as "config.json"."""
        return self._core.read_file(text("name", name), os.fsencode(path))

    def diff(self, a: str, b: str, *, depth: int | None = None, quick: bool = False) -> Diff:
        """Compare two snapshots key by key. Tensors that are equal are not read.

        Args:
            a: The earlier snapshot.
            b: The later snapshot.
            depth: Group the result's `modules` by this many parts of each key. With 3, all of
                "model/layers.7" is one module.
            quick: Read only the parts of each tensor that differ. A tensor that changed only in
                part then has no `relative_change`.
        """
        names = text("name", a), text("name", b)
        return _core.diff(self._core, *names, bool(quick), positive("depth", depth))

    def report(
        self,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        depth: int | None = None,
        overwrite: bool = False,
    ) -> ReportResult:
        """Write a web page that shows a run's metrics and sizes, and how much each layer changed.

        Args:
            prefix: The run, such as "run1/".
            path: The HTML file to write.
            depth: As for `diff`. By default it is chosen to give at most about 400 rows.
            overwrite: Replace the file even if it is not an earlier report.
        """
        options = bool(overwrite), positive("depth", depth)
        return _core.report(self._core, text("prefix", prefix), path_bytes(path), *options)

    def exclusive_bytes(self) -> dict[str, int]:
        """Return the least that removing each snapshot alone would free, or 0 if it is pinned."""
        return self._core.exclusive_bytes()

    def names(self, prefix: str = "") -> list[str]:
        """Return the names of the snapshots that the prefix selects, oldest save first.

        A prefix that ends in punctuation, such as "run1/", selects every name that starts with it.
        Any other stays within one run: "run1" selects "run1/5" and "run1-step5", but not "run10/5"
        or "run1-retry/5".
        """
        return self._core.names(text("prefix", prefix))

    def latest(self, prefix: str = "") -> str | None:
        """Return the name of the checkpoint that was saved last under the prefix, or None.

        If the checkpoint consists of several snapshots, such as "run/step-5/model" and
        "run/step-5/optimizer", the result is their folder, "run/step-5".
        """
        return self._core.latest(text("prefix", prefix))

    def best(self, prefix: str, key: str, mode: Literal["min", "max"] | None = None) -> str | None:
        """Return the checkpoint with the best `meta[key]`, or None if none has a number there.

        Args:
            mode: Whether the lowest or the highest value is best. You may leave it out if the key
                makes that clear, as "loss" and "accuracy" do.
        """
        if mode not in (None, "min", "max"):
            raise InvalidArgumentError(f"mode is {mode!r}; use 'min' or 'max'")
        highest = None if mode is None else mode == "max"
        return _core.best(self._core, text("prefix", prefix), text("key", key), highest)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._core.contains(text("name", name))

    def info(self, name: str) -> SnapshotInfo:
        """Describe a snapshot and its tensors without reading their values."""
        with self._open(name) as snapshot:
            return info_of(name, snapshot)

    def copy(
        self,
        source: str,
        target: str,
        keys: Iterable[Key] | None = None,
        *,
        overwrite: bool = False,
    ) -> list[str]:
        """Copy a snapshot, a checkpoint or a run within the store, and return the new names.

        No tensor is read or written, so the copy takes almost no time or space. It stays when its
        source is removed.

        Args:
            keys: Copy only these parts of one snapshot. They are written as for `load`.
            overwrite: Replace checkpoints that already have the new names.
        """
        names = text("source", source), text("target", target)
        paths = None if keys is None else key_paths(keys)
        return _core.copy(self._core, *names, paths, bool(overwrite))

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> list[str]:
        """Rename a snapshot, a checkpoint or a run, and return the new names.

        The checkpoints keep their order and their pins.

        Args:
            overwrite: Replace checkpoints that already have the new names.
        """
        names = text("source", source), text("target", target)
        return _core.rename(self._core, *names, bool(overwrite))

    def update_meta(self, name: str, meta: Mapping[str, Any]) -> None:
        """Set these keys in a checkpoint's `meta`, and keep its other keys.

        This does not make it the latest checkpoint.
        """
        _core.update_meta(self._core, text("name", name), meta_json(meta))

    def pin(self, name: str) -> list[str]:
        """Protect a snapshot, a checkpoint or a run from being pruned, removed or replaced.

        Returns the names of the snapshots that it has pinned.
        """
        return _core.pin(self._core, text("name", name))

    def unpin(self, name: str) -> list[str]:
        """Undo `pin`, and return the names that were pinned."""
        return _core.unpin(self._core, text("name", name))

    def pinned(self, prefix: str = "") -> list[str]:
        """Return the names of the pinned snapshots that the prefix selects."""
        return _core.pinned(self._core, text("prefix", prefix))

    def remove(self, name: str) -> None:
        """Remove a snapshot, or all snapshots of one checkpoint. `gc` then frees the space."""
        self._core.remove(text("name", name))

    def push(
        self,
        other: "StoreLike",
        prefix: str = "",
        *,
        overwrite: bool = False,
        verify: bool = False,
    ) -> PushResult:
        """Copy snapshots to another store, sending only the data that it lacks.

        Args:
            other: The other store, or its folder or URL. It is created if it is missing.
            prefix: Copy only the snapshots that this selects. "runs/" also selects "runs", if an
                import made that.
            overwrite: Replace a different snapshot that it has under the same name. Otherwise that
                is an error.
            verify: Read the data that it already has, and send that again if it is damaged.
        """
        options = text("prefix", prefix), bool(overwrite), bool(verify)
        target = as_store(other)
        return self._core.push(target._core, *options)

    def prune(
        self,
        prefix: str,
        *,
        keep_last: int | None = None,
        keep_every: int | None = None,
        keep_best: KeepBest | None = None,
        dry_run: bool = False,
    ) -> PruneResult:
        """Remove the checkpoints under the prefix that no rule keeps. `gc` then frees the space.

        The rules apply to each run separately. A run's newest checkpoint always stays, and so do
        pinned ones. Saves that are still pending do not count.

        Args:
            keep_last: Keep this many of the newest checkpoints.
            keep_every: Keep those whose step is a multiple of this, and those without a step. The
                step is `meta["step"]`, or else the one in the name.
            keep_best: "loss" keeps the one with the lowest `meta["loss"]`, ("loss", 3) the lowest
                three, and ("score", 3, "max") the highest three. You may leave out "min" or "max"
                if the key makes it clear.
            dry_run: Only return what would be kept and removed.
        """
        last, every = positive("keep_last", keep_last), positive("keep_every", keep_every)
        best = best_rule(keep_best)
        return self._core.prune(text("prefix", prefix), last, every, *best, bool(dry_run))

    def gc(self, *, dry_run: bool = False, grace: float | None = None) -> GcResult:
        """Free the space that no snapshot needs any more.

        It first waits for this process's pending saves. You may run it while others use the store,
        and you may interrupt it.

        Args:
            dry_run: Only estimate what would be freed.
            grace: The seconds after which a save on another machine is assumed to have crashed. The
                default is six hours. A save that was only slow then writes its data again or fails.
        """
        limit = None if grace is None else math.ceil(seconds("grace", grace))
        return self._core.gc(bool(dry_run), limit)

    def check(self, *, deep: bool = False, progress: Progress | None = None) -> CheckResult:
        """Look for damage, and name the snapshots and tensors that it hurts.

        The store remembers what this finds. The next save of the same data then heals every
        snapshot that shares it.

        Args:
            deep: Read every byte. Otherwise only the metadata is read, and files that are known to
                be damaged.
            progress: A function that is called about ten times a second, with the bytes done and
                the total. By default a long check shows its progress on the terminal.
        """
        with progress_of("checking", progress) as report:
            return self._core.check(bool(deep), report)

    def repair(
        self,
        *,
        source: "StoreLike | None" = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> RepairResult:
        """Mend what can be mended, and record the rest as lost so that `gc` works again.

        It deletes no data. You may run it while others use the store, and you may interrupt it.

        Args:
            source: Another store, such as a backup, from which to fetch the data that is lost here.
            dry_run: Only return what would be done.
            progress: As for `check`.
        """
        other = (
            source if source is None or isinstance(source, Store) else Store(source, readonly=True)
        )
        with progress_of("repairing", progress) as report:
            return self._core.repair(bool(dry_run), None if other is None else other._core, report)

    def stats(self) -> Stats:
        """Return how much the store holds, and how much space that takes."""
        return self._core.stats()

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[_core.Snapshot]:
        with (
            contextlib.closing(_core.Snapshot(self._core, text("name", name))) as snapshot,
            collector_paused(snapshot.entry_count() >= MANY_TENSORS),
        ):
            yield snapshot


StoreLike: TypeAlias = Store | str | os.PathLike[str]


def as_store(store: StoreLike) -> Store:
    return store if isinstance(store, Store) else Store(store)


def existing_store(store: StoreLike) -> Store:
    """For what needs something that is stored. At a mistyped path, it raises and makes no store."""
    if not isinstance(store, Store):
        Store(store, readonly=True)
    return as_store(store)


def _incomplete(message: str, result: ImportResult | ExportResult) -> IncompleteError:
    error = IncompleteError(message)
    error.result = result
    return error
