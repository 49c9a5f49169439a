"""Replaces functions of other libraries for the length of one save or load."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

_USERS_OF_SAFETENSORS = ("safetensors", "transformers", "peft", "accelerate", "trl", "diffusers")


def dcp_module() -> Any:
    """Importing it takes a second, which only a sharded model should pay."""
    import torch.distributed.checkpoint

    return torch.distributed.checkpoint


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    was_its_own = name in vars(owner)
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original) if was_its_own else delattr(owner, name)


@contextlib.contextmanager
def safetensors_replaced(name: str, wrap: Callable[[Any], object]) -> Iterator[None]:
    """Replace a function of safetensors.torch, also where a library has imported it by name."""
    import safetensors.torch

    original = getattr(safetensors.torch, name)
    wrapper = wrap(original)
    with contextlib.ExitStack() as undo:
        for module, alias in _aliases_of(original, name, len(sys.modules)):
            if vars(module).get(alias) is original:
                undo.enter_context(replaced(module, alias, wrapper))
        yield


@functools.lru_cache(2)
def _aliases_of(function: object, name: str, _modules_imported: int) -> list[tuple[object, str]]:
    modules = [sys.modules.get(e) for e in [*sys.modules] if e.startswith(_USERS_OF_SAFETENSORS)]
    return [
        (module, alias)
        for module in modules
        for alias in (name, f"safe_{name}")
        if getattr(module, "__dict__", {}).get(alias) is function
    ]
