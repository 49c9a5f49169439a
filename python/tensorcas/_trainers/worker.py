"""Does the work that follows a save, in order and beside the training."""

import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future

from .._store import Store
from ..errors import Error


def warn(message: str) -> None:
    warnings.warn(f"tensorcas: {message}", RuntimeWarning, stacklevel=2)


class Worker:
    """Its jobs finish before the process exits. A forked or unpickled copy has none."""

    def __init__(self) -> None:
        self._last: dict[int, Future[None]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Worker, ()

    def submit(self, job: Callable[[], object]) -> Future[None]:
        before = self._last.get(os.getpid())
        done: Future[None] = Future()

        def run() -> None:
            try:
                if before is not None:
                    before.exception()
                job()
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        self._last = {os.getpid(): done}
        try:
            threading.Thread(target=run, name="tensorcas-trainer", daemon=False).start()
        except RuntimeError:  # Python is exiting.
            run()
        return done

    def wait(self) -> None:
        """Failures are left to whoever holds the job's future."""
        if last := self._last.get(os.getpid()):
            last.exception()


class Collector:
    """Counts removed checkpoints, so that gc does not rewrite the others after each one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.removed = 0

    def collect(self, at_least: int = 1) -> None:
        if self.removed < at_least:
            return
        self.removed = 0
        try:
            self._store.gc()
        except Error as error:
            warn(f"the space of removed checkpoints was not freed: {error}")
