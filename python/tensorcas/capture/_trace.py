"""Defines a trace as users get it, which can also shrink itself and write a repro."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from .._arguments import text
from .._store import StoreLike, existing_store
from ._failures import Failure, failure_of
from ._minify import minify
from ._replay import Replayable
from ._repro import write_repro


class Trace(Replayable):
    """A recorded graph of ATen ops, with its inputs."""

    def minify(
        self,
        failure: Failure | Callable[[Self], object] | None = None,
        *,
        name: str | None = None,
        timeout: float | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> Self:
        """Return a much smaller trace that still fails in the same way.

        Each candidate runs in another process, and one that crashes or hangs counts as not failing.
        The best trace so far is kept in the store, so an interrupted search goes on when you call
        this again.

        Args:
            failure: A Failure, or a function that says whether a candidate fails. The default is an
                exception if the trace raises one, and otherwise a NaN or an infinity.
            name: The name for the result. The default is this trace's name with "/minified".
            timeout: The seconds that one candidate may take. The default is 30, plus five times as
                long as the first run took.
            progress: A function that gets a line of text after each candidate. By default those are
                shown on the terminal.
        """
        name = text("name", name or f"{self.name}/minified")
        return minify(self, failure_of(self, failure), name, timeout, progress)

    def write_repro(
        self,
        folder: str | os.PathLike[str],
        failure: Failure | Callable[[Self], object] | None = None,
    ) -> Path:
        """Write repro.py and tensors.pt, which need PyTorch alone. Return the script's path."""
        return write_repro(self, Path(folder), failure_of(self, failure))


def load(store: StoreLike, name: str, *, allow: Iterable[str] = ()) -> Trace:
    """Open a stored trace.

    For safety, a replay runs only those ATen ops that touch no file. Name the namespaces of any
    other ops that you trust in `allow`.
    """
    namespaces = [allow] if isinstance(allow, str) else allow
    return Trace._load(existing_store(store), text("name", name), namespaces)
