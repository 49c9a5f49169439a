"""Shows how far a long call has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

Progress: TypeAlias = Callable[[int, int], None]
"""Gets the bytes done and the bytes in all, about ten times a second."""


@contextlib.contextmanager
def progress_of(task: str, chosen: Progress | None) -> Iterator[Progress]:
    """Yield the caller's function, or else one that keeps a line on a terminal up to date."""
    quiet_until = time.monotonic() + 1
    is_shown = False

    def show(done: int, total: int) -> None:
        nonlocal is_shown
        if total > 0 and time.monotonic() > quiet_until and sys.stderr.isatty():
            line = f"{task}: {done / 1e9:.1f} of {total / 1e9:.1f} GB"
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            is_shown = True

    try:
        yield chosen or show
    finally:
        if is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
