"""Reads, merges and writes the blobs of torch.compiler.save_cache_artifacts().

Only `Bundle.load` runs the code in one.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch

from .. import _core
from .._arguments import text
from .._cache_results import Artifact as Artifact
from ..cache import Cache
from . import _context


@dataclass(frozen=True)
class LoadResult:
    """The keys that `Bundle.load` loaded and skipped, by the type of entry."""

    loaded: dict[str, list[str]]
    skipped: dict[str, list[str]]
    """The entries of a type that this PyTorch does not know, or for another vector width."""


class Bundle:
    """A set of compile cache entries, in the format of torch.compiler.save_cache_artifacts().

    It merges the blobs that it is given, and `bytes(bundle)` makes a blob again. It keeps entries
    of unknown types, and refuses keys that lead out of the cache folder. Only `load` runs code from
    it.
    """

    def __init__(self, *blobs: "bytes | Bundle") -> None:
        self._core = _core.Bundle()
        for blob in blobs:
            self.merge(blob)

    @classmethod
    def from_cache(cls, cache: Cache, *, everything: bool = False) -> Self:
        """Make a bundle of the entries that plain PyTorch can load and that are right for this CPU.

        With `everything`, take all entries and what they depend on. Only `into` can use those.
        """
        bundle = cls()
        bundle._core = cache._core.export_bundle(bool(everything))
        return bundle

    def into(self, cache: Cache) -> None:
        """Put the entries into a cache. PyTorch's own are assumed to be for this kind of CPU."""
        cache._core.import_bundle(self._core)

    def add(self, type: str, key: str, content: bytes) -> None:
        """Add one entry."""
        self._core.add(text("type", type), text("key", key), bytes(memoryview(content)))

    def merge(self, other: "bytes | Bundle") -> None:
        """Add the entries of another bundle or blob."""
        self._core.merge(
            other._core
            if isinstance(other, Bundle)
            else _core.Bundle.parse(bytes(memoryview(other)))
        )

    def __bytes__(self) -> bytes:
        return self._core.serialize()

    def __iter__(self) -> Iterator[Artifact]:
        return iter(self._core.artifacts())

    def info(self) -> dict[str, list[str]]:
        """Return the keys of the entries, by their type."""
        keys: dict[str, list[str]] = {}
        for artifact in self:
            keys.setdefault(artifact.type, []).append(artifact.key)
        return keys

    def load(self) -> LoadResult:
        """Put the entries into PyTorch's caches. PyTorch will run the code in them."""
        from torch.compiler._cache import CacheArtifactFactory

        torch.compiler.load_cache_artifacts(bytes(Bundle()))  # That registers the types.
        known, unknown = Bundle(), Bundle()
        for each in self:
            is_known = each.type in CacheArtifactFactory._artifact_types
            fits = is_known and not _context.is_for_other_vectors(each.content)
            (known if fits else unknown).add(each.type, each.key, each.content)
        torch.compiler.load_cache_artifacts(bytes(known))
        return LoadResult(known.info(), unknown.info())


@contextlib.contextmanager
def record() -> Iterator[Bundle]:
    """Yield a bundle that, after the block, holds all that it compiled or found in a cache."""
    from torch.compiler._cache import CacheArtifactManager

    bundle = Bundle()
    with CacheArtifactManager.with_fresh_cache():
        yield bundle
        if saved := torch.compiler.save_cache_artifacts():
            bundle.merge(saved[0])
