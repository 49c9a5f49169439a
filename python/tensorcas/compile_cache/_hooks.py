"""Wraps a private function of PyTorch, which runs unchanged while no cache is enabled."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import _session


class MissingHookError(Exception):
    """This version of PyTorch or Triton lacks a function, or gives it other parameters."""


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
