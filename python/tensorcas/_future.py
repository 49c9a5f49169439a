"""A background save as a concurrent.futures.Future."""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError

from . import _core
from ._results import SaveResult


class SaveFuture(Future[SaveResult]):
    """Cannot be cancelled. A failure counts as seen once result() or exception() has shown it."""

    def __init__(self, pending: _core.PendingSave) -> None:
        super().__init__()
        self._pending = pending
        self.set_running_or_notify_cancel()

    def done(self) -> bool:
        if not super().done() and self._pending.done():
            self._settle()
        return super().done()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self._pending.wait(True)
        self.done()
        error = super().exception(timeout)
        if error is not None:
            with contextlib.suppress(Exception):
                self._pending.get()
        return error

    def result(self, timeout: float | None = None) -> SaveResult:
        self.exception(timeout)
        return super().result()

    def _settle(self) -> None:
        with contextlib.suppress(InvalidStateError):  # Another thread was quicker.
            try:
                result = self._pending.peek()
            except Exception as error:
                self.set_exception(error)
            else:
                self.set_result(result)


def _end_child() -> None:
    """Finish the saves of a multiprocessing child, and make it fail if one of them did."""
    if not _core.finish_pending_saves():
        # All that is left of the child's own way out, which would end with status 0.
        threading._shutdown()  # type: ignore[attr-defined]
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


class _Watchers:
    """One thread for each store with pending saves. It only tells their futures that they are done,
    so that callbacks run, and it keeps the interpreter alive until then."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may save.
        self._queues: dict[str, deque[SaveFuture]] = {}
        self._finalizer: object = None

    def watch(self, path: str, future: SaveFuture) -> None:
        with self._lock:
            if self._finalizer is None and multiprocessing.parent_process() is not None:
                # Such a process ends with _exit(), which skips the core's own exit handler.
                self._finalizer = multiprocessing.util.Finalize(None, _end_child, exitpriority=-100)
            if path not in self._queues and future.done():
                return
            first = deque([future])
            if self._queues.setdefault(path, first) is not first:
                self._queues[path].append(future)
                return
            try:
                threading.Thread(
                    target=self._run, args=(path,), name="tensorcas", daemon=False
                ).start()
            except RuntimeError:  # Python is exiting. result() needs no thread.
                del self._queues[path]

    def _run(self, path: str) -> None:
        while future := self._next(path):
            future._pending.wait(False)
            future.done()

    def _next(self, path: str) -> SaveFuture | None:
        with self._lock:
            if self._queues[path]:
                return self._queues[path].popleft()
            del self._queues[path]
            return None


_watchers: dict[int, _Watchers] = {}


def future_of(pending: _core.PendingSave, path: str) -> SaveFuture:
    future = SaveFuture(pending)
    _watchers.setdefault(os.getpid(), _Watchers()).watch(path, future)
    return future
