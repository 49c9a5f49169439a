"""What a cache's methods return. The core makes these."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Counters:
    """How often a cache was used, and with what outcome."""

    hits: int
    remote_hits: int
    """How many of the hits came from the remote cache."""
    misses: int
    puts: int
    errors: int
    hit_bytes: int
    put_bytes: int
    seconds_saved: float


@dataclass(frozen=True)
class Stats:
    """The size and the counts of one named cache."""

    entries: int
    bytes: int
    """The size of the entries before compression."""
    counters: Counters
    """The counts of every process that has used the store."""


@dataclass(frozen=True)
class Entry:
    """Describes one entry of a cache."""

    cache: str
    key: str
    bytes: int
    seconds: float
    used_at: datetime


@dataclass(frozen=True)
class EvictResult:
    """What `Cache.evict` removed."""

    entries: int
    bytes: int
    freed_bytes: int
    """The disk space that was freed. If the store holds more than the cache, `gc` frees it."""


@dataclass(frozen=True)
class Artifact:
    """One entry of a bundle."""

    type: str
    key: str
    content: bytes = field(repr=False)
