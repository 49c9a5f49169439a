"""Runs a snapshot's pickle, once its tensors are in memory."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from . import _allowed, _core, _numpy_guard
from .errors import UnsafeError

Resolve = Callable[[Any], object]
"""Returns the value of a persistent id."""

_ORDERED_DICT = "collections.OrderedDict"
_OPCODES: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch


def unpickle(excerpt: _core.Excerpt, resolve: Resolve, weights_only: bool) -> Any:
    stream = io.BytesIO(excerpt.pickle)
    unpickler: _Unrestricted | _OnlyDicts | _Restricted
    if not weights_only:
        unpickler = _Unrestricted(stream)
    elif excerpt.globals <= {_ORDERED_DICT}:
        unpickler = _OnlyDicts(stream)
    else:
        unpickler = _Restricted(stream)
    unpickler.resolve = resolve
    return unpickler.load()


class _Resolving:
    resolve: Resolve

    def persistent_load(self: Any, pid: Any) -> Any:
        if type(pid) is tuple and pid[0] == "global":
            return self.find_class(*pid[1:])
        return self.resolve(pid)


class _Unrestricted(_Resolving, pickle.Unpickler):
    pass


class _OnlyDicts(_Resolving, pickle.Unpickler):
    """The fast unpickler, for a pickle that names no class but that of a state dict.

    Such a pickle needs no check of single opcodes. The core's parser has made sure that it sets the
    state only of what a call returns, and it has nothing else to call.
    """

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" != _ORDERED_DICT:
            raise _refusal(f"names {f'{module}.{name}'!r}")
        return OrderedDict


class _Restricted(_Resolving, pickle._Unpickler):
    """The pure-Python unpickler, because only it lets single opcodes be checked."""

    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.read, self.readinto, self.readline = stream.read, stream.readinto, stream.readline
        self.stack, self.metastack = [], []
        self.append = self.stack.append
        self._trusted = _allowed.trusted_by_user()

    def load(self) -> Any:
        """Read straight through the frames, as the core's parser has. They cost half the time."""
        read, dispatch = self.read, self.dispatch
        while (opcode := read(1)) != pickle.STOP:
            dispatch[opcode[0]](self)
        return self.stack.pop()

    def find_class(self, module: str, name: str) -> Any:
        found = _allowed.find(f"{module}.{name}", self._trusted)
        if found is None:
            raise _refusal(f"names {f'{module}.{name}'!r}")
        return found

    def get_extension(self, code: int) -> None:
        raise _refusal("names a class by an extension code")

    def _is_trusted(self, cls: object) -> bool:
        if not any(cls is trusted for trusted in self._trusted.values()):
            self._trusted = _allowed.trusted_by_user()  # PyTorch adds to it as modules load.
        return any(cls is trusted for trusted in self._trusted.values())

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):
            self.stack[-2:] = [_numpy_guard.with_state(target, state)]
            slot = next((i for i in reversed(self.memo) if self.memo[i] is target), None)
            if slot is not None:
                self.memo[slot] = self.stack[-1]
        elif type(target) is np.ndarray:
            _numpy_guard.fill(target, self.stack.pop())
        elif type(target) in _allowed.STATEFUL_TYPES or self._is_trusted(type(target)):
            _OPCODES[pickle.BUILD[0]](self)
        else:
            raise _refusal(f"sets the state of a {type(target).__name__}")

    def _skip_frame_header(self) -> None:
        self.read(8)

    def _new_with_keywords(self) -> None:
        # Keywords reach constructors, such as Tensor(cdata=...), that take raw pointers.
        if not self._is_trusted(self.stack[-3]):
            raise _refusal("passes keywords to a constructor")
        _OPCODES[pickle.NEWOBJ_EX[0]](self)

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **_OPCODES,
        pickle.FRAME[0]: _skip_frame_header,
        pickle.BUILD[0]: _build,
        pickle.NEWOBJ_EX[0]: _new_with_keywords,
    }


def _refusal(action: str) -> UnsafeError:
    return UnsafeError(
        f"the snapshot {action}, which could run code; "
        "if you trust whoever saved it, load it with weights_only=False"
    )
