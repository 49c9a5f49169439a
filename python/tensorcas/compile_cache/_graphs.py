"""Serves the FX graph and AOTAutograd caches from the store.

PyTorch's keys stay as they are, so entries can be traded with it. Its own folder does not know
which CPU an entry is for, so lookups pass it by, and what is hot-loaded is remembered here.
"""

import base64
import contextlib
import pickle
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import torch

from .._core import CacheKey
from . import _context
from ._hooks import hook
from ._session import Session

FX_GRAPH = "fx-graph"
AOT_AUTOGRAD = "aot-autograd"

_hot_loaded: dict[str, set[bytes]] = {}
_is_hot_loading = ContextVar("is_hot_loading", default=False)
_given: ContextVar[Mapping[str, bytes] | None] = ContextVar("given", default=None)
_key_parts: dict[str, Sequence[str]] = {}
"""For the keys that have missed and are not compiled yet."""


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def serving_only(graphs: Mapping[str, bytes]) -> contextlib.AbstractContextManager[None]:
    """For a load that skips guards, and so must not meet another variant."""
    return _setting(_given, graphs)


class _OneEntry:
    """One entry or none, as PyTorch expects it from a remote cache."""

    def __init__(self, content: bytes | None) -> None:
        self._content = content

    def get(self, key: str) -> dict[str, bytes] | None:
        return None if self._content is None else {"data": base64.b64encode(self._content)}


def _label(content: bytes) -> str:
    return f"{_context.vector_bits()}-bit vectors; " if _context.has_cpp_kernels(content) else ""


def _fits(content: bytes, variant: str, holds: Callable[[str], bool]) -> bool:
    if variant.startswith("#"):  # From stock PyTorch.
        if _context.is_for_other_vectors(content):
            return False
        guards = pickle.loads(content).guards_expr
    else:
        label, _, guards = variant.partition("guards: ")
        if label != _label(content):
            return False
    return not guards or holds(guards)


def _details(key: str) -> str:
    """PyTorch's lines are "[hash] name: value"."""
    lines = []
    for part in _key_parts.get(key, ()):
        digest, _, described = re.sub(r" at 0x[0-9a-f]+", "", part).partition("] ")
        first, *rest = described.splitlines() or [""]
        lines += [f"{first[:400]} [{digest[1:5]}]", *(line.strip()[:400] for line in rest)]
    return "\n".join(line if line.isprintable() else ascii(line) for line in lines)


def store_graph(session: Session, cache: str, key: str, content: bytes) -> None:
    with session.counting_errors(cache):
        graph = pickle.loads(content)
        times = ("_time_taken_ns", "forward_time_taken_ns", "backward_time_taken_ns")
        session.put(
            cache,
            key,
            _context.host_and_gpu,
            content,
            variant=f"{_label(content)}guards: {graph.guards_expr or ''}",
            seconds=sum(getattr(graph, name, None) or 0 for name in times) / 1e9,
            details=_details(key),
            defer=cache != AOT_AUTOGRAD,  # That one ends a compile.
        )
    _key_parts.pop(key, None)


def _serve(cache: str, graph_cache: type, artifact: type) -> None:
    # All three are looked up before any is installed.
    on_hot_load = hook(artifact, "populate_cache", "self")
    on_write = hook(graph_cache, "_write_to_local_cache", "key", "content")
    parameters = "cls", "key", "local", "remote_cache", "evaluate_guards", "hints"
    on_lookup = hook(graph_cache, "find_guarded_entry", *parameters)

    @on_hot_load
    def _(session: Session, original: Any, self: Any) -> None:
        if _given.get() is None:
            _hot_loaded.setdefault(self.key, set()).add(self.content)
        with _setting(_is_hot_loading, True):
            original(self)

    @on_write
    def _(session: Session, original: Any, key: str, content: bytes) -> None:
        if not _is_hot_loading.get():
            store_graph(session, cache, key, content)
        original(key, content)

    @on_lookup
    def _(
        session: Session,
        original: Any,
        cls: type,
        key: str,
        local: bool,
        remote: object,
        evaluate: Any,
        hints: object,
        *rest: Any,
        **more: Any,
    ) -> Any:
        def look(in_folder: bool, entry: _OneEntry | None) -> Any:
            return original(cls, key, in_folder, entry, evaluate, hints, *rest, **more)

        if (given := _given.get()) is not None:
            return look(False, _OneEntry(given.get(key)))
        if not local and remote is None:
            return look(False, None)
        # PyTorch skips guards when it loads a standalone artifact, from the folder.
        skips_guards = torch._inductor.config.unsafe_skip_cache_dynamic_shape_guards
        if skips_guards and (found := look(local, None))[0] is not None:
            return found
        for content in _hot_loaded.get(key, ()):
            if _context.is_for_other_vectors(content):
                continue
            if (found := look(False, _OneEntry(content)))[0] is not None:
                return found

        def accept(content: bytes, variant: str) -> bool:
            return _fits(content, variant, lambda guards: bool(evaluate(guards, hints)))

        found = look(False, _OneEntry(session.get(cache, key, _context.host_and_gpu, accept)))
        if found[0] is None and cache == FX_GRAPH:
            with session.counting_errors(cache):
                missed = CacheKey(cache, key, _context.host_and_gpu())
                session.misses.append((missed, _details(key), time.time_ns()))
        return found


def patch_codecache(codecache: ModuleType) -> None:
    _serve(FX_GRAPH, codecache.FxGraphCache, codecache.InductorCacheArtifact)

    @hook(codecache.FxGraphCache, "load_with_key", "key", "debug_lines")
    def _(
        session: Session, original: Any, key: str, lines: Sequence[str], *rest: Any, **more: Any
    ) -> Any:
        _key_parts[key] = lines
        found = original(key, lines, *rest, **more)
        if found[0] is not None:
            _key_parts.pop(key, None)
        return found


def patch_autograd_cache(module: ModuleType) -> None:
    _serve(AOT_AUTOGRAD, module.AOTAutogradCache, module.AOTAutogradCacheArtifact)
