"""Keeps the cache's settings in environment variables, which is how they reach compile workers."""

import os
from typing import cast

from .. import _core
from .._store import Store
from ..cache import Cache, Remote, Stock, warn
from ..errors import Error, InvalidArgumentError

VARIABLE = "TENSORCAS_COMPILE_CACHE"
_SIZE, _REMOTE, _STOCK, _READONLY = (
    f"{VARIABLE}_{part}" for part in ("SIZE", "REMOTE", "STOCK", "READONLY")
)


def open_cache(store: Store, max_bytes: int | None, remote: Remote, stock: Stock) -> Cache:
    """Open it without the remote tier, if that cannot be set up."""
    cache = Cache(store, max_bytes=max_bytes, stock=stock)
    try:
        if remote is not None:
            cache = Cache(store, max_bytes=max_bytes, remote=remote, stock=stock)
    except Error as error:
        warn(f"the compile cache does without its remote tier: {error}")
    return cache


def cache_from_variables() -> Cache | None:
    if not (path := os.environ.get(VARIABLE)):
        return None
    remote = os.environ.get(_REMOTE) or _core.redis_url_from_environment()
    return open_cache(
        Store(path, readonly=os.environ.get(_READONLY) == "1", retry_seconds=2),
        _size(os.environ.get(_SIZE)),
        None if remote == "none" else remote,
        cast(Stock, os.environ.get(_STOCK) or "none"),
    )


def publish(cache: Cache, max_bytes: int | None, stock: Stock) -> None:
    remote = _location_of(cache.remote) if isinstance(cache.remote, Store) else cache.remote
    os.environ[VARIABLE] = _location_of(cache.store) or ""
    os.environ[_SIZE] = str(int(max_bytes or 0) or "")
    os.environ[_REMOTE] = remote if isinstance(remote, str) else "none"
    os.environ[_STOCK] = stock
    os.environ[_READONLY] = "1" if cache.store._options["readonly"] else "0"


def withdraw() -> None:
    for name in (VARIABLE, _SIZE, _REMOTE, _STOCK, _READONLY):
        os.environ.pop(name, None)


def _location_of(store: Store) -> str | None:
    """Return what opens the same store in another process, if a string can."""
    return None if store._options["storage_options"] else store._url or store.path


def _size(text: str | None) -> int | None:
    if not text:
        return None
    try:
        return _core.size_from(text)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{_SIZE}: {error}") from None
