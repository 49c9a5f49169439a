"""Reads a snapshot's tensors one at a time, with the habits of safetensors' safe_open."""

import contextlib
import json
import operator
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from . import _core, _memory
from ._keys import Key, KeyPath, key_path
from ._load import Loader
from ._placement import Placement
from .errors import ConflictError, InvalidArgumentError

_CPU = torch.device("cpu")
_inherited: list[_core.Snapshot] = []
"""What a forked child got from its parent. Closing those would remove the parent's files."""


class OpenSnapshot:
    """A snapshot from which you can read single tensors. `Store.open` returns it.

    It keeps showing the same content even if its name is saved again. Threads may share it, and so
    may forked processes such as a DataLoader's workers. Close it when you are done, because `gc`
    cannot free all space while it is open.
    """

    def __init__(
        self, store: _core.Store, name: str, root: KeyPath, device: str | torch.device
    ) -> None:
        self._store = store
        self._device = Placement(device, "device").device_for("cpu")
        self._process, self._lock = os.getpid(), threading.Lock()
        self._is_closed = False
        self._stored: dict[int, _core.StoredTensor] = {}
        self._snapshot = _core.Snapshot(store, name)
        try:
            self._record = self._snapshot.record()
            self._index = self._snapshot.tensor_index(root)
        except BaseException:
            self._snapshot.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorcas.OpenSnapshot of {self._record.name!r}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def close(self) -> None:
        """Close the snapshot, as the end of a `with` statement does."""
        self._is_closed = True
        if self._process == os.getpid():
            with self._lock:
                self._snapshot.close()
        else:
            _inherited.append(self._snapshot)

    @property
    def read_bytes(self) -> int:
        """The uncompressed size of what this process has read from the tensors so far."""
        return self._snapshot.read_bytes()

    def keys(self) -> list[str]:
        """Return the keys of the dense tensors in the order of saving, with "/" between parts."""
        return self._index.keys()

    def metadata(self) -> dict[str, Any]:
        """Return the snapshot's `meta`."""
        meta: dict[str, Any] = json.loads(self._record.meta)
        return meta

    def get_tensor(self, key: Key) -> torch.Tensor:
        """Read one tensor into new memory. Join nested keys by "/" or "."."""
        with self._reading():
            entry = self._index.entry_of(key_path(key))
            return self._loader().tensors([entry])[entry]

    def get_tensors(self) -> dict[str, torch.Tensor]:
        """Read all tensors at once, which is faster than one by one. Tied weights stay tied."""
        with self._reading():
            entries = self._index.entries()
            read = self._loader().tensors(sorted(set(entries)))
        return {key: read[entry] for key, entry in zip(self.keys(), entries, strict=True)}

    def get_slice(self, key: Key) -> "TensorSlice":
        """Return an object that reads a part of the tensor when it is indexed."""
        with self._reading():
            entry = self._index.entry_of(key_path(key))
            if entry not in self._stored:
                (self._stored[entry],) = self._snapshot.tensors([entry])
        return TensorSlice(self, entry)

    def _loader(self) -> Loader:
        return Loader(self._snapshot, self._device, weights_only=True)

    def _slices(self) -> dict[str, "TensorSlice"]:
        """Return what get_slice would for each key, for the price of one read."""
        entries = self._index.entries()
        with self._reading():
            self._stored.update(zip(entries, self._snapshot.tensors(entries), strict=True))
        return {key: TensorSlice(self, at) for key, at in zip(self.keys(), entries, strict=True)}

    def _prepare(self, entries: list[int]) -> tuple[dict[int, torch.Tensor], Callable[[], None]]:
        """Return new tensors on the CPU, and a function that fills them.

        That is one call into the core, so another thread can make it without waiting for the GIL
        again and again. The entries must be those of slices.
        """
        stored = [self._stored[entry] for entry in entries]
        storages = [torch.UntypedStorage(each.layout.extent(), device="cpu") for each in stored]
        tensors = {}
        for entry, each, storage in zip(entries, stored, storages, strict=True):
            tensors[entry] = _memory.view_or_bytes(storage, each.layout.without_offset())

        def fill() -> None:
            buffers = list(map(_memory.buffer_of, storages))
            with self._reading():
                self._snapshot.read_extents(stored, buffers)

        return tensors, fill

    def _read(self, part: "TensorSlice", spans: list[_core.Span], shape: list[int]) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=part.dtype, device=_CPU)
        into = _core.Buffer(tensor.data_ptr(), tensor.nbytes)
        with self._reading():
            self._snapshot.read_slice(self._stored[part._entry], spans, into)
        if part._layout.conjugated:
            tensor.conj_physical_()
        if part._layout.negated:
            tensor.neg_()
        return tensor if self._device == _CPU else tensor.to(self._device)

    def _reading(self) -> contextlib.AbstractContextManager[object]:
        """Return the lock to hold while `_snapshot` is used."""
        if self._is_closed:
            raise InvalidArgumentError(f"{self._record.name!r} was closed; open it again")
        if self._process != os.getpid():
            self._open_in_child()
        return self._lock

    def _open_in_child(self) -> None:
        _inherited.append(self._snapshot)
        snapshot = _core.Snapshot(self._store, self._record.name)
        if snapshot.record().address != self._record.address:
            snapshot.close()
            raise ConflictError(
                f"{self._record.name!r} was replaced after the parent process had opened it; "
                "open it again"
            )
        self._snapshot, self._lock, self._process = snapshot, threading.Lock(), os.getpid()


class TensorSlice:
    """A tensor that is not read yet. Index it with integers, slices, `...` or `None` to read it."""

    def __init__(self, source: OpenSnapshot, entry: int) -> None:
        self._source, self._entry = source, entry
        self._layout = source._stored[entry].layout
        self.shape = torch.Size(self._layout.shape)

    @property
    def dtype(self) -> torch.dtype:
        return _memory.dtype_of(self._layout)

    def get_shape(self) -> list[int]:
        """Return the shape of the whole tensor."""
        return list(self.shape)

    def get_dtype(self) -> str:
        """Return the dtype as safetensors names it, such as "BF16", or else as PyTorch does."""
        return _core.safetensors_name_of(self._layout) or self._layout.dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        ranges, shape = _ranges_for(index if isinstance(index, tuple) else (index,), self.shape)
        spans = [_core.Span(each.start, len(each), min(each.step, 2**62)) for each in ranges]
        return self._source._read(self, spans, shape)


def _ranges_for(index: tuple[Any, ...], sizes: torch.Size) -> tuple[list[range], list[int]]:
    """Return what to read of each dimension, and the shape of the result."""
    spare = len(sizes) - sum(part is not None and part is not ... for part in index)
    ellipses = [at for at, part in enumerate(index) if part is ...]
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"there are too many indices for a tensor of shape {list(sizes)}")
    at = ellipses[0] if ellipses else len(index)
    ranges: list[range] = []
    shape = []
    for part in (*index[:at], *[slice(None)] * spare, *index[at + 1 :]):
        if part is None:
            shape.append(1)
        elif isinstance(part, slice):
            ranges.append(range(sizes[len(ranges)])[part])
            if ranges[-1].step < 0:
                raise InvalidArgumentError("a slice's step must be positive; flip the result")
            shape.append(len(ranges[-1]))
        else:
            ranges.append(_one_index(part, sizes[len(ranges)]))
    return ranges, shape


def _one_index(part: Any, size: int) -> range:
    is_mask = isinstance(part, bool) or getattr(part, "dtype", None) is torch.bool
    if is_mask or getattr(part, "ndim", 0) != 0 or not hasattr(part, "__index__"):
        raise TypeError(
            f"a slice takes integers, slices, ... and None, not {type(part).__name__}; "
            "read a range of rows, and index that"
        )
    position = operator.index(part)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of bounds for a dimension of size {size}")
    return range(position % size, position % size + 1)
