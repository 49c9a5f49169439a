"""Holds the cache that this process has enabled, in the form that the hooks use.

An error of the cache is counted, and never raised into a compile.
"""

import collections
import contextlib
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._core import CacheKey
from ..cache import Cache, warn
from . import _environment

Context = Callable[[], str]
_SECONDS_TO_FLUSH = 30


class Session:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.misses: collections.deque[tuple[CacheKey, str, int]] = collections.deque(maxlen=100)
        self.kernels: set[str] = set()
        """The files that have been checked against the cache."""
        self._served: set[tuple[str, str]] = set()
        self._is_in_job = False
        self._timers: dict[int, threading.Timer] = {}

    @contextlib.contextmanager
    def counting_errors(self, cache: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.cache._core.count_error(cache, ascii(error))

    @contextlib.contextmanager
    def job(self) -> Iterator[None]:
        """In a compile worker, the entries of the block share one commit."""
        self._is_in_job = True
        try:
            yield
        finally:
            self._is_in_job = False
            if _is_worker():
                self.cache.flush()

    def get(
        self,
        cache: str,
        key: str,
        context: Context,
        accept: Callable[[bytes, str], bool] | None = None,
    ) -> bytes | None:
        with self.counting_errors(cache):
            # Imported bundles are under the CPU's context alone.
            value: bytes | None = self.cache.get(
                cache, key, context=context(), accept=accept, fallback_context=_core.host_context()
            )
            if value is not None:
                self._served.add((cache, key))
            self._flush_soon()
            return value
        return None

    def put(
        self,
        cache: str,
        key: str,
        context: Context,
        value: bytes,
        *,
        replace: bool = False,
        defer: bool = True,
        **entry: Any,
    ) -> None:
        """The first writer wins, unless PyTorch was served that entry and had no use for it."""
        with self.counting_errors(cache):
            replace = replace or (cache, key) in self._served
            self.cache.put(
                cache,
                key,
                value,
                context=context(),
                replace=replace,
                defer=defer and (self._is_in_job or not _is_worker()),
                **entry,
            )
            self._flush_soon()

    def _flush_soon(self) -> None:
        timer = self._timers.get(os.getpid())
        if timer is None:  # Unlike atexit, this also runs in a child of multiprocessing.
            multiprocessing.util.Finalize(None, self.cache.flush, exitpriority=0)
        if timer is None or not timer.is_alive():
            timer = self._timers[os.getpid()] = threading.Timer(_SECONDS_TO_FLUSH, self.cache.flush)
            timer.daemon = True
            timer.start()


def _is_worker() -> bool:
    """A compile worker is killed without warning."""
    utils = sys.modules.get("torch._inductor.compile_worker.utils")
    return not getattr(utils, "in_toplevel_process", lambda: True)()


_current: Session | None = None
_has_chosen = False


def current() -> Session | None:
    if not _has_chosen:
        switch_to(None)
        try:
            if cache := _environment.cache_from_variables():
                switch_to(Session(cache))
        except Exception as error:
            warn(f"the compile cache is off, because its settings do not work: {error}")
    return _current


def switch_to(session: Session | None) -> None:
    global _current, _has_chosen
    before, _current, _has_chosen = _current, session, True
    if before is not None:
        before.cache.flush()
