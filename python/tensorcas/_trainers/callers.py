"""Finds the objects that have called a plug-in, where a library does not pass them."""

import inspect
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames() -> Iterator[FrameType]:
    """Innermost first."""
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))


def calling(cls: type) -> Any:
    """Return the nearest instance of the class of which a method is running, or None."""
    for frame in frames():
        if frame.f_code.co_varnames[:1] == ("self",):
            instance = frame.f_locals.get("self")
            if issubclass(type(instance), cls):
                return instance
    return None
