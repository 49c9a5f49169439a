"""Runs ops, and tells the core's recorder about them and their tensors.

It refers to storages weakly, so that recording keeps no result alive.
"""

import functools
import io
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import _core, _gpus, _memory
from .._core import Seen
from .._digest import digest, raw, row_major
from .._store import Store
from ._graph import DEFAULT, READ, Origin, encoded, generator_of, is_tensor, results_of, values_in

# Their schemas do not say that they change these.
_STATISTICS = ("running_mean", "running_var")


class OpRecorder:
    """After its first failure it only runs ops, so that it never ends the work that it watches."""

    def __init__(self, store: Store, keeps_data: bool = True, keeps_digests: bool = False) -> None:
        dtype = str(torch.get_default_dtype()).removeprefix("torch.")
        self.failure: Exception | None = None
        self.last_position = 0
        self._storages: dict[int, StorageWeakRef] = {}
        self._lent: list[tuple[torch.Tensor, str, Origin]] = []
        self._lock = threading.RLock()
        self._keeps_digests = keeps_digests
        with self:
            self.core = _core.Recorder(store._core, keeps_data, dtype)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._lock.release()
        if isinstance(error, Exception):
            self.failure = self.failure or error
        return isinstance(error, Exception)

    def note(self, text: str) -> None:
        with self:
            self.core.note(text)

    def close(self) -> None:
        """End the store's transaction, which holds back gc."""
        with self:
            del self.core

    def seen(self, tensor: torch.Tensor) -> Seen | None:
        if (
            not _memory.is_dense(tensor)
            or not (tensor.is_cpu or _gpus.is_nvidia(tensor.device))
            or tensor._is_zerotensor()
        ):
            return None
        if tensor.is_cpu:
            _gpus.await_copies([tensor])
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            self._storages[storage._cdata] = StorageWeakRef(storage)
        return Seen(storage._cdata, _memory.layout_of(tensor), _memory.buffer_of(storage))

    def use(self, tensor: torch.Tensor) -> tuple[str, Any]:
        seen = self.seen(tensor)
        return ("%", self.core.use(seen)) if seen else _unsupported(tensor)

    def _produce(self, tensor: torch.Tensor) -> tuple[str, Any]:
        seen = self.seen(tensor)
        return ("%", self.core.produce(seen)) if seen else _unsupported(tensor)

    def name_input(self, name: str, tensor: torch.Tensor) -> None:
        if seen := self.seen(tensor):
            self.core.name_input(self.core.use(seen), name)

    def add_output(self, name: str, tensor: torch.Tensor) -> None:
        if seen := self.seen(tensor):
            self.core.add_output(name, seen)

    def has_seen(self, tensor: torch.Tensor) -> bool:
        return _memory.is_dense(tensor) and tensor.untyped_storage()._cdata in self._storages

    def survivors(self) -> Iterator[torch.UntypedStorage]:
        for reference in list(self._storages.values()):
            if (storage := torch.UntypedStorage._new_with_weak_ptr(reference.cdata)) is not None:
                _gpus.await_copies([storage])
                yield storage

    def run(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], origin: Origin
    ) -> Any:
        schema = function._schema
        is_hashed = self._keeps_digests and _takes_digests(function)
        with self:
            if self.failure is None:
                self.note_raw_writes()
                given = [
                    *args,
                    *(kwargs.get(each.name, ...) for each in schema.arguments[len(args) :]),
                ]
                arguments = [DEFAULT if each is ... else encoded(each, self.use) for each in given]
                writes = [
                    value
                    for each, argument in zip(schema.arguments, arguments, strict=True)
                    if _is_changed(schema, each)
                    for value in values_in([argument])
                ]
                while arguments and arguments[-1] == DEFAULT:
                    arguments.pop()
                generator = _generator_for(function, given)
                state = generator.get_state() if generator else None
                read = self._hash(_tensors_in(given, arguments)) if is_hashed else []
        if self.failure is not None:
            return function(*args, **kwargs)

        results: list[Any] = []
        effects: list[int | None] = [None] * len(writes)
        try:
            returned = function(*args, **kwargs)
            with self:
                results = encoded(found := results_of(function, returned), self._produce)
                if is_hashed:
                    effects = self._hash_effects(schema, given, arguments, found, results)
            return returned
        finally:
            with self:
                rng: tuple[str, int | None] = "", None
                if generator and state is not None and not state.equal(generator.get_state()):
                    rng = str(generator.device), self.use(state)[1]
                    read += self._hash([state]) if is_hashed else []
                name = schema.name + (f".{schema.overload_name}" if schema.overload_name else "")
                self._add(
                    name, arguments, results, writes, torch.is_grad_enabled(), *rng, tuple(origin)
                )
                if is_hashed:
                    self.core.add_digests(read, effects, torch.get_num_threads())

    def _hash(self, tensors: Iterable[torch.Tensor | None]) -> list[int | None]:
        """Return the core's tickets, without waiting for a GPU."""
        plain = [
            row_major(each) if each is not None and _memory.has_values(each) else None
            for each in tensors
        ]
        return self.core.hash([None if each is None else raw(each) for each in plain])

    def _hash_effects(
        self, schema: Any, given: list[Any], arguments: list[Any], found: list[Any], results: Any
    ) -> list[int | None]:
        """An argument that the op changes and returns is hashed once, as its result."""
        made = [*_tensors_in(found, results)]
        changed = (
            None if any(tensor is each for each in made) else tensor
            for parameter, value, argument in zip(schema.arguments, given, arguments, strict=False)
            if _is_changed(schema, parameter)
            for tensor in _tensors_in([value], [argument])
        )
        return self._hash([*changed, *made])

    def read(self, tensor: torch.Tensor, origin: Origin) -> None:
        """The values are leaving PyTorch, so a replay must find the same ones."""
        with self:
            if self.failure is None and self.has_seen(tensor) and _memory.has_values(tensor):
                self._lent.append((tensor, found := digest(tensor), origin))
                self._add(READ, [self.use(tensor)], [found], [], False, "", None, tuple(origin))

    def note_raw_writes(self) -> None:
        """A kernel may have changed what was read since the last op. No replay can repeat that."""
        while self._lent:
            tensor, before, origin = self._lent.pop()
            if _memory.has_values(tensor) and digest(tensor) != before:
                arguments = [self.use(tensor), ("unsupported", "write_through_a_raw_pointer")]
                self._add("aten::copy_", arguments, [], [], False, "", None, tuple(origin))

    def _add(self, *op: object) -> None:
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, 4)
        pickler.fast = True
        pickler.dump(op)
        self.last_position = self.core.add(stream.getvalue())


def _unsupported(tensor: torch.Tensor) -> tuple[str, str]:
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    kind = str(tensor.layout).removeprefix("torch.") if is_plain else "subclassed"
    return "unsupported", f"{kind}_{tensor.device.type}_tensor"


@functools.cache
def _takes_digests(function: Any) -> bool:
    is_view = function.is_view or torch.Tag.inplace_view in function.tags
    return not is_view and _core.Recorder.takes_digests(function._schema.name)


def _tensors_in(objects: Sequence[Any], as_encoded: Sequence[Any]) -> Iterator[torch.Tensor]:
    """Those that have become values of the trace, in order."""
    for each, argument in zip(objects, as_encoded, strict=False):
        if type(argument) is list:
            yield from _tensors_in(each, argument)
        elif is_tensor(argument):
            yield each


def _is_changed(schema: Any, parameter: Any) -> bool:
    if (
        parameter.name in _STATISTICS
        and "batch_norm" in schema.name
        and "backward" not in schema.name
    ):
        return True
    return parameter.alias_info is not None and bool(parameter.alias_info.is_write)


def _generator_for(function: Any, arguments: Sequence[Any]) -> torch.Generator | None:
    if torch.Tag.nondeterministic_seeded not in function.tags:
        return None
    for kind in (torch.Generator, torch.device, torch.Tensor):
        for each in arguments:
            if isinstance(each, torch.Generator):
                return each
            if isinstance(each, kind):
                device = each if isinstance(each, torch.device) else each.device
                return generator_of(device) if device.type in ("cpu", "cuda") else None
    return torch.default_generator
