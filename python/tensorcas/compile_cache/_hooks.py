"""Wraps private functions of PyTorch, and does without those that a version lacks."""

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import _tensorcas_autoload as autoload
import torch

from .._store import Store
from ..cache import Cache, warn
from . import _session


class MissingHookError(Exception):
    pass


_patched: set[str] = set()
_sessions: dict[tuple[str, bool], _session.Session] = {}
_has_warned = False


def install() -> None:
    autoload.watch()
    for name in autoload.PATCHES.keys() & sys.modules.keys():
        patch(sys.modules[name])


@contextlib.contextmanager
def cache_in(store: Store) -> Iterator[None]:
    """Make the store this process's compile cache within the block, unless it is so already."""
    before = _session.current()
    if before is None or before.cache.store.path != store.path:
        _session.switch_to(_session_for(store))
    install()
    try:
        yield
    finally:
        _session.switch_to(before)


def _session_for(store: Store) -> _session.Session:
    key = store.path, store._options["readonly"]
    if key not in _sessions:
        _sessions[key] = _session.Session(Cache(store))
    return _sessions[key]


def patch(module: ModuleType) -> None:
    global _has_warned
    if module.__name__ in _patched:
        return
    _patched.add(module.__name__)
    for target in autoload.PATCHES[module.__name__]:
        ours, function = target.split(".")
        try:
            getattr(importlib.import_module(f"{__package__}.{ours}"), function)(module)
        except (MissingHookError, AttributeError) as error:
            if not _has_warned:
                warn(
                    f"the compile cache does less with PyTorch {torch.__version__}: {error}; "
                    "upgrade tensorcas"
                )
            _has_warned = True


def hook(owner: Any, name: str, *leading: str) -> Callable[[Callable[..., Any]], None]:
    """While a cache is enabled, call `ours(session, original, *arguments)` in a function's place.

    The function's parameters must start with `leading`. Those reach `ours` by position.
    """
    raw = inspect.getattr_static(owner, name, None)
    original: Any = getattr(raw, "__func__", raw)
    signature = inspect.signature(original) if callable(original) else None
    if signature is None or tuple(signature.parameters)[: len(leading)] != leading:
        raise MissingHookError(f"{owner.__name__}.{name} is missing or has changed")

    def install_hook(ours: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if (session := _session.current()) is None:
                return original(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            return ours(session, original, *bound.args, **bound.kwargs)

        setattr(
            owner,
            name,
            type(raw)(dispatch) if isinstance(raw, classmethod | staticmethod) else dispatch,
        )

    return install_hook
