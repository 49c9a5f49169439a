"""Serves autotuning results and Dynamo's profiles, unless the user has turned their caches off.

It leaves PyTorch's settings alone, because they are part of its keys and of its generated code.
"""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from . import _context
from ._hooks import hook
from ._session import Session

_LOCAL = "local-autotune"


def _is_wanted(setting: bool | None) -> bool:
    return setting is not False and not torch.compiler.config.force_disable_caches


def _key_of(path: str) -> str:
    """Bundles hold a local result under the last two parts of its path."""
    return "/".join(Path(path).parts[-2:])


def patch_pgo(pgo: ModuleType) -> None:
    @hook(pgo, "should_use_remote_dynamo_pgo_cache")
    def _(session: Session, original: Any) -> bool:
        return _is_wanted(torch._dynamo.config.automatic_dynamic_remote_pgo)


def patch_autotune_cache(module: ModuleType) -> None:
    @hook(module, "_should_use_remote_autotune_cache", "inductor_meta")
    def _(session: Session, original: Any, meta: Mapping[str, Any]) -> bool:
        return _is_wanted(meta.get("autotune_remote_cache"))

    @hook(module.LocalAutotuneCache, "get", "self", "key")
    def _(session: Session, original: Any, self: Any, path: str) -> Any:
        with session.counting_errors(_LOCAL):
            if (value := session.get(_LOCAL, _key_of(path), _context.build)) is not None:
                self.backend.put(path, value)
        return original(self, path)

    @hook(module.LocalAutotuneCache, "put", "self", "key", "value")
    def _(session: Session, original: Any, self: object, path: str, value: object) -> None:
        original(self, path, value)
        session.put(_LOCAL, _key_of(path), _context.build, json.dumps(value).encode(), replace=True)

    @hook(module.AutotuneCacheBundler, "begin_compile", "cls", "inductor_meta")
    def _(session: Session, original: Any, cls: type, meta: Mapping[str, Any], **code: Any) -> None:
        setting = "bundled_autotune_remote_cache"
        is_on = _is_wanted(meta.get(setting)) and meta.get("backend_hash") is not None
        # It objects when a forward and a backward graph are loaded in one go.
        with contextlib.suppress(AssertionError):
            original(cls, {**meta, setting: is_on}, **code)
