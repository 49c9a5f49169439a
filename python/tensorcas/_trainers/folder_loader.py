"""Lets a library load a checkpoint of which only a stub is on disk.

The library gets a temporary folder with the small files, and a stub in the place of each large one.
torch.load follows those by itself, and the readers of safetensors and of shards are replaced. Each
rank has its own folder and reads from the store, so the ranks need not wait for each other.
"""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .. import _core
from .._store import Store
from ..errors import Error, NotFoundError
from . import folders, stubs
from .patches import dcp_module, replaced, safetensors_replaced
from .ranks import Ranks
from .stubs import Stub

_Result = TypeVar("_Result")


class Unpacked(contextlib.AbstractContextManager["Unpacked"]):
    """A checkpoint that is ready to be loaded, until this is closed.

    Attributes:
        path: The folder to give to the library. For an ordinary checkpoint it is that one.
    """

    def __init__(self, folder: Path, store: Store, ranks: Ranks) -> None:
        self.path = folder
        self._store = store
        self._members: dict[Path, str] = {}
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        if (stub := stubs.read(folder / folders.STUB)) is None:
            return
        ranks.wait_for(stub.tag)
        self._store, found = stubs.resolve(stub, folder.resolve(), store)
        members = _core.saved_members(self._store._core, found.name)
        if stub.address and any(_is_real(folder / path) for path in members):
            return  # It was exported or saved here since, without us.
        self._temporary = tempfile.TemporaryDirectory(prefix="tensorcas-")
        self.path = Path(self._temporary.name, folder.name).resolve()
        try:
            self._fill(folder, found, members)
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._members = {}
        if self._temporary is not None:
            self._temporary.cleanup()

    def load_with(self, load: Callable[[], _Result]) -> _Result:
        """Call a function of the library that reads from `path`."""
        if not self._members:
            return load()
        weights = [file for file in self._members if file.suffix == ".safetensors"]
        with contextlib.ExitStack() as patches:
            wrap = lambda stock: functools.partial(self._load_file, stock)  # noqa: E731
            patches.enter_context(safetensors_replaced("load_file", wrap))
            if any(path.is_dir() for path in self._members):
                dcp = dcp_module()
                reader = functools.partial(self._reader, dcp.FileSystemReader)
                patches.enter_context(replaced(dcp, "FileSystemReader", reader))
            try:
                return load()
            except Exception as error:
                if not weights or isinstance(error, Error):
                    raise
            for file in weights:  # It may have opened them in another way.
                self._store.export(self._members.pop(file), file, overwrite=True)
            return load()

    def _fill(self, folder: Path, stub: Stub, members: dict[str, str]) -> None:
        _core.export_own_files(self._store._core, stub.name, str(self.path))
        for path, name in members.items():
            file = self.path / path
            self._members[file] = name
            if not file.is_dir():
                record = _core.find_record(self._store._core, name)
                if record is None:
                    raise NotFoundError(f"{name!r} was removed just now; use another checkpoint")
                member = Stub.new(self._store, name, file).committed(record.address.hex())
                stubs.write(file, member, durably=False)
        stubs.require_unchanged(self._store, stub)
        for path in folders.listing(folder, self._store):  # What was put there after the save.
            file = self.path / path
            if not file.exists() and stubs.read_if_sound(folder / path) is None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.symlink_to(folder.resolve() / path)

    def _load_file(
        self, stock: Callable[..., Any], filename: Any, device: Any = "cpu", **kwargs: Any
    ) -> Any:
        file = Path(filename)
        if file not in self._members or (stub := stubs.read(file)) is None:
            return stock(filename, device, **kwargs)
        place = f"cuda:{device}" if isinstance(device, int) else device
        return stubs.load(*stubs.resolve(stub, file, self._store), place, weights_only=True)

    def _reader(self, stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        from ..dcp import Reader

        name = self._members.get(Path(path))
        return stock(path, *args, **kwargs) if name is None else Reader(self._store, name)


def _is_real(path: Path) -> bool:
    if path.is_dir():
        return (path / ".metadata").exists()
    return path.exists() and stubs.read_if_sound(path) is None
