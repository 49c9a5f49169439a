"""Runs the core's search for a small failing trace, with a worker that judges each candidate.

The best trace so far is always in the store, so an interrupted search can go on from there.
"""

import contextlib
import hashlib
import re
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from .. import _core
from ..errors import InvalidArgumentError, NotFoundError
from ._failures import Failure, Verdict
from ._replay import Replayable
from ._worker import CandidateRunner, Worker, WorkerLostError

T = TypeVar("T", bound=Replayable)


def minify(
    trace: T,
    failure: Failure,
    name: str,
    timeout: float | None,
    progress: Callable[[str], object] | None,
) -> T:
    store = trace.store
    if store is None or name == trace.name:
        raise InvalidArgumentError("minify a stored trace, and give the result another name")
    described = re.sub(r" at 0x[0-9a-f]+", "", repr(failure))
    notes = [
        f"minified from {hashlib.sha256(trace._graph.core.encode()).hexdigest()[:16]}",
        f"it fails: {described}",
    ]
    best = trace
    with contextlib.suppress(NotFoundError):
        earlier = trace._load(store, name, trace._allow)
        if not any(note.startswith("minified from") for note in earlier.notes):
            raise InvalidArgumentError(
                f"{name!r} is a recording, which would be lost; choose another name"
            )
        best = earlier if earlier.notes == notes else trace
    attempts, lost = 0, 0

    def show(line: str) -> None:
        if progress is not None:
            progress(line)
        elif sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    runner = CandidateRunner(type(trace), store, failure, trace._allow, name, notes)
    with contextlib.closing(Worker(runner)) as worker:

        def adopt(candidate: _core.Candidate, wanted: str | None) -> bool:
            nonlocal best
            traces = best._graph.core.encode(), candidate.trace.encode()
            if is_stored := worker.call(timeout, "attempt", *traces, candidate.sources, wanted):
                best = trace._load(store, name, trace._allow)
            return bool(is_stored)

        def attempt(candidate: _core.Candidate) -> _core.Trace | None:
            nonlocal attempts, lost
            attempts += 1
            try:
                fails = adopt(candidate, verdict.signature)
            except WorkerLostError:
                fails, lost = False, lost + 1
            size = f"{len(best.ops)} ops, {best.input_bytes} bytes"
            show(f"{size}; {attempts} tried, {lost} crashed or hung")
            return best._graph.core if fails else None

        # What an earlier search left may be for another function of the same name.
        for first in dict.fromkeys([best, trace]):
            best = first
            if failure.compares and any(op.rng_state is not None for op in best.ops):
                adopt(best._graph.core.keep_ops([op.rng_state is None for op in best.ops]), None)
            start = time.monotonic()
            verdict: Verdict = worker.call(None, "judge", best._graph.core.encode())
            if verdict is not None:
                break
        if verdict is None:
            raise InvalidArgumentError(
                f"{trace.name!r} does not fail as {described} says; name another failure"
            )
        timeout = timeout or 30 + 5 * (time.monotonic() - start)
        best._graph.core.minify(attempt, verdict.suspect)
    if progress is None:
        show("")
    return best
