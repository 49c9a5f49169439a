"""A replacement for torch.utils._content_store, where PyTorch's repro dumps keep their tensors."""

import os
import uuid
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ._arguments import text
from ._digest import digest
from ._store import Store
from .errors import NotFoundError

__all__ = ["ContentStoreReader", "ContentStoreWriter", "hash_storage", "install"]

_FOLDER = "tensorcas"
Device = torch.device | str | None


def hash_storage(storage: torch.UntypedStorage, *, stable_hash: bool = False) -> str:
    """Return a hash of the storage's bytes, computed on their device. It is always stable."""
    return digest(storage)


class ContentStoreWriter:
    """Writes to a store in the folder `loc`, beside any files that PyTorch's own writer left."""

    def __init__(self, loc: str | os.PathLike[str], stable_hash: bool = False) -> None:
        self.loc, self.stable_hash = loc, stable_hash
        self.seen_storage_hashes: set[str] = set()
        self._store = Store(Path(loc, _FOLDER))
        self._memories: dict[StorageWeakRef, str] = {}

    def write_storage(self, storage: torch.UntypedStorage) -> str:
        h = hash_storage(storage)
        if h not in self.seen_storage_hashes:
            self._store.save(f"storages/{h}", storage, parent=None, verify=True)
            self.seen_storage_hashes.add(h)
        return h

    def compute_tensor_metadata(self, t: torch.Tensor, h: str | None = None) -> tuple[Any, ...]:
        h = h or hash_storage(t.untyped_storage())
        return (
            t.dtype,
            h,
            t.storage_offset(),
            t.shape,
            t.stride(),
            torch._utils.get_tensor_metadata(t),
        )

    def write_tensor(self, name: str, t: torch.Tensor) -> None:
        storage = t.untyped_storage()
        metadata = self.compute_tensor_metadata(t, self.write_storage(storage))
        memory = self._memories.setdefault(StorageWeakRef(storage), uuid.uuid4().hex)
        self._store.save(f"tensors/{text('name', name)}", (metadata, memory, t.device), parent=None)


class ContentStoreReader:
    """Reads what this writer or PyTorch's own has written.

    With `cache`, tensors that shared memory when they were written do so again.
    """

    def __init__(self, loc: str | os.PathLike[str], *, cache: bool = True) -> None:
        self.loc = loc
        self._shared: dict[object, StorageWeakRef] | None = {} if cache else None

    def read_storage(self, h: str, *, device: Device = None) -> torch.UntypedStorage:
        """Return new memory each time, since equal storages may have been separate ones."""
        try:
            storage = self._read("storages", h, device)
        except FileNotFoundError:
            # A repro script would take that error as leave to go on with random data.
            raise NotFoundError(
                f"there is no storage {h!r} in {os.fspath(self.loc)!r}; "
                "copy that folder with the script"
            ) from None
        untyped: torch.UntypedStorage = getattr(storage, "_untyped_storage", storage)
        return untyped

    def read_tensor_metadata(self, name: str) -> tuple[Any, ...]:
        return self._describe(name)[0]

    def read_tensor(self, name: str, *, device: Device = None) -> torch.Tensor:
        (dtype, h, offset, size, stride, metadata), memory, saved_on = self._describe(name)
        place = saved_on if device is None else torch.device(device)
        shared = {} if self._shared is None or memory is None else self._shared
        known = shared.get((h, memory, place))
        storage = torch.UntypedStorage._new_with_weak_ptr(known.cdata) if known else None
        if storage is None:
            storage = self.read_storage(h, device=place)
            shared[h, memory, place] = StorageWeakRef(storage)
        tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(
            storage, offset, size, stride
        )
        torch._utils.set_tensor_metadata(tensor, metadata)
        return tensor

    def _describe(self, name: str) -> tuple[tuple[Any, ...], str | None, Device]:
        """The stock layout does not say which tensors shared memory, so none of its tensors do."""
        found = self._read("tensors", name, None)
        return found if len(found) == 3 else (found, None, None)

    def _read(self, kind: str, name: str, device: Device) -> Any:
        if Path(self.loc, _FOLDER).is_dir():
            store = Store(Path(self.loc, _FOLDER), readonly=True)
            if f"{kind}/{name}" in store:
                return store.load(f"{kind}/{name}", device)
        path = Path(self.loc, kind, name)
        if (
            "\0" in name
            or Path(name).is_absolute()
            or ".." in Path(name).parts
            or not path.is_file()
        ):
            raise FileNotFoundError(
                f"there is nothing named {name!r} among the {kind} in {os.fspath(self.loc)!r}"
            )
        return torch.load(path, device, weights_only=True)


def install() -> None:
    """Make PyTorch's repro dumps and minifier use this module, as the scripts they write do."""
    from torch._dynamo import debug_utils
    from torch._functorch import fx_minifier
    from torch._prims import debug_prims
    from torch.utils import _content_store

    if _content_store.hash_storage is hash_storage:
        return
    for module in (_content_store, debug_utils, fx_minifier, debug_prims):
        for ours in (hash_storage, ContentStoreWriter, ContentStoreReader):
            if hasattr(module, ours.__name__):
                setattr(module, ours.__name__, ours)

    lines = debug_utils.InputWriter.lines
    prologue = ["import tensorcas", "tensorcas.content_store.install()", ""]
    debug_utils.InputWriter.lines = lambda self: [*prologue, *lines(self)]  # type: ignore[method-assign]
