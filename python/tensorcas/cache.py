"""A cache for values of any kind, kept in a store. `tensorcas.compile_cache` is built on it."""

import json
import logging
import os
import warnings
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

from . import _core
from ._arguments import positive, text
from ._cache_results import Counters as Counters
from ._cache_results import Entry as Entry
from ._cache_results import EvictResult as EvictResult
from ._cache_results import Stats as Stats
from ._store import Store, StoreLike, as_store
from .errors import CacheWarning, InvalidArgumentError


class Serializer(Protocol):
    """Turns values into bytes and back, with `encode(value)` and `decode(data)`."""

    def encode(self, value: Any, /) -> bytes: ...
    def decode(self, data: bytes, /) -> Any: ...


class Backend(Protocol):
    """A remote cache of your own, with the methods `get(key)` and `put(key, value)` for bytes.

    It may fail or return damaged bytes, because Cache checks what it gets and survives errors.
    """

    def get(self, key: str, /) -> bytes | None: ...
    def put(self, key: str, value: bytes, /) -> object: ...


class _PassThrough:
    def encode(self, value: bytes) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(
                f"the value must be bytes, not {type(value).__name__}; or give a serializer"
            )
        return bytes(value)

    def decode(self, data: bytes) -> bytes:
        return data


class _Json:
    def encode(self, value: object) -> bytes:
        return json.dumps(value).encode()

    def decode(self, data: bytes) -> Any:
        return json.loads(data)


PASS_THROUGH: Serializer = _PassThrough()
JSON: Serializer = _Json()

Remote: TypeAlias = Store | Backend | str | os.PathLike[str] | None
Stock: TypeAlias = Literal["none", "read", "write", "both"]


class Cache:
    """Keeps values under keys, in any number of named caches. Threads and processes may share it.

    `get`, `put` and `flush` do not raise on a full disk, a failing server or a damaged entry. They
    count an error, give one CacheWarning, and treat a lookup as a miss.

    Args:
        store: The store that holds the entries. Its snapshots are never touched.
        max_bytes: When the entries exceed this size before compression, the least recently used
            ones are removed. The default is 16 GiB.
        remote: A second cache: a Redis URL, another store or its path or URL, or a Backend. It is
            asked if the store lacks an entry, and it gets every new one.
        stock: Whether to also read or write the entries of PyTorch's own remote cache, on Redis or
            a Backend.
    """

    def __init__(
        self,
        store: StoreLike,
        *,
        max_bytes: int | None = None,
        remote: Remote = None,
        stock: Stock = "none",
    ) -> None:
        if stock not in ("none", "read", "write", "both"):
            raise InvalidArgumentError(f"stock is {stock!r}; use 'none', 'read', 'write' or 'both'")
        self.store = as_store(store)
        if isinstance(remote, os.PathLike) or (isinstance(remote, str) and not _is_redis(remote)):
            remote = Store(remote, retry_seconds=2)
        if not isinstance(remote, Store | str | None) and not (
            hasattr(remote, "get") and hasattr(remote, "put")
        ):
            raise TypeError(
                "remote must be a URL, a store or an object with get() and put(), "
                f"not {type(remote).__name__}"
            )
        self.remote = remote
        self._settings = (
            positive("max_bytes", max_bytes),
            remote._core if isinstance(remote, Store) else remote,
            stock in ("read", "both"),
            stock in ("write", "both"),
        )
        self._cores = {os.getpid(): self._open()}

    def _open(self) -> _core.Cache:
        return _core.Cache(self.store._core, *self._settings, warn)

    @property
    def _core(self) -> _core.Cache:
        """A forked child gets its own connection, locks and counters."""
        pid = os.getpid()
        return self._cores.get(pid) or self._cores.setdefault(pid, self._open())

    def get(
        self,
        cache: str,
        key: str,
        *,
        context: str = "",
        serializer: Serializer = PASS_THROUGH,
        accept: Callable[[Any, str], bool] | None = None,
        fallback_context: str | None = None,
    ) -> Any:
        """Return the value under the key in the named cache, or None. Every byte is checked.

        Args:
            context: What the value depends on, as lines such as "gpu: H100". A value that was put
                with another context is not found.
            accept: Chooses among the variants of a key. It is called with each value and its
                variant, most recently used first, until it returns True.
            fallback_context: A second context to try if nothing is found under the first.
        """
        found = []

        def consider(data: bytes, variant: str) -> bool:
            try:
                value = serializer.decode(data)
            except Exception as error:
                self._core.count_error(cache, f"an entry does not decode: {error!r}")
                return False
            if accept is None or accept(value, variant):
                found.append(value)
            return bool(found)

        whole_key = _core.CacheKey(text("cache", cache), text("key", key), text("context", context))
        return found[0] if self._core.find(whole_key, consider, fallback_context) else None

    def put(
        self,
        cache: str,
        key: str,
        value: object,
        *,
        context: str = "",
        serializer: Serializer = PASS_THROUGH,
        variant: str = "",
        seconds: float = 0,
        details: str = "",
        replace: bool = True,
        defer: bool = False,
    ) -> None:
        """Store a value in the named cache, under a key of at most 1,024 bytes.

        Args:
            context: What the value depends on, as for `get`.
            variant: One key can hold several values, if this differs between them.
            seconds: How long the value took to compute, which each hit then counts as saved.
            details: Lines that say what the key was made from, for `why`.
            replace: With False, an existing entry stays unless it is damaged.
            defer: Hold the entry in memory until `flush`, so that many entries share one file.
        """
        whole_key = _core.CacheKey(text("cache", cache), text("key", key), text("context", context))
        entry = (
            serializer.encode(value),
            text("variant", variant),
            float(seconds),
            text("details", details),
        )
        self._core.put(whole_key, *entry, bool(replace), bool(defer))

    def flush(self) -> None:
        """Write the deferred entries, the counters and the times of use to the store."""
        self._core.flush()

    def counters(self) -> dict[str, Counters]:
        """Return this object's own hits, misses and other counts, for each named cache."""
        return self._core.counters()

    def stats(self) -> dict[str, Stats]:
        """Return the size of each named cache, and its counts over all processes."""
        return self._core.stats()

    def entries(self, cache: str = "") -> list[Entry]:
        """Return the entries of one named cache or of all, least recently used first."""
        return self._core.entries(text("cache", cache))

    def evict(self, max_bytes: int, *, dry_run: bool = False) -> EvictResult:
        """Remove the least recently used entries until the rest have at most this size."""
        limit = 0 if max_bytes == 0 else positive("max_bytes", max_bytes)
        return self._core.evict(limit, bool(dry_run))

    def why(self, cache: str, key: str, *, context: str = "", details: str = "") -> str:
        """Explain a miss, by saying how the key differs from the closest entry."""
        return self._core.explain(_core.CacheKey(cache, key, context), details, 2**63 - 1)


def _is_redis(location: str) -> bool:
    return location.lower().startswith(("redis://", "rediss://", "unix://"))


def warn(message: str) -> None:
    try:
        warnings.warn(message, CacheWarning, stacklevel=2)
    except CacheWarning:  # Not even -W error may fail a compile.
        logging.getLogger("tensorcas").warning(message)
