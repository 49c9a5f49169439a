"""Caches what torch.compile makes, with its binaries, so that a fresh machine starts warm.

Entries are code: whoever can write to a cache can run code on its readers.
"""

import sys
from types import EllipsisType

from .. import _core
from .._store import StoreLike, as_store
from ..cache import Cache, Counters, Remote, Stock
from . import _environment, _patches, _session, standalone
from ._bundle import Artifact, Bundle, LoadResult, record

__all__ = [
    "Artifact",
    "Bundle",
    "LoadResult",
    "counters",
    "disable",
    "enable",
    "flush",
    "record",
    "standalone",
    "why",
]


def enable(
    store: StoreLike,
    *,
    max_bytes: int | None = None,
    remote: Remote | EllipsisType = ...,
    stock: Stock = "none",
) -> Cache:
    """Make torch.compile use the store as its cache, in this process and in those that it starts.

    The arguments are those of `tensorcas.cache.Cache`. By default, `remote` is the Redis server
    that TORCHINDUCTOR_REDIS_URL names, or TORCHINDUCTOR_REDIS_HOST and _PORT, if any is set.
    """
    if remote is ...:
        remote = _core.redis_url_from_environment()
    opened = as_store(store)
    cache = _environment.open_cache(opened, max_bytes, remote, stock)
    _session.switch_to(_session.Session(cache))
    _environment.publish(cache, max_bytes, stock)
    _patches.install()
    _restart_workers()
    return cache


def disable() -> None:
    """Store any pending entries, and go back to PyTorch's own caches."""
    _session.switch_to(None)
    _environment.withdraw()
    _restart_workers()


def flush() -> None:
    """Store the entries that are still in memory.

    That also happens by itself after each compile, within half a minute, and at exit.
    """
    if session := _session.current():
        session.cache.flush()


def counters() -> dict[str, Counters]:
    """Return this process's hits, misses and other counts, for each kind of entry."""
    session = _session.current()
    return session.cache.counters() if session else {}


def why() -> str:
    """Explain each graph that missed in this process, by comparing it with the closest entry."""
    session = _session.current()
    return "".join(session.cache._core.explain(*miss) for miss in session.misses) if session else ""


def _restart_workers() -> None:
    """They have read the environment already, and start again on demand."""
    workers = sys.modules.get("torch._inductor.async_compile")
    if stop := getattr(workers, "shutdown_compile_workers", None):
        stop()
