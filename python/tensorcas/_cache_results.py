"""What a cache's methods return. The core makes these."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Counters:
    hits: int
    remote_hits: int
    """Among the hits."""
    misses: int
    puts: int
    errors: int
    hit_bytes: int
    put_bytes: int
    seconds_saved: float


@dataclass(frozen=True)
class Stats:
    entries: int
    bytes: int
    """Before compression."""
    counters: Counters
    """Of every process that has used the store."""


@dataclass(frozen=True)
class Entry:
    cache: str
    key: str
    bytes: int
    seconds: float
    used_at: datetime


@dataclass(frozen=True)
class EvictResult:
    entries: int
    bytes: int
    freed_bytes: int
    """On disk. A store that holds more than the cache is left to its owner's next gc."""


@dataclass(frozen=True)
class Artifact:
    type: str
    key: str
    content: bytes = field(repr=False)
