"""Does the work that follows a save, in order and beside the training."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future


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
