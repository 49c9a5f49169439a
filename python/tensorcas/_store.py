"""The Store class. Each method checks its arguments, and hands the work to the core."""

import contextlib
import functools
import json
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from datetime import UTC, datetime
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
    TensorInfo,
)
from ._urls import place_of
from .errors import IncompleteError, InvalidArgumentError


class Store:
    """Named snapshots that share their equal bytes, in a folder or at a URL.

    Any number of threads, processes and hosts may use one store at once. The object holds no open
    file, so there is nothing to close.

    Args:
        path: A folder, or an fsspec URL such as "s3://bucket/prefix". The store is created if it
            is missing, and the place must be a store or empty.
        readonly: Never write into the store.
        compression: "auto" compresses each chunk where that pays.
        threads: For hashing, encoding and decoding. By default one for each core, at most 16.
        host_budget: The most bytes that pending saves may stage on the host. By default this
            process's share of a quarter of the available memory.
        device_budget: The most bytes that a save may borrow on each GPU, for the bases of deltas
            and so that training need not wait for the bus. By default half of what is free.
        index_dir: A folder on a local disk for the index. By default $TENSORCAS_INDEX_DIR, or else
            the store itself if that is on a local disk, or else ~/.cache/tensorcas.
        storage_options: For fsspec, such as {"endpoint_url": ...}.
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
        """The folder, or the URL without any password."""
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
        """Save whatever torch.save takes under a name, replacing what it named before.

        When this returns, the snapshot survives power loss; until then the name is as it was.

        Args:
            parent: The snapshot to store differences from, or None. By default it is the one
                before it in its run. Removing it later is harmless.
            meta: A small dict of JSON values, for `info` and `prune`.
            verify: Read what the store has already, and write it again if it is damaged. Otherwise
                that is done only where damage is known.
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
        """Like `save`, but return as soon as the object may be changed or freed.

        On a GPU that means by later work on the current stream. The call waits while the staging
        budgets are used up. Saves commit in order, and finish before the process exits. A failure
        that nobody takes from the future is raised by the next save, after that has done its own
        work, or by `wait`. Otherwise it is printed at exit, and the exit status is 1.
        """
        options = meta_json(meta), parent_name(parent), bool(verify)
        encoded = encode_checked(text("name", name), obj)
        pending = self._core.save_async(name, encoded.tensors, encoded.structure, *options)
        _gpus.release(encoded.on_gpus)
        if self._url and not threading.main_thread().is_alive():
            pending.wait(True)  # Python is exiting, and the save needs it.
        return future_of(pending, self.path)

    def wait(self) -> None:
        """Wait for this process's pending saves to the store, and for its fingerprints."""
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
        """Return the saved object, with every byte checked.

        Args:
            map_location: As for torch.load.
            keys: Read only these parts, and return them in nested dicts. Each is a key, a tuple
                of nested keys, nested keys joined by "/" or ".", or a glob such as "model/*.bias".
            weights_only: Refuse classes and functions that are not on the allow-list. Without
                it, loading can run any code.
            dtype: Convert every dense floating tensor to this dtype while it is read.
        """
        paths = [()] if keys is None else key_paths(keys)
        floating = None if dtype is None else floating_layout(dtype)
        with self._open(name) as snapshot:
            loader = Loader(snapshot, map_location, weights_only)
            structure = snapshot.structure(paths)
            excerpt = structure.select(paths)
            if floating is None:
                return loader.load(excerpt)
            return loader.load(excerpt, snapshot.plan_conversions(structure, excerpt, floating))

    def open(
        self, name: str, *, key: Key | None = None, device: str | torch.device = "cpu"
    ) -> OpenSnapshot:
        """Open a snapshot to read single tensors or slices, as safetensors' safe_open does.

        It runs nothing that the snapshot names. Use it in a `with` statement.

        Args:
            key: Show only this part, such as "model". The keys then count from there.
        """
        root = () if key is None else key_path(key)
        return OpenSnapshot(self._core, text("name", name), root, torch.device(device))

    def salvage(self, name: str, map_location: MapLocation = None) -> Salvaged:
        """Return the sound tensors of a hurt snapshot, without what surrounds them."""
        with self._open(name) as snapshot:
            keys = [entry.key for entry in snapshot.entries()]
            sound = snapshot.sound_entries()
            tensors = Loader(snapshot, map_location, weights_only=True).tensors(sound)
        result = Salvaged({}, [key for entry, key in enumerate(keys) if entry not in tensors])
        for entry in sound:
            key = keys[entry]
            unique = key if key and key not in result.tensors else (*key, entry)
            result.tensors[unique] = tensors[entry]
        return result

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
        """Leave in the target what its `load_state_dict` would.

        Tensors and ordinary modules are overwritten in place, without a second copy. Other parts of
        the target that hold no tensor are replaced in their dict or list. A refusal leaves the
        target as it was. Chunks that the target holds already are not read, and those that it holds
        an earlier version of are patched.

        A module on the meta device gets memory. The prefixes "_orig_mod." and "module." may be on
        either side.

        Args:
            key: Take only this part of the snapshot, such as "model". It is spelt as for `load`.
            strict: Refuse keys that only one side has, and tensors of another shape. Otherwise
                they are skipped and returned.
            cast: Convert between floating dtypes. Otherwise another dtype is refused.
            key_mapping: Turns saved keys, or their first parts, into the target's, as in
                {"encoder": "backbone"}. It may be a function of the key. None leaves a key out.
            map_location: For what is not overwritten in place, and for a meta module's memory.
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
        """Keep the target up to date with a run, reading only what has changed.

        Iterating over the result yields an Update each time the target has been brought to the
        newest checkpoint. `fetch()` and `Update.apply()` are the same in two steps. The other
        keywords are those of `load_into`.

        Args:
            target: As for `load_into`, and each DTensor reads only its own block. Without one, the
                follower keeps the tensors itself, on the CPU, and `Update.changed` has them.
            poll_seconds: By default 0.02 on a local disk, and 0.25 elsewhere.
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
        """Store a file or a folder, so that `export` gives it back byte for byte.

        Each checkpoint file and model folder within a folder becomes a snapshot of its own, named
        `name/relative path`. If something in a folder cannot be imported, the rest still is, and
        then IncompleteError is raised.

        Args:
            parent: A snapshot to store differences from, such as the base model of a fine-tune.
            overwrite: Replace snapshots even if they hold files that this import does not.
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
        """Write what was imported, byte for byte, or any snapshot as .safetensors or .pt.

        The name may also be that of a file or a folder within an import. If the store lacks files
        of an imported folder, the rest is written, and then IncompleteError is raised.

        Args:
            key: Convert only this part, such as "model". Nested keys are joined by "/" or ".".
            overwrite: Replace the files that the snapshot has too. A folder's other files stay.
            max_shard_size: Write a folder for `from_pretrained`, with shards of at most this size,
                such as "5GB", and their index.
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
        """Return the paths of the files in an imported folder, at any depth and sorted."""
        return list(map(os.fsdecode, self._core.files(text("name", name))))

    def read_file(self, name: str, path: str | os.PathLike[str]) -> bytes:
        """Return one file of an imported folder, such as "config.json"."""
        return self._core.read_file(text("name", name), os.fsencode(path))

    def diff(self, a: str, b: str, *, depth: int | None = None, quick: bool = False) -> Diff:
        """Compare two snapshots by key, reading no tensor that they have in common.

        Args:
            depth: Cut the keys of `modules` to so many parts: 3 gives "model/layers.7".
            quick: Read no chunk that they have in common either. A tensor that has some then has
                no `relative_change`.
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
        """Write a web page with a run's metrics and sizes, and a map of how its layers moved.

        Args:
            depth: As for `diff`. By default the map has at most about 400 rows.
            overwrite: Replace the file even if it is not an earlier report.
        """
        options = bool(overwrite), positive("depth", depth)
        return _core.report(self._core, text("prefix", prefix), path_bytes(path), *options)

    def exclusive_bytes(self) -> dict[str, int]:
        """Return what removing each snapshot alone would free, at least."""
        return self._core.exclusive_bytes()

    def names(self, prefix: str = "") -> list[str]:
        """Return the names that the prefix covers, oldest save first.

        "run1" covers "run1/5" and "run1-step5", but not "run10/5" or "run1-retry/5". A prefix that
        ends in punctuation, such as "run-", covers every name that starts with it.
        """
        return self._core.names(text("prefix", prefix))

    def latest(self, prefix: str = "") -> str | None:
        """Return the newest checkpoint that the prefix covers, which may be a folder, or None."""
        return self._core.latest(text("prefix", prefix))

    def best(self, prefix: str, key: str, mode: Literal["min", "max"] | None = None) -> str | None:
        """Return the checkpoint with the best `meta[key]`, or None if none has a number there.

        Args:
            mode: It may be left out where the key makes it clear, as "loss" and "accuracy" do.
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
            record, entries = snapshot.record(), snapshot.entries()
            layouts = [each.layout for each in snapshot.tensors(range(len(entries)))]
        tensors = tuple(
            TensorInfo(
                key=entry.key,
                dtype=layout.dtype,
                shape=tuple(layout.shape),
                strides=tuple(layout.strides),
                device=entry.device,
                nbytes=layout.extent(),
                alias_group=entry.alias_group,
                address=entry.tensor.hex(),
            )
            for entry, layout in zip(entries, layouts, strict=True)
        )
        saved_at = datetime.fromtimestamp(record.saved_at_ns / 1e9, UTC)
        sizes = record.logical_bytes, record.stored_bytes
        return SnapshotInfo(
            name, record.address.hex(), saved_at, *sizes, json.loads(record.meta), tensors
        )

    def copy(
        self,
        source: str,
        target: str,
        keys: Iterable[Key] | None = None,
        *,
        overwrite: bool = False,
    ) -> list[str]:
        """Give a snapshot, a checkpoint or a run a second name, and return the new names.

        It is one commit, and no tensor is read or written. The copy outlives its source.

        Args:
            keys: Copy only these parts of one snapshot, as `load` would return them.
            overwrite: Replace the checkpoints that have the new names already.
        """
        names = text("source", source), text("target", target)
        paths = None if keys is None else key_paths(keys)
        return _core.copy(self._core, *names, paths, bool(overwrite))

    def rename(self, source: str, target: str, *, overwrite: bool = False) -> list[str]:
        """Rename a snapshot, a checkpoint or a run in one commit, and return the new names.

        What is renamed keeps its place in the order of saving, and its pins.
        """
        names = text("source", source), text("target", target)
        return _core.rename(self._core, *names, bool(overwrite))

    def update_meta(self, name: str, meta: Mapping[str, Any]) -> None:
        """Set these keys in a checkpoint's `meta`, and keep the others. It keeps its place."""
        _core.update_meta(self._core, text("name", name), meta_json(meta))

    def pin(self, name: str) -> list[str]:
        """Keep a snapshot, a checkpoint or a run from being pruned, removed or replaced.

        Returns the names of its snapshots.
        """
        return _core.pin(self._core, text("name", name))

    def unpin(self, name: str) -> list[str]:
        """Undo `pin`, and return the names that were pinned."""
        return _core.unpin(self._core, text("name", name))

    def pinned(self, prefix: str = "") -> list[str]:
        """Return the pinned snapshots that the prefix covers."""
        return _core.pinned(self._core, text("prefix", prefix))

    def remove(self, name: str) -> None:
        """Forget a name, or a checkpoint that is a folder of names. The bytes stay until `gc`."""
        self._core.remove(text("name", name))

    def push(
        self,
        other: "StoreLike",
        prefix: str = "",
        *,
        overwrite: bool = False,
        verify: bool = False,
    ) -> PushResult:
        """Copy the snapshots with this prefix to another store, sending only what it lacks.

        Args:
            prefix: "runs/" also takes "runs", if an import made that.
            overwrite: Replace what it has under the same name. Otherwise that is an error.
            verify: Read what it has already, and send that again if it is damaged.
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
        """Forget the committed checkpoints with this prefix that no rule keeps. `gc` frees them.

        The rules count within each run, whose newest checkpoint always stays.

        Args:
            keep_last: How many of the latest saves to keep.
            keep_every: Keep those whose step is a multiple of this, and those without a step. The
                step is `meta["step"]`, or else the one in the name.
            keep_best: "loss" keeps the one with the lowest `meta["loss"]`, ("loss", 3) the lowest
                three, and ("accuracy", 3, "max") the highest three. "min" or "max" may be left out
                only where the key makes it clear.
        """
        last, every = positive("keep_last", keep_last), positive("keep_every", keep_every)
        best = best_rule(keep_best)
        return self._core.prune(text("prefix", prefix), last, every, *best, bool(dry_run))

    def gc(self, *, dry_run: bool = False, grace: float | None = None) -> GcResult:
        """Free the space that no name needs, after waiting for this process's pending saves.

        It is safe beside any other use of the store, and to interrupt. A dry run estimates.

        Args:
            grace: The seconds after which a save on another host is taken for dead; by default six
                hours. One that was only slow then writes again or fails.
        """
        limit = None if grace is None else math.ceil(seconds("grace", grace))
        return self._core.gc(bool(dry_run), limit)

    def check(self, *, deep: bool = False, progress: Progress | None = None) -> CheckResult:
        """Look for damage, and name the snapshots and tensors that it hurts.

        It reads the log and the metadata, or with `deep` every byte. What it finds is logged, so
        that saving the same content again heals every snapshot that shares it.

        Args:
            progress: Gets the bytes done and the bytes in all, about ten times a second. By default
                a long check shows its progress on the terminal.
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
        """Mend what can be mended, and write off the rest so that gc works. It deletes no data.

        Args:
            source: Another store, such as a pushed copy, from which to fetch what is lost here.
            progress: As for `check`.
        """
        other = (
            source if source is None or isinstance(source, Store) else Store(source, readonly=True)
        )
        with progress_of("repairing", progress) as report:
            return self._core.repair(bool(dry_run), None if other is None else other._core, report)

    def stats(self) -> Stats:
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


def _incomplete(message: str, result: ImportResult | ExportResult) -> IncompleteError:
    error = IncompleteError(message)
    error.result = result
    return error
