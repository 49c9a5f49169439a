"""Splits an object into its tensors and a pickle of everything around them.

docs/format.md lists the persistent ids that stand for the tensors in the pickle.
"""

import functools
import io
import pickle
import types
import warnings
from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from . import _allowed, _core, _gaps, _gpus, _memory
from ._bulk import collector_paused
from ._core import Buffer, Layout, TensorsToSave
from ._keys import KeyPath, entry_step
from .errors import InvalidArgumentError, UnsafeWarning

_PROTOCOL = 4
_SMALLEST_ARRAY_ENTRY = 4096
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_CONTAINERS = frozenset({dict, list, tuple, OrderedDict})
_PLAIN_REBUILDERS = (torch._utils._rebuild_tensor_v2, torch._utils._rebuild_tensor_v3)


@dataclass
class Encoded:
    structure: bytes
    tensors: TensorsToSave
    owners: list[object]
    """Keeps alive the copies that some of `tensors` point at."""
    on_gpus: list[torch.UntypedStorage]
    has_objects: bool
    """False if it has only tensors, containers and atoms, which every load allows."""


@dataclass(frozen=True, slots=True)
class Stored:
    """Stands for a tensor that has its entry already."""

    entry: int


def encode_checked(name: str, obj: object, first_entry: int = 0) -> Encoded:
    """Encode the object, and warn now if a load will refuse it."""
    with collector_paused():
        encoded = encode(obj, first_entry)
    if encoded.has_objects and (refusal := _allowed.refusal(_core.globals_in(encoded.structure))):
        warnings.warn(f"{name!r} {refusal}", UnsafeWarning, stacklevel=3)
    return encoded


def encode(root: object, first_entry: int = 0) -> Encoded:
    """`first_entry` is that of the first of `tensors`. Those before it are Stored."""
    stream = io.BytesIO()
    ids = _PersistentIds(first_entry)
    pickler = _Pickler(stream, _PROTOCOL)
    pickler.persistent_id = functools.partial(ids.sources.persistent_id, ids.of)  # type: ignore[method-assign]
    try:
        pickler.dump(root)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidArgumentError(
            f"the object cannot be pickled: {error}; remove that value, or save its state_dict()"
        ) from error
    _gpus.await_copies(ids.on_host)
    ids.clear_hidden_gaps()
    if ids.storages:
        _add_keys(root, ids.sources)
    return Encoded(stream.getvalue(), ids.sources, ids.owners, ids.on_gpus, ids.has_objects)


class _Pickler(pickle.Pickler):
    """Only a subclass lets its persistent_id be set in every version of Python."""


class _PersistentIds:
    """Adds to `sources` what they do not add by themselves, which is all but plain CPU tensors."""

    def __init__(self, first_entry: int) -> None:
        self._first_entry = first_entry
        self.sources = TensorsToSave(first_entry)
        self.storages: list[torch.UntypedStorage | None] = self.sources.storages
        self.on_host: list[torch.Tensor | torch.UntypedStorage] = self.sources.on_host
        self.owners: list[object] = []
        self.on_gpus: list[torch.UntypedStorage] = []
        self.has_objects = False
        self._seen_views: set[int] = set()
        self._host_copies: dict[int, torch.UntypedStorage] = {}
        self._hidden: dict[int, tuple[torch.UntypedStorage, list[list[Layout]]]] = {}

    def clear_hidden_gaps(self) -> None:
        users_of: dict[int, list[int]] = {key: [] for key in self._hidden}
        for position, each in enumerate(self.storages if self._hidden else ()):
            if each is not None and each._cdata in users_of:
                users_of[each._cdata].append(position)
        for key, (storage, views) in self._hidden.items():
            users = users_of[key]
            if len(users) != len(views):
                continue  # The whole storage is saved in its own right.
            reachable = self._host_copies.get(key, storage)
            clean = _gaps.without_gaps(reachable, [layout for view in views for layout in view])
            self.owners.append(clean)
            if clean.device.type != "cpu":
                self.on_gpus.append(clean)
            for position in users:
                self.sources.set_storage(position, _memory.buffer_of(clean))

    def of(self, value: Any) -> object:
        """Return the persistent id of a value that is new to `sources`, or None to pickle it."""
        cls, index = type(value), self._first_entry + len(self.storages)
        if isinstance(value, torch.Tensor):
            return self._tensor_id(value, index)
        if isinstance(value, torch.UntypedStorage | torch.TypedStorage):
            return self._storage_id(value, index)
        if cls is np.ndarray:
            return self._array_id(value, index)
        if cls is torch.memory_format:
            # Left alone, pickle finds it through whichever module happens to import torch.
            return "global", "torch", str(value).removeprefix("torch.")
        if cls is Stored:
            return value.entry
        # Each class or function that the pickle names comes this way too.
        self.has_objects |= cls not in _CONTAINERS and value is not OrderedDict
        return None

    def _tensor_id(self, tensor: torch.Tensor, index: int) -> object:
        """Return None to let the tensor's own __reduce_ex__ break it into simpler ones."""
        if torch.nn.parameter.is_lazy(tensor):
            return None
        with torch._C.DisableTorchFunctionSubclass():
            if not _memory.is_dense(tensor):
                self._note_hidden_view(tensor)
                return None
            requires_grad = tensor.requires_grad
            layout = _memory.layout_of(tensor)
            storage = tensor.untyped_storage()

        found: object
        if type(tensor) is torch.Tensor and not tensor.__dict__ and not requires_grad:
            found = index
        else:
            match tensor.__reduce_ex__(_PROTOCOL):
                case (torch._utils._rebuild_parameter, _):
                    found = ("parameter", index, requires_grad, None)
                case (torch._utils._rebuild_parameter_with_state, (*_, state)):
                    found = ("parameter", index, requires_grad, state)
                case (rebuild, _) if rebuild in _PLAIN_REBUILDERS:
                    found = ("tensor", index, requires_grad, torch.Tensor, None)
                case (torch._tensor._rebuild_from_type_v2, (rebuild, cls, _, state)) if (
                    rebuild in _PLAIN_REBUILDERS
                ):
                    found = ("tensor", index, requires_grad, cls, state)
                case _:
                    return None
        self._add(tensor, layout, storage)
        return found

    def _note_hidden_view(self, tensor: torch.Tensor) -> None:
        if (
            id(tensor) not in self._seen_views
            and (layouts := _gaps.hidden_layouts(tensor)) is not None
        ):
            self.owners.append(tensor)
            self._seen_views.add(id(tensor))  # Pickle asks again for each key, but reduces it once.
            storage = tensor.untyped_storage()
            self._hidden.setdefault(storage._cdata, (storage, []))[1].append(layouts)

    def _storage_id(self, value: torch.UntypedStorage | torch.TypedStorage, index: int) -> object:
        if isinstance(value, torch.TypedStorage):
            storage, dtype = value._untyped_storage, value.dtype
        else:
            storage, dtype = value, None
        if storage.device.type == "meta":
            raise InvalidArgumentError("a meta storage has no bytes to save; save a meta tensor")
        self._add(value, _memory.flat_layout(storage.nbytes(), dtype or torch.uint8), storage)
        return "storage", index, dtype

    def _array_id(self, array: np.ndarray[Any, Any], index: int) -> object:
        base = array.base
        while isinstance(base, np.ndarray):
            base = base.base
        if isinstance(base, torch.Tensor):
            _gpus.await_copies([base])  # Now, because its values may be read at once.
        if array.nbytes < _SMALLEST_ARRAY_ENTRY or array.dtype.hasobject:
            return None
        dense = array if array.flags.forc else np.ascontiguousarray(array)
        self.owners.append(dense)
        dtype, size = array.dtype, array.itemsize
        name = dtype.name if dtype.kind in "biufc" and dtype.isnative else f"void{8 * size}"
        strides = [max(stride // size, 0) for stride in dense.strides]
        layout = Layout(name, size, array.shape, strides)
        self.sources.add(array, layout, Buffer(dense.ctypes.data, dense.nbytes), "cpu")
        self.storages.append(None)
        return "array", index, dtype

    def _add(self, value: object, layout: Layout, storage: torch.UntypedStorage) -> None:
        self.storages.append(storage)
        device = storage.device
        if device.type == "cpu":
            self.on_host.append(value if isinstance(value, torch.Tensor) else storage)
        elif _memory.is_reachable(device):
            self.on_gpus.append(storage)
        else:
            if storage._cdata not in self._host_copies:
                self._host_copies[storage._cdata] = storage.cpu()
            storage = self._host_copies[storage._cdata]
            self.owners.append(storage)
        self.sources.add(value, layout, _memory.buffer_of(storage), str(device))


def _add_keys(root: object, tensors: TensorsToSave) -> None:
    """Give each tensor a key for each path by which containers and attributes lead to it."""
    visited = {}
    pending: list[tuple[KeyPath, object]] = [((), root)]
    while pending:
        path, value = pending.pop()
        # The attributes of a tensor may be tensors too.
        if tensors.add_key(value, path) and not (isinstance(value, torch.Tensor) and vars(value)):
            continue
        if id(value) not in visited:
            visited[id(value)] = value
            children = [
                ((*path, entry_step(key)), child)
                for key, child in _children(value)
                if type(child) not in _ATOMS
            ]
            pending.extend(reversed(children))


def _children(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        return dict.items(value)
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return ()
    attributes = getattr(value, "__dict__", None)
    return attributes.items() if isinstance(attributes, dict) else ()
