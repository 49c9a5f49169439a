"""Gives memory to the tensors of a module that was built on the meta device, for load_into.

Each tensor keeps its identity, so tied weights stay tied, and an optimizer that was made beforehand
still has the module's parameters. One that the load does not fill goes back to the meta device, so
that uninitialised memory never passes for weights.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import nn

from ._keys import KeyPath, display
from ._modules import own_tensors
from .errors import InvalidArgumentError


@dataclass
class _Swap:
    tensor: torch.Tensor
    before: torch.Tensor
    keys: set[str]
    """Those under which the snapshot has it."""


class MetaTensors:
    def __init__(self) -> None:
        self._swaps: dict[int, _Swap] = {}
        self._modules: list[tuple[KeyPath, nn.Module]] = []

    def give_memory(
        self, path: KeyPath, module: nn.Module, device_for: Callable[[str], torch.device | None]
    ) -> None:
        """`device_for` returns None for a key that the snapshot has no dense tensor for."""
        self._modules.append((path, module))
        if any(map(_is_offloaded, module.modules())):
            return
        for key, tensor in own_tensors(module).items():
            is_plain = type(tensor) in (torch.Tensor, nn.Parameter)
            is_waiting = is_plain and tensor.is_meta and tensor.layout is torch.strided
            if not (is_waiting or id(tensor) in self._swaps) or not (device := device_for(key)):
                continue
            if id(tensor) not in self._swaps:
                before = _swap_for_memory(tensor, device, display((*path, key)))
                self._swaps[id(tensor)] = _Swap(tensor, before, set())
            self._swaps[id(tensor)].keys.add(display((*path, key)))

    def take_back(self, unfilled: Collection[str] | None = None) -> None:
        """Undo it for the tensors that have only such keys, or by default for all."""
        for number, swap in list(self._swaps.items()):
            if unfilled is None or swap.keys.issubset(unfilled):
                torch.utils.swap_tensors(swap.tensor, swap.before)
                del self._swaps[number]

    def keys_left(self) -> list[str]:
        """Buffers that are in no state dict are among them."""
        return [
            display((*path, key))
            for path, module in self._modules
            for key, tensor in (*module.named_parameters(), *module.named_buffers())
            if tensor.is_meta
        ]


def _is_offloaded(module: nn.Module) -> bool:
    """Accelerate then keeps the weights elsewhere, and would put those in the place of ours."""
    hook = getattr(module, "_hf_hook", None)
    return any(getattr(each, "offload", False) for each in getattr(hook, "hooks", [hook]))


def _swap_for_memory(tensor: torch.Tensor, device: torch.device, key: str) -> torch.Tensor:
    """Return an object that is what the tensor was."""
    with torch.inference_mode(tensor.is_inference()):
        other = torch.empty_like(tensor, device=device).requires_grad_(tensor.requires_grad)
        if isinstance(tensor, nn.Parameter):
            other = nn.Parameter(other, tensor.requires_grad)
    vars(other).update(vars(tensor))
    try:
        torch.utils.swap_tensors(tensor, other)
    except RuntimeError as error:
        raise InvalidArgumentError(
            f"{key!r} has no memory yet, and cannot be given any in place ({error}), so nothing "
            "was written; call to_empty() on the module first"
        ) from None
    return other
