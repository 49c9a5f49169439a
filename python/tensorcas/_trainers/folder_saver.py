"""Saves the checkpoint folders of the Trainer and of Accelerate.

1. The folder gets a stub without an address, which says that it is not whole yet.
2. The library saves as usual, while an Interceptor sends its tensors to `save_async`.
3. The small files that it has written are copied into memory, and training goes on. Only now
   does the work on the tensors begin, since it would have slowed the rest of the pause.
4. When the tensors have committed, one more commit adds the small files and sets the checkpoint's
   name. Only then does the stub get its address, and do older checkpoints go.
"""

import contextlib
import dataclasses
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from .. import _core
from .._arguments import meta_json, text
from .._store import Store
from ..errors import Error, InvalidArgumentError
from . import folders, stubs
from .collector import Collector
from .interceptor import Interceptor
from .ranks import Ranks
from .stubs import HIDDEN, Stub
from .warn import warn
from .worker import Worker

_MOST_IN_MEMORY = 64 << 20
_MILLISECONDS_TO_POSTPONE = 2000
_TENSOR_SUFFIXES = (".bin", ".distcp", ".pkl", ".pt", ".pth", ".safetensors")


class MemoryFile:
    """A copy of a file that has a path, and yet is on no disk."""

    def __init__(self, file: Path) -> None:
        descriptor = os.memfd_create("tensorcas")
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.path = f"/proc/self/fd/{descriptor}"
        with open(descriptor, "wb", closefd=False) as copy:
            copy.write(file.read_bytes())
        os.fchmod(descriptor, file.stat().st_mode & 0o777)


@dataclasses.dataclass
class Save:
    """One save, as its caller may shape it until the library has written the folder."""

    folder: Path
    seconds_for_ranks: float = 300
    """How long to wait for the files of the other ranks."""
    must_wait: bool = False
    """Whether it has to be in the store before training goes on."""
    as_files: bool = False
    """Have the library write every file. The folder then stays if the store fails."""
    limit: int | None = None
    """How many checkpoints are kept."""
    extra_files: dict[str, MemoryFile] = dataclasses.field(default_factory=dict)
    afterwards: Callable[[], object] = lambda: None
    """Runs on the main rank, in the background, once the checkpoint is safe."""
    had_all_ranks: bool = True


@dataclasses.dataclass
class _Parts:
    """What the library has written, each by its path in the folder."""

    members: dict[str, str]
    on_disk: folders.Listing
    in_memory: dict[str, MemoryFile]
    access: int


class FolderSaver:
    """Every rank has one. The main rank does all but its share of a distributed checkpoint.

    Attributes:
        failure: That of the newest save, if it has left no checkpoint.
    """

    def __init__(self, store: Store, prefix: str) -> None:
        if store._options["readonly"]:
            raise InvalidArgumentError(f"{store!r} is read-only; open it without readonly=True")
        self.store = store
        self.prefix = text("prefix", prefix)
        self.ranks = Ranks()
        self.failure: Exception | None = None
        self._is_store_failing = False
        self._worker = Worker()
        self._collector = Collector(store)
        self._last: Future[None] | None = None
        stubs.know(store)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_last": None}

    @contextlib.contextmanager
    def saving(
        self, save: Save, name: str, meta: Mapping[str, Any], sharded: bool
    ) -> Iterator[None]:
        """The library is to write the folder within this. `name` is without the prefix."""
        folder, name = save.folder, self.prefix + name
        self.wait()
        before = folders.listing(folder, self.store)
        if not self.ranks.is_main:
            interceptor = Interceptor(self.store, name, folder, {})
            try:
                with interceptor.of_shards() if sharded else nullcontext():
                    yield
                self.ranks.report(folder.name, list(self._written(folder, before)))
            finally:
                if interceptor.staged:
                    self._last = self._worker.submit(lambda: self._send_shards(interceptor))
            return

        save.as_files = save.as_files or self._is_store_failing
        stub = self._begin(folder, name)
        meta = {**meta, stubs.TAG_KEY: stub.tag}
        interceptor = Interceptor(self.store, stub.name, folder, meta)
        postponement = _core.Postponement(_MILLISECONDS_TO_POSTPONE)
        may_stage = not (save.must_wait or save.as_files)
        try:
            with (
                interceptor.of_shards(may_stage) if sharded else nullcontext(),
                nullcontext() if save.as_files else interceptor.of_files(),
            ):
                yield
            parts = self._collect_parts(save, interceptor, before)
        except BaseException:
            postponement.end()
            self._take_back(stub, interceptor)
            self.ranks.set_pending(stub.tag, False)
            raise
        # The store may hold about twice as many checkpoints as are kept, before gc frees them.
        enough = max(save.limit or 0, 2)
        may_collect = self._collector.removed + 1 >= enough
        self._last = self._worker.submit(
            lambda: self._publish(save, stub, interceptor, parts, meta)
        )
        if may_collect:
            self._worker.submit(lambda: self._collector.collect(enough))
        postponement.end()
        if save.must_wait or save.as_files or not parts.on_disk.keys() <= parts.in_memory.keys():
            self.wait()

    def wait(self) -> None:
        """Wait until the last save is in the store or has failed."""
        last, self._last = self._last, None
        if last is not None:
            last.result()

    def remove(self, folder: Path) -> None:
        """Remove a checkpoint's folder, and with it what the store has only for that folder."""
        if stub := folders.stub_of(folder):
            self.release(stub, folder)
        folders.delete(folder)

    def release(self, stub: Stub, folder: Path) -> None:
        others = (each for each in folders.subfolders(folder.parent) if each != folder)
        is_ours = stub.name.startswith(self.prefix) and Path(stub.path).name == folder.name
        is_ours = is_ours and stub.found_in(self.store) is not None
        if is_ours and not folders.is_needed_by(others, self.store, stub.name):
            self.forget(stub.name)

    def forget(self, name: str) -> None:
        folders.remove_from_store(self.store, name)
        self._collector.removed += 1

    def finish(self) -> None:
        self.wait()
        self._worker.wait()
        self._collector.collect()

    def _send_shards(self, interceptor: Interceptor) -> None:
        try:
            with contextlib.suppress(RuntimeError):  # The main rank has gone, with the connection.
                for shards in interceptor.staged:
                    shards.send(self.ranks)
                self.ranks.wait_for(str(interceptor.staged[0].tag))
        finally:
            interceptor.staged.clear()

    def _begin(self, folder: Path, name: str) -> Stub:
        old, previous = folders.stub_of(folder), None
        tag = stubs.new_tag()
        with contextlib.suppress(Error):  # The save itself will show what is wrong with the store.
            previous = old and old.settled_in(self.store)
            if previous and previous.name.partition("@")[0] == name:
                name = previous.name
            if name in self.store and self._is_needed_elsewhere(name, folder, previous):
                name = f"{name.partition('@')[0]}@{tag}"
            folders.remove_strays(self.store, name)
        stub = Stub.new(self.store, name, folder, tag)
        previous = previous or (old if old and old.address else None)
        stub = dataclasses.replace(
            stub, previous=previous, made_folder=folders.is_only_begun(folder)
        )
        self.ranks.set_pending(tag, True)
        folders.create(folder, stub)
        return stub

    def _is_needed_elsewhere(self, name: str, folder: Path, previous: Stub | None) -> bool:
        """Whether the folder was copied or renamed, or else the folder of its whole run."""
        others = list(folders.subfolders(folder.parent))
        if previous is None or previous.path != str(folder):
            others += (each / folder.name for each in folders.subfolders(folder.parent.parent))
        return folders.is_needed_by((each for each in others if each != folder), self.store, name)

    def _written(self, folder: Path, before: folders.Listing) -> folders.Listing:
        now = folders.listing(folder, self.store)
        return {path: version for path, version in now.items() if before.get(path) != version}

    def _collect_parts(
        self, save: Save, interceptor: Interceptor, before: folders.Listing
    ) -> _Parts:
        folder = save.folder
        of_others = self.ranks.gather(folder.name, save.seconds_for_ranks)
        save.had_all_ranks = of_others is not None
        unchanged = {path: before[path] for path in before.keys() - set(of_others or ())}
        parts = _Parts(
            dict(interceptor.distributed), {}, dict(save.extra_files), folder.stat().st_mode
        )
        for path, version in self._written(folder, unchanged).items():
            member = stubs.read_if_sound(folder / path)
            if member is None and of_others is None and folders.is_of_another_rank(path):
                continue  # It may be half written. A load takes it from the folder.
            if member is None:
                parts.on_disk[path] = version
            elif member.path == str(folder / path) and member.name in interceptor.saves:
                parts.members[path] = member.name
                (folder / path).unlink()
            elif member.name in interceptor.saves:
                # It was renamed, so its snapshot's name is wrong.
                is_safetensors = member.path.endswith(".safetensors")
                draft = folder / f"{HIDDEN}renamed{'.safetensors' if is_safetensors else '.pt'}"
                self.store.export(member.name, draft, overwrite=True)
                draft.replace(folder / path)
                parts.on_disk[path] = folders.listing(folder, self.store)[path]
        if (
            sum(size for size, *_ in parts.on_disk.values()) <= _MOST_IN_MEMORY
            and not save.as_files
        ):
            parts.in_memory |= {path: MemoryFile(folder / path) for path in parts.on_disk}
        return parts

    def _publish(
        self,
        save: Save,
        stub: Stub,
        interceptor: Interceptor,
        parts: _Parts,
        meta: Mapping[str, Any],
    ) -> None:
        try:
            try:
                self._commit(stub, interceptor, parts, meta)
            except Error as error:
                self._is_store_failing = True
                if parts.members or save.extra_files:
                    self.failure = error
                    warn(f"{stub.path!r} was not saved, so the next is written as files: {error}")
                    self._take_back(stub, interceptor)
                    return
                warn(f"{stub.path!r} stays on disk, since the store failed: {error}")
                (save.folder / folders.STUB).unlink(missing_ok=True)
            else:
                self._is_store_failing = False
            self.failure = None
            save.afterwards()
        except (Error, OSError) as error:
            warn(f"the checkpoints beside {stub.path!r} were not tidied: {error}")
        finally:
            self.ranks.set_pending(stub.tag, False)

    def _commit(
        self, stub: Stub, interceptor: Interceptor, parts: _Parts, meta: Mapping[str, Any]
    ) -> None:
        folder = Path(stub.path)
        while interceptor.staged:
            interceptor.staged.pop(0).commit(self.ranks)
        failures = [saving.exception() for saving in interceptor.saves.values()]
        for failure in filter(None, failures):
            raise failure
        for unused in interceptor.saves.keys() - parts.members.values():
            self.store.remove(unused)
        files = {path: str(folder / path) for path in parts.on_disk}
        files |= {path: copy.path for path, copy in parts.in_memory.items()}
        contents = (
            parts.access,
            files,
            parts.members,
            list(interceptor.distributed),
            meta_json(meta),
        )
        address = _core.assemble_folder(self.store._core, stub.name, stub.path, *contents)
        if stub.previous and stub.previous.name == stub.name:
            self._collector.removed += 1
        if folders.stub_of(folder) != stub:
            return  # The user has moved it, and there its tag finds the checkpoint.
        for path in self._large_and_unchanged(folder, parts.on_disk):
            (folder / path).unlink()
        folders.complete(folder, stub.committed(address))
        stubs.sync_folder(folder.parent)

    def _large_and_unchanged(self, folder: Path, files: folders.Listing) -> list[str]:
        large = [
            path
            for path, (size, *_) in files.items()
            if size >= folders.LARGE_FILE and path.endswith(_TENSOR_SUFFIXES)
        ]
        now = folders.listing(folder, self.store) if large else {}
        return [path for path in large if now.get(path) == files[path]]

    def _take_back(self, stub: Stub, interceptor: Interceptor) -> None:
        interceptor.staged.clear()
        for saving in interceptor.saves.values():
            saving.exception()
        folder = Path(stub.path)
        with contextlib.suppress(Error, OSError):  # The next start does it then.
            folders.remove_strays(self.store, stub.name)
            if folders.stub_of(folder) == stub:
                folders.settle(folder, stub, self.store)
