"""Checkpoints that are one file each, as Lightning's are, with a stub in the place of the file.

Every save has a name of its own in the store. A stub that is hidden belongs to a save or a removal
that is under way, so whatever a kill interrupts, a stub still leads to each snapshot.
"""

import contextlib
import dataclasses
import time
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .._results import SaveResult
from .._store import Store
from ..errors import Error
from . import folders, stubs
from .collector import Collector
from .stubs import HIDDEN, SECONDS_UNTIL_ABANDONED, Stub
from .warn import warn
from .worker import Worker


class StubFiles:
    """Saves and removes them, in the order of the calls.

    Attributes:
        failure: That of the newest save, if it failed.
    """

    def __init__(self, store: Store, gc_every: int | None) -> None:
        self._store = store
        self._gc_every = gc_every
        self._worker = Worker()
        self._collector = Collector(store)
        self._jobs: dict[Path, Future[None]] = {}
        self._swept: set[Path] = set()
        self.failure: Exception | None = None
        stubs.know(store)

    def __reduce__(self) -> tuple[object, ...]:
        return StubFiles, (self._store, self._gc_every)

    def is_stub(self, file: Path) -> bool:
        self._wait_for(file)
        return not file.is_symlink() and stubs.read_if_sound(file) is not None

    def save(self, file: Path, checkpoint: object, meta: Mapping[str, Any]) -> Future[None]:
        """A stub that is there stands for this save at once. A new one appears at the commit."""
        file.parent.mkdir(parents=True, exist_ok=True)
        old = stubs.read(file) if self.is_stub(file) else None
        self._sweep(file.parent)
        tag = stubs.new_tag()
        stub = Stub.new(self._store, f"{file}@{tag}", file, tag)
        if old is not None:
            previous = old.settled_in(self._store) or dataclasses.replace(old, previous=None)
            stub = dataclasses.replace(stub, previous=previous)
            if old.previous and old.previous.name != previous.name:
                self._release(old.previous, file)
        draft = file if old else file.with_name(f"{HIDDEN}{tag}.saving")
        stubs.write(draft, stub, durably=old is not None)
        try:
            saving = self._store.save_async(stub.name, checkpoint, meta=meta)
        except BaseException:
            self._take_back(draft, stub)
            raise
        job = self._jobs[file] = self._worker.submit(lambda: self._publish(draft, stub, saving))
        self._collect_later()
        return job

    def remove(self, path: Path) -> None:
        """Only once the saves before this call have committed, and not if the last one failed."""
        is_idle = all(job.done() for job in self._jobs.values())
        if is_idle:
            self._remove(path)
        else:
            self._jobs[path] = self._worker.submit(lambda: self._remove(path))
        self._collect_later()

    def wait(self) -> None:
        self._worker.wait()
        self._jobs.clear()

    def collect(self) -> None:
        self.wait()
        if self._gc_every is not None:
            self._collector.collect()

    def _wait_for(self, path: Path) -> None:
        if job := self._jobs.get(path):
            job.exception()
        self._jobs = {path: job for path, job in self._jobs.items() if not job.done()}

    def _collect_later(self) -> None:
        if (every := self._gc_every) is not None and self._collector.removed >= every:
            self._worker.submit(lambda: self._collector.collect(every))

    def _publish(self, draft: Path, stub: Stub, saving: Future[SaveResult]) -> None:
        file = Path(stub.path)
        try:
            address = saving.result().address
        except Exception as error:
            self.failure = error
            self._take_back(draft, stub)
            warn(f"{stub.path!r} was not saved in the store: {error}")
            raise
        self.failure = None
        if stub.previous:
            self._release(stub.previous, file)
        if stubs.read_if_sound(draft) == stub:  # Or else the user has moved it.
            stubs.write(file, stub.committed(address))
            if draft != file:
                draft.unlink()

    def _take_back(self, draft: Path, stub: Stub) -> None:
        if stub.previous is None:
            draft.unlink(missing_ok=True)
        elif stubs.read_if_sound(draft) == stub:
            with contextlib.suppress(OSError):  # As it is, it leads to the same checkpoint.
                stubs.write(draft, stub.previous)

    def _remove(self, path: Path) -> None:
        if self.failure is not None:
            return
        try:
            if path.is_symlink() or (stub := stubs.read_if_sound(path)) is None:
                is_folder = path.is_dir() and not path.is_symlink()
                folders.delete(path) if is_folder else path.unlink(missing_ok=True)
                return
            hidden = path.replace(path.with_name(f"{HIDDEN}{stubs.new_tag()}.removing"))
            for each in filter(None, (stub, stub.previous)):
                self._release(each, path)
            hidden.unlink(missing_ok=True)
        except OSError as error:
            warn(f"{str(path)!r} was not removed: {error}")

    def _release(self, stub: Stub, file: Path) -> None:
        """Remove its snapshot, unless the file is a copy or has been moved, or a copy is beside it.

        Nothing tells a file that was moved here from one whose original is still in use.
        """
        if stub.path != str(file):
            return
        try:
            others = (each for each in file.parent.iterdir() if not each.name.startswith(HIDDEN))
            copies = (stubs.read_if_sound(each) for each in others if file.suffix in each.name)
            is_needed = any(copy and copy.name == stub.name for copy in copies)
            if not is_needed and stub.found_in(self._store):
                self._store.remove(stub.name)
                self._collector.removed += 1
        except (Error, OSError) as error:
            warn(f"{stub.name!r} was not removed from the store: {error}")

    def _sweep(self, folder: Path) -> None:
        """Finish what killed processes have left here."""
        if folder in self._swept:
            return
        self._swept.add(folder)
        for hidden in folder.glob(f"{HIDDEN}*"):
            with contextlib.suppress(FileNotFoundError):
                stub = stubs.read_if_sound(hidden)
                is_old = time.time() - hidden.stat().st_mtime > SECONDS_UNTIL_ABANDONED
                if hidden.is_dir() or not (is_old or (stub and _is_abandoned(stub))):
                    continue
                if stub and hidden.suffix != ".part" and Path(stub.path).parent == folder:
                    for each in filter(None, (stub, stub.previous)):
                        self._release(each, Path(stub.path))
                hidden.unlink()


def _is_abandoned(stub: Stub) -> bool:
    return not stub.writer or (stub.is_from_this_host() and not stub.is_being_saved())
