"""Serves Triton's kernels and launchers from the store.

Triton's own keys hold its version, ptxas and the GPU architecture, so those need no context.
"""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _core
from . import _context
from ._hooks import hook
from ._session import Session

_CACHE = "triton"
_FILES_ON_THEIR_OWN = (".so", ".autotune.json")


def patch_triton(module: ModuleType) -> None:
    manager = module.FileCacheManager
    write, write_group = manager.put, manager.put_group

    def store(session: Session, self: Any, name: str, files: Mapping[str, str]) -> None:
        with session.counting_errors(_CACHE):
            if module.knobs.compilation.override:
                return  # Kernels that were edited by hand get the key of the original.
            bundle = _core.Bundle()
            for file, path in files.items():
                bundle.add("file", file, Path(path).read_bytes())
            session.put(_CACHE, f"{self.key}/{name}", _context.runtime, bundle.serialize())

    def restore(session: Session, self: Any, name: str) -> dict[str, str] | None:
        with session.counting_errors(_CACHE):
            if (blob := session.get(_CACHE, f"{self.key}/{name}", _context.runtime)) is not None:
                return {
                    file.key: write(self, file.content, file.key)
                    for file in _core.Bundle.parse(blob).artifacts()
                }
        return None

    @hook(manager, "put_group", "self", "filename", "group")
    def _(session: Session, original: Any, self: Any, name: str, files: Mapping[str, str]) -> Any:
        store(session, self, name, files)
        return original(self, name, files)

    @hook(manager, "get_group", "self", "filename")
    def _(session: Session, original: Any, self: Any, name: str) -> Any:
        if files := restore(session, self, name):
            write_group(self, name, files)
        return original(self, name)

    @hook(manager, "put", "self", "data", "filename")
    def _(session: Session, original: Any, self: Any, data: object, name: str, *rest: Any) -> Any:
        path = original(self, data, name, *rest)
        if name.endswith(_FILES_ON_THEIR_OWN):
            store(session, self, name, {name: path})
        return path

    @hook(manager, "get_file", "self", "filename")
    def _(session: Session, original: Any, self: Any, name: str) -> Any:
        if name.endswith(_FILES_ON_THEIR_OWN):
            restore(session, self, name)
        return original(self, name)


def patch_heuristics(module: ModuleType) -> None:
    @hook(module.CachingAutotuner, "precompile", "self")
    def _(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
        with session.job():
            return original(*args, **kwargs)
