"""Stands in for Redis below the caches of torch._inductor.remote_cache."""

import base64
import json
from types import ModuleType
from typing import Any

import torch

from . import _context, _graphs
from ._hooks import hook
from ._session import Session

_CACHES = {
    "fx-graph-v1": _graphs.FX_GRAPH,
    "autograd-experimental": _graphs.AOT_AUTOGRAD,
    "dynamo-pgo": "pgo",
    "bundled-autotune-v1": "bundled-autotune",
}


def _split(stock_key: str) -> tuple[str, str]:
    """From "pt2:ID::KEY:c1". Each kernel's autotuning has an id of its own."""
    whole = stock_key.removeprefix("pt2:").removesuffix(":c1")
    cache_id, _, key = whole.partition("::")
    return (_CACHES[cache_id], key) if cache_id in _CACHES else ("autotune", whole)


def _get(session: Session, original: Any, backend: object, stock_key: str) -> bytes | None:
    cache, key = _split(stock_key)
    if cache in (_graphs.FX_GRAPH, _graphs.AOT_AUTOGRAD):
        return None  # They have a hook of their own, which knows about variants.
    value = session.get(cache, key, _context.build)
    if value is None or cache != "pgo":
        return value
    return json.dumps({"data": base64.b64encode(value).decode()}).encode()


def _put(session: Session, original: Any, backend: object, stock_key: str, value: bytes) -> None:
    cache, key = _split(stock_key)
    with session.counting_errors(cache):
        if cache in ("autotune", "bundled-autotune"):
            session.put(cache, key, _context.build, value, replace=True)
        elif cache == "pgo":
            session.put(cache, key, _context.build, _pickle_in(value), replace=True)
        # Otherwise the graph was stored as PyTorch wrote it to its folder.
        elif cache == _graphs.FX_GRAPH and not torch._inductor.config.fx_graph_cache:
            _graphs.store_graph(session, cache, key, _pickle_in(value))


def _pickle_in(value: bytes) -> bytes:
    return base64.b64decode(json.loads(value)["data"])


def patch_remote_cache(module: ModuleType) -> None:
    redis, base = module.RedisRemoteCacheBackend, module.RemoteCacheBackend
    hook(redis, "_get", "self", "key")(_get)
    hook(redis, "_put", "self", "key", "data")(_put)

    @hook(redis, "__init__", "self", "cache_id")
    def _(session: Session, original: Any, backend: object, cache_id: str) -> None:
        base.__init__(backend)
