"""Frees the space of the checkpoints that a trainer has removed."""

from .._store import Store
from ..errors import Error
from .warn import warn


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
