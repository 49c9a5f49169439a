"""Checkpoints of Lightning's Trainer in a store."""

import json
import os
import tempfile
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

from lightning.fabric import plugins

from ._results import SaveResult
from ._store import StoreLike, as_store
from .errors import InvalidArgumentError

_Path: TypeAlias = str | os.PathLike[str]
_STUB_START = b'{"tensorcas": '


class CheckpointIO(plugins.CheckpointIO):
    """Pass this in `Trainer(plugins=[...])`.

    A checkpoint is saved under its path as a name. Lightning looks for checkpoints in the file
    system, so that path also gets a stub: one line of JSON with the name. A path that holds an
    ordinary checkpoint still loads.

    Args:
        store: A Store, or its folder.
        asynchronous: Let training go on during a save, unless that could spoil a resume.
        gc_every: Run `gc` after this many removals, and at the end. None leaves it to you.
    """

    def __init__(
        self, store: StoreLike, *, asynchronous: bool = True, gc_every: int | None = 8
    ) -> None:
        self.store = as_store(store)
        self._asynchronous = asynchronous
        self._gc_every = gc_every
        self._reset()

    def _reset(self) -> None:
        self._last_save: Future[SaveResult] | None = None
        self._janitor: ThreadPoolExecutor | None = None
        self._removals: deque[tuple[Path, Future[None]]] = deque()
        self._uncollected = 0

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: _Path, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise TypeError("storage_options is not supported; give options to tensorcas.Store")
        stub = _local(path)
        self._finish_removals(until=stub)
        meta = {"step": checkpoint.get("global_step"), "epoch": checkpoint.get("epoch")}
        is_first = self._last_save is None
        self._last_save = self.store.save_async(str(stub), checkpoint, meta=meta)
        if is_first or not self._asynchronous or _must_follow_commit(stub):
            self._last_save.result()
        _write_stub(stub)

    def load_checkpoint(
        self, path: _Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        self._wait()
        name = None if "://" in str(path) else _name_in(Path(path))
        if name is None:
            trust = {} if weights_only is None else {"weights_only": weights_only}
            ordinary: dict[str, Any] = plugins.TorchCheckpointIO().load_checkpoint(
                str(path), map_location or "cpu", **trust
            )
            return ordinary
        if (
            Path(path).is_symlink()
            and Path(path).stem.startswith("last")
            and name not in self.store
        ):
            # The run ended between making the link and committing its target.
            name = self.store.latest(f"{Path(name).parent}/") or name
        loaded: dict[str, Any] = self.store.load(
            name, map_location or "cpu", weights_only=weights_only is not False
        )
        return loaded

    def remove_checkpoint(self, path: _Path) -> None:
        """Remove it in the background, and only if the save before this call succeeds."""
        self._janitor = self._janitor or ThreadPoolExecutor(1, "tensorcas-gc")
        stub = _local(path)
        self._removals.append((stub, self._janitor.submit(self._remove, stub, self._last_save)))

    def teardown(self) -> None:
        try:
            self._wait()
            if self._uncollected and self._gc_every is not None:
                self.store.gc()
        finally:
            if self._janitor is not None:
                self._janitor.shutdown()
            self._reset()

    def _remove(self, stub: Path, successor: Future[SaveResult] | None) -> None:
        if successor is not None:
            successor.result()
        if str(stub) in self.store:
            self.store.remove(str(stub))
        stub.unlink(missing_ok=True)
        self._uncollected += 1
        if self._gc_every is not None and self._uncollected >= self._gc_every:
            self._uncollected = 0
            self.store.gc()

    def _finish_removals(self, until: Path) -> None:
        """Raise what finished removals raised, and wait for those of a path that is saved again."""
        removals = self._removals
        while removals and (removals[0][1].done() or any(path == until for path, _ in removals)):
            removals.popleft()[1].result()

    def _wait(self) -> None:
        while self._removals:
            self._removals.popleft()[1].result()
        self.store.wait()


def _local(path: _Path) -> Path:
    if "://" in str(path):
        raise InvalidArgumentError(f"{path!r} is a URL; give ModelCheckpoint a local dirpath")
    absolute = Path(path).absolute()
    return absolute.parent.resolve() / absolute.name


def _name_in(stub: Path) -> str | None:
    """None unless the file is a stub."""
    if not stub.is_file():
        return None
    with stub.open("rb") as file:
        if file.read(len(_STUB_START)) != _STUB_START:
            return None
        try:
            return str(json.loads(_STUB_START + file.read(1 << 16))["tensorcas"])
        except ValueError:
            raise InvalidArgumentError(
                f"the stub {str(stub)!r} is damaged; find its snapshot with `tensorcas ls`"
            ) from None


def _must_follow_commit(stub: Path) -> bool:
    """Whether it would replace another checkpoint, or be picked to resume from, too early."""
    if _name_in(stub) == str(stub):
        return False
    return stub.exists() or stub.name.startswith(("last", "hpc_ckpt"))


def _write_stub(stub: Path) -> None:
    if not stub.is_symlink() and _name_in(stub) == str(stub):
        stub.touch()  # Lightning tells the last checkpoint by its time.
        return
    stub.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=stub.parent, prefix=".") as folder:
        draft = Path(folder, "stub")
        with draft.open("w") as file:
            print(json.dumps({"tensorcas": str(stub)}), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(stub)
