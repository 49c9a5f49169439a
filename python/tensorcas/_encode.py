"""Splits an object into its tensors and a pickle of everything around them.

docs/format.md lists the persistent ids that stand for the tensors in the pickle.
"""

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
    """Keeps alive the memory that `tensors` point at."""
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
    pickler = _Pickler(stream, first_entry)
    try:
        pickler.dump(root)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidArgumentError(
            f"the object cannot be pickled: {error}; remove that value, or save its state_dict()"
        ) from error
    _gpus.await_copies(pickler.on_host)
    pickler.clear_hidden_gaps()
    if pickler.storages:
        _add_keys(root, pickler.sources)
    owners: list[object] = [pickler.owners, pickler.storages]
    return Encoded(stream.getvalue(), pickler.sources, owners, pickler.on_gpus, pickler.has_objects)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, first_entry: int) -> None:
        super().__init__(stream, _PROTOCOL)
        self._first_entry = first_entry
        self.sources = TensorsToSave()
        self.owners: list[object] = []
        self.on_host: list[torch.Tensor | torch.UntypedStorage] = []
        self.on_gpus: list[torch.UntypedStorage] = []
        self.has_objects = False
        self._ids: dict[int, object] = {}  # By position, for all but the plain tensors.
        self._seen_views: set[int] = set()
        self._host_copies: dict[int, torch.UntypedStorage] = {}
        self._hidden: dict[int, tuple[torch.UntypedStorage, list[list[Layout]]]] = {}
        self.storages: list[torch.UntypedStorage | None] = []  # That of each of `sources`.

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

    def persistent_id(self, value: Any) -> object:
        if (cls := type(value)) in _ATOMS:
            return None
        if (known := self.sources.position_of(value)) is not None:
            return self._ids.get(known, self._first_entry + known)

        position = len(self.storages)
        index = self._first_entry + position
        if cls is torch.Tensor and (storage := self.sources.add_if_plain(value)) is not None:
            self.storages.append(storage)
            self.on_host.append(value)
            return index
        if isinstance(value, torch.Tensor):
            found = self._tensor_id(value, index)
        elif isinstance(value, torch.UntypedStorage | torch.TypedStorage):
            found = self._storage_id(value, index)
        elif cls is np.ndarray:
            found = self._array_id(value, index)
        elif cls is torch.memory_format:
            # Left alone, pickle finds it through whichever module happens to import torch.
            return "global", "torch", str(value).removeprefix("torch.")
        elif cls is Stored:
            return value.entry
        else:
            # Each class or function that the pickle names comes this way too.
            self.has_objects |= cls not in _CONTAINERS and value is not OrderedDict
            return None
        if found is not None:
            self._ids[position] = found
        return found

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
