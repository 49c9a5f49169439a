"""Decides which device each loaded storage goes to, by torch.load's rules for `map_location`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from . import _memory
from .errors import DeviceError, InvalidArgumentError

MapLocation: TypeAlias = (
    str
    | torch.device
    | Mapping[Any, Any]
    | Callable[[torch.UntypedStorage, str], torch.UntypedStorage | None]
    | None
)

_CPU = torch.device("cpu")


class Placement:
    def __init__(self, map_location: MapLocation, option: str = "map_location") -> None:
        """`option` is what the user calls it."""
        if _is_a_target(map_location):
            raise TypeError(
                f"{option} must name devices, and this {type(map_location).__name__} is something "
                "to load into; use store.load_into(name, target)"
            )
        if not (
            isinstance(map_location, str | torch.device | Mapping | None) or callable(map_location)
        ):
            raise TypeError(
                f"{option} must be a device, a dict of devices or a function, "
                f"not {type(map_location).__name__}"
            )
        self.map_location = map_location
        self._option = option
        self._targets: dict[str, torch.device] = {}

    def first_stop(self, saved_on: str) -> torch.device:
        """Return the device to read the bytes into. A meta storage needs none."""
        if callable(self.map_location):
            return _CPU
        target = self.device_for(saved_on)
        return target if target.type == "meta" or _memory.is_reachable(target) else _CPU

    def keeps_on_host(self, saved_on: str) -> bool:
        """Whether such a storage goes to the CPU, and deliver() has nothing to do."""
        return not callable(self.map_location) and self.device_for(saved_on) == _CPU

    def deliver(self, storage: torch.UntypedStorage, saved_on: str) -> torch.UntypedStorage:
        """Move a storage that was read into its first stop to its destination."""
        if callable(self.map_location) and (
            (moved := self.map_location(storage, saved_on)) is not None
        ):
            return moved
        target = self.device_for(saved_on)
        return storage if target.type == storage.device.type else storage.to(device=target)

    def device_for(self, saved_on: str) -> torch.device:
        """Return the destination, unless a function chooses another."""
        if saved_on not in self._targets:
            wanted: str | torch.device = saved_on
            if isinstance(self.map_location, str | torch.device):
                wanted = self.map_location
            elif isinstance(self.map_location, Mapping):
                wanted = {str(k): v for k, v in self.map_location.items()}.get(saved_on, saved_on)
            self._targets[saved_on] = _available(wanted, saved_on, self._option)
        return self._targets[saved_on]


def _is_a_target(map_location: object) -> bool:
    """A module would pass for a function, and a state dict for a dict of devices."""
    values = map_location.values() if isinstance(map_location, Mapping) else [map_location]
    kinds = (torch.nn.Module, torch.optim.Optimizer, torch.Tensor, Mapping)
    return any(isinstance(value, kinds) for value in values)


def _available(wanted: str | torch.device, saved_on: str, option: str) -> torch.device:
    try:
        device = torch.device(wanted)
        if device.type in ("cpu", "meta"):
            return device
        backend = getattr(torch, device.type, None)
        count = backend.device_count() if backend and backend.is_available() else 0
        if (device.index or 0) < count:
            return device
        problem = f"this machine has {count or 'no'} {device.type} device{'s' * (count > 1)}"
    except RuntimeError:
        if str(wanted) != saved_on:
            raise InvalidArgumentError(
                f"{option} {wanted!r} is not a device; use one such as 'cpu' or 'cuda:0'"
            ) from None
        problem = "this PyTorch does not know that device"
    goal = "" if str(wanted) == saved_on else f" and are to go to {str(wanted)!r}"
    raise DeviceError(
        f"tensors were saved on {saved_on!r}{goal}, but {problem}; "
        f"pass {option}='cpu' to load them on the CPU"
    )
