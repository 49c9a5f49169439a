"""Defines a trace as users get it, which can also shrink itself and write a repro."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from .._arguments import text
from .._store import StoreLike, as_store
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
        """Return a small trace that still fails in the same way.

        Candidates run in another process, so one that crashes or hangs only counts as passing. The
        best so far is always in the store, and the same call goes on from there.

        Args:
            failure: A Failure, or a function that says whether a candidate fails. By default an
                exception if the trace raises one, or else a non-finite output.
            name: For the result. By default this trace's, and "/minified".
            timeout: Seconds for one candidate. By default 30, and five times the first run.
            progress: Gets a line after each candidate. By default a terminal shows them.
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
    """Open a trace. A replay runs only ATen's ops that touch no file, and those of the namespaces
    in `allow`."""
    namespaces = [allow] if isinstance(allow, str) else allow
    return Trace._load(as_store(store), text("name", name), namespaces)
