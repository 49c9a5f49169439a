"""Makes a store's saves fail, as a full disk would."""

import errno
from concurrent.futures import Future

import tensorcas


def fail_saves(monkeypatch, is_doomed):
    """Those of `save_async` fail in the background, if `is_doomed(name)`."""
    stock = tensorcas.Store.save_async

    def save_async(store, name, obj, **options):
        if not is_doomed(name):
            return stock(store, name, obj, **options)
        failed = Future()
        failed.set_exception(tensorcas.IoError(errno.ENOSPC, f"no room for {name}"))
        return failed

    monkeypatch.setattr(tensorcas.Store, "save_async", save_async)


class HeldSaves:
    """Keeps each `save_async` from being done, though not from committing, until `release`."""

    def __init__(self, monkeypatch):
        stock = tensorcas.Store.save_async
        self._held = []

        def save_async(store, name, obj, **options):
            self._held.append((stock(store, name, obj, **options), Future()))
            return self._held[-1][1]

        self._undo = lambda: monkeypatch.setattr(tensorcas.Store, "save_async", stock)
        monkeypatch.setattr(tensorcas.Store, "save_async", save_async)

    def release(self, error=None):
        self._undo()
        while self._held:
            real, shown = self._held.pop(0)
            result = real.result()
            shown.set_exception(error) if error else shown.set_result(result)
