"""What load_into sees in the objects that it is given to fill."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch


def items_of(target: object) -> Mapping[Any, object] | None:
    if isinstance(target, Mapping):
        return target
    if isinstance(target, torch.nn.Module):
        return target.state_dict()
    return dict(enumerate(target)) if isinstance(target, list | tuple) else None


def is_stateful(target: object) -> bool:
    """Whether it is filled through its own load_state_dict."""
    if isinstance(target, Mapping | torch.nn.Module):
        return False
    return all(callable(getattr(type(target), n, None)) for n in ("state_dict", "load_state_dict"))


def is_sharded(tensor: object) -> bool:
    """Asking for the DTensor class itself would import torch.distributed.tensor, which is slow."""
    return hasattr(type(tensor), "placements")


def has_extra_state(module: torch.nn.Module) -> bool:
    return any(
        getattr(type(module), name) is not getattr(torch.nn.Module, name)
        for name in ("get_extra_state", "set_extra_state")
    )


def holds_tensors(target: object) -> bool:
    return any(isinstance(each, torch.Tensor | torch.nn.Module) for each in _walk(target))


def is_filled_in_place(target: object) -> bool:
    return holds_tensors(target) or any(map(is_stateful, _walk(target)))


def _walk(target: object) -> Iterator[object]:
    yield target
    for child in (items_of(target) or {}).values():
        yield from _walk(child)
