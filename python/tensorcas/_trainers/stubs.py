"""A stub is a small file that stands for one save, and can never come to mean another.

It is written before its save has committed, when only a unique tag identifies that save, and again
afterwards with the address. docs/format.md describes its two forms.
"""

import contextlib
import dataclasses
import io
import json
import os
import pickle
import socket
import time
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import _tensorcas_autoload

from .. import _core
from .._placement import MapLocation
from .._store import Store
from ..errors import ConflictError, Error, FormatError, NotFoundError
from .callers import frames

LARGEST = 1 << 15
"""No larger file is a stub."""
TAG_KEY = "save_id"
"""The key of `meta` that has the tag, if the name does not."""
HIDDEN = ".tensorcas-"
"""Starts the names of the files and folders that are still being written or deleted."""
SECONDS_UNTIL_ABANDONED = 6 * 3600
"""A hidden file or folder of this age is taken to have been left by a kill."""

_START = b'{"tensorcas-stub": '
_OLD_START = b'{"tensorcas": '
_ARCHIVE = "tensorcas-stub/"

_known_stores: weakref.WeakSet[Store] = weakref.WeakSet()


@dataclasses.dataclass(frozen=True)
class Stub:
    name: str
    path: str = ""
    """The file or folder that it was saved as."""
    store: str = ""
    tag: str = ""
    """The time of the save, in nanoseconds. The stubs of release 0.1 have only a name."""
    address: str | None = None
    writer: str = ""
    """The process that is saving it."""
    previous: "Stub | None" = None
    """What the path holds for as long as this save has not committed."""
    made_folder: bool = False
    """Whether the folder holds nothing but this save."""

    @classmethod
    def new(cls, store: Store, name: str, path: Path, tag: str | None = None) -> Self:
        return cls(name, str(path), store.path, tag or new_tag(), writer=_identity_of(os.getpid()))

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        known = {each.name: fields[each.name] for each in dataclasses.fields(cls)}
        known["previous"] = known["previous"] and cls.parse(known["previous"])
        return cls(**known)

    def committed(self, address: str) -> Self:
        return dataclasses.replace(self, address=address, writer="", previous=None)

    def json(self) -> str:
        return json.dumps({"tensorcas-stub": 1, **vars(self)}, default=vars)

    def is_being_saved(self) -> bool:
        """Only a process on this host can be seen to be alive."""
        pid = self.writer.rpartition(":")[2]
        return pid.isdigit() and _identity_of(int(pid)) == self.writer

    def is_from_this_host(self) -> bool:
        return self.writer.startswith(f"{socket.gethostname()}:")

    def found_in(self, store: Store) -> Self | None:
        """Return it with its address, if the store has this very save under its name."""
        record = _core.find_record(store._core, self.name)
        if record is None:
            return None
        address = record.address.hex()
        if self.address is not None:
            return self if self.address == address else None
        is_unique = not self.tag or self.name.endswith(f"@{self.tag}")
        is_this = is_unique or json.loads(record.meta).get(TAG_KEY) == self.tag
        return self.committed(address) if is_this else None

    def settled_in(self, store: Store) -> "Stub | None":
        """Return what its own path holds: this save, or else the one that it was to replace."""
        return self.found_in(store) or (self.previous and self.previous.found_in(store))


def new_tag() -> str:
    return str(time.time_ns())


def _identity_of(pid: int) -> str:
    """With the time of its start, since a restarted container uses the same numbers again."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ""
    return "" if state == "Z" else f"{socket.gethostname()}:{fields[18]}:{pid}"


def read(file: Path) -> Stub | None:
    """Return None unless the file is a stub."""
    try:
        if not file.is_file() or file.stat().st_size > LARGEST:
            return None
        data = file.read_bytes()
    except (FileNotFoundError, PermissionError):
        return None
    is_archive = data.startswith(b"PK") and data[30:].startswith(_ARCHIVE.encode())
    if not is_archive and not data.startswith((_START, _OLD_START)):
        return None
    try:
        if data.startswith(_OLD_START):
            name = str(json.loads(data)["tensorcas"])
            return Stub(name, name) if name.startswith("/") else None
        text = data[data.index(_START) :].decode("latin-1")
        return Stub.parse(json.JSONDecoder().raw_decode(text)[0])
    except (ValueError, KeyError, TypeError):
        raise FormatError(
            f"the stub {str(file)!r} is damaged; find its checkpoint with `tensorcas ls`, and "
            "write that out with `tensorcas export`"
        ) from None


def read_if_sound(file: Path) -> Stub | None:
    with contextlib.suppress(FormatError, OSError):
        return read(file)
    return None


def write(file: Path, stub: Stub, *, durably: bool = True, draft_in: Path | None = None) -> None:
    """Atomically. Unless its name ends in .json, the file is one that torch.load can follow."""
    data = f"{stub.json()}\n".encode() if file.suffix == ".json" else _archive_of(stub)
    draft = (draft_in or file.parent) / f"{HIDDEN}{stub.tag}.part"
    try:
        with draft.open("wb") as output:
            output.write(data)
            output.flush()
            if durably:
                os.fsync(output.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    if durably:
        sync_folder(file.parent)


def sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Call:
    def __init__(self, stub: Stub) -> None:
        self._stub = stub

    def __reduce__(self) -> tuple[object, ...]:
        return _tensorcas_autoload.load_stub, (self._stub.json(),)


def _archive_of(stub: Stub) -> bytes:
    entries = {"data.pkl": pickle.dumps(_Call(stub), 2), "byteorder": b"little", "version": b"3\n"}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in entries.items():
            archive.writestr(_ARCHIVE + name, content)
    return data.getvalue()


def know(store: Store) -> None:
    """Let stubs find their checkpoints in this store, wherever it was when they were written."""
    _known_stores.add(store)
    _tensorcas_autoload.allow_stubs()


def _stores_for(stub: Stub, path: Path | None, first: Store | None) -> Iterator[Store]:
    """A file must not make us contact a server, so a URL is never opened on its word."""
    yield from [first] if first else []
    if not stub.tag:
        return  # With a name alone, another store's snapshot could pass for it.
    yield from sorted(_known_stores, key=lambda store: store.path != stub.store)
    if not stub.store.startswith("/") or _core.is_url(os.fsencode(stub.store)):
        return
    places = [stub.store]
    if path is not None:  # The store may have moved along with it.
        way = os.path.relpath(stub.store, Path(stub.path).parent)
        places.insert(0, os.path.normpath(path.resolve().parent / way))
    for place in dict.fromkeys(places):
        with contextlib.suppress(Error):
            yield Store(place, readonly=True)


def _renamed_in(store: Store, stub: Stub) -> Stub | None:
    if stub.address is None:
        return None
    last_part = stub.name.rpartition("/")[2]
    names = (name for name in store.names() if name.endswith(last_part))
    candidates = (dataclasses.replace(stub, name=name) for name in names)
    return next((each for each in candidates if each.found_in(store)), None)


def resolve(stub: Stub, path: Path | None, first: Store | None = None) -> tuple[Store, Stub]:
    """Return where the checkpoint of the stub at this path is now, or say why it is nowhere."""
    # A copy under another name was made of this save, and never held the one before.
    is_in_place = path is not None and path.name == Path(stub.path).name
    previous = stub.previous if is_in_place else None
    searched = []
    for store in _stores_for(stub, path, first):
        searched.append(store.path)
        if stub.address is None and stub.name not in store:
            with contextlib.suppress(Error), store._open(stub.name):
                pass  # That has waited for it, if this process is saving it.
        # The one before is removed once this one has committed, which may be just now.
        for candidate in filter(None, (stub, previous, stub)):
            if found := candidate.found_in(store):
                return store, found
        if found := _renamed_in(store, stub):
            return store, found

    what = f"{str(path or stub.path)!r} is a stub for {stub.name!r}"
    if stub.store and stub.store not in searched:
        raise NotFoundError(
            f"{what} in the store {stub.store!r}, which is not there or is at a URL; first pass "
            "that store, where it is now, to CheckpointIO or use_store"
        )
    if stub.tag and stub.address is None:
        raise NotFoundError(f"{what}, whose save has not finished; use an earlier checkpoint")
    raise NotFoundError(
        f"{what}, which has since been removed from {searched[0]!r} or replaced there. A copy of a "
        "stub holds no weights, so keep a checkpoint with `tensorcas export`; `tensorcas ls` shows "
        "those that are left"
    )


def load(store: Store, stub: Stub, map_location: MapLocation, weights_only: bool) -> Any:
    """For a stub that resolve() has returned."""
    loaded = store.load(stub.name, map_location, weights_only=weights_only)
    require_unchanged(store, stub)
    return loaded


def require_unchanged(store: Store, stub: Stub) -> None:
    record = _core.find_record(store._core, stub.name)
    if record is not None and record.address.hex() != stub.address:
        raise ConflictError(f"{stub.name!r} was replaced while it was being loaded; load it again")


def load_for_unpickler(text: str) -> Any:
    """A pickle cannot pass on the file's path or the options, so they come from the caller."""
    map_location: MapLocation = "cpu"
    file, weights_only = None, True
    for frame in frames():
        function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if function == ("torch.serialization", "load"):
            arguments = frame.f_locals
            file, map_location = arguments.get("f"), arguments.get("map_location")
            weights_only = arguments.get("weights_only") is not False
            break
        if function == ("lightning.fabric.utilities.load", "_lazy_load"):  # It trusts any file.
            file, weights_only = frame.f_locals.get("filename"), False
            break
    if not isinstance(file, str | os.PathLike):
        file = getattr(file, "name", None)
    path = Path(file) if isinstance(file, str | os.PathLike) else None
    return load(*resolve(Stub.parse(json.loads(text)), path), map_location, weights_only)
