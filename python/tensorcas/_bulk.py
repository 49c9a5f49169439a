"""Spares Python's cycle collector while a save or load builds an object for each tensor.

With 100,000 tensors, it would spend nearly half of the time on walking what is being built.
"""

import contextlib
import gc
import os
from collections.abc import Iterator

MANY_TENSORS = 5000

_is_paused = False


@contextlib.contextmanager
def collector_paused(condition: bool = True) -> Iterator[None]:
    global _is_paused
    if not (condition and gc.isenabled()):
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)
