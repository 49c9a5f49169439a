"""Finds the tensors of a training state, and gives each a key that is the same in every run.

Numbers, text and the states of generators become tensors too, so that the core hashes all alike.
"""

import dataclasses
import enum
import numbers
import os
import random
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .. import _memory
from .._core import Role
from ..errors import CaptureWarning

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SCALARS = (numbers.Number, str, bytes, type(None), np.generic, enum.Enum, torch.dtype, os.PathLike)


class Leaf(NamedTuple):
    key: str
    tensor: torch.Tensor
    """It has plain memory."""
    role: Role | None
    """None leaves it to the core, which goes by the key."""
    dtensor: Any = None
    """The DTensor of which it is this rank's share."""


def leaves_of(state: object, *, gradients: bool = True, buffers: bool = True) -> list[Leaf]:
    if state is None or isinstance(state, str | bytes):
        raise TypeError(
            f"state is a {type(state).__name__}; pass a module, or a dict such as "
            "{'model': model, 'batch': batch}"
        )
    walk = _Walk(gradients, buffers)
    with torch._C.DisableTorchFunctionSubclass(), torch.no_grad():
        walk.visit("", state, None)
        for key, optimizer in walk.optimizers:  # Last, when their parameters have keys.
            walk.visit_optimizer(key, optimizer)
    return walk.leaves


def _joined(key: str, part: object) -> str:
    text = str(part)
    text = text if text.isascii() else text.encode(errors="backslashreplace").decode()
    return f"{key}/{text}" if key else text


def _written(value: Any) -> str:
    """Equal for a list and a tuple, and for NumPy's numbers and Python's."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_written, value))}]"
    return repr(value.item() if isinstance(value, np.generic) else value)


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data + b"\0"), dtype=torch.uint8)


def _is_number(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_number, value))
    return isinstance(value, numbers.Number | torch.Tensor) and not isinstance(value, bool)


class _Walk:
    def __init__(self, gradients: bool, buffers: bool) -> None:
        self.leaves: list[Leaf] = []
        self.optimizers: list[tuple[str, Optimizer]] = []
        self._gradients, self._buffers = gradients, buffers
        self._keys: dict[int, str] = {}
        """Those of the parameters so far."""
        self._open: set[int] = set()

    def visit(self, key: str, value: Any, role: Role | None) -> None:
        if isinstance(value, torch.Tensor):
            if isinstance(value, torch.nn.Parameter):
                self._add_parameter(key, value)
            else:
                self._add(key, value, Role.RESULT if role is None and value.grad_fn else role)
        elif isinstance(value, _SCALARS) or (
            isinstance(value, list | tuple) and all(isinstance(each, _SCALARS) for each in value)
        ):
            self._add(key, _as_tensor(_written(value).encode()), role)
        elif id(value) not in self._open:
            self._open.add(id(value))
            self._visit_object(key, value, role)
            self._open.remove(id(value))

    def _visit_object(self, key: str, value: Any, role: Role | None) -> None:
        if isinstance(value, Module):
            self._visit_module(key, value)
        elif isinstance(value, Optimizer):
            self.optimizers.append((key, value))
        elif isinstance(value, Mapping | list | tuple):
            for part, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                self.visit(_joined(key, part), each, role)
        elif isinstance(value, np.ndarray):
            data = _written(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
            self._add(key, _as_tensor(f"{value.dtype}{value.shape}".encode() + data), role)
        elif (state := _state_of_generator(value)) is not None:
            self.visit(key, state, Role.RANDOM)
        elif callable(getattr(value, "state_dict", None)):
            self.visit(key, value.state_dict(), role)
        elif dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                self.visit(_joined(key, field.name), getattr(value, field.name), role)
        else:
            warnings.warn(
                f"{key!r} is left out, because a {type(value).__name__} cannot be hashed; pass its "
                "tensors or numbers instead",
                CaptureWarning,
                stacklevel=1,
            )

    def _visit_module(self, key: str, module: Module) -> None:
        """Wrappers are left out of the keys, so that a compiled run compares with an eager one."""
        ignored: set[str] = set()
        while isinstance(module, DistributedDataParallel) or "_orig_mod" in module._modules:
            ignored |= set(getattr(module, "parameters_to_ignore", ()))
            module = module.get_submodule(
                "_orig_mod" if "_orig_mod" in module._modules else "module"
            )
        for name, parameter in module.named_parameters():
            if self._buffers or name not in ignored:  # Those are each rank's own, like buffers.
                self._add_parameter(_joined(key, name.replace("_orig_mod.", "")), parameter)
            else:
                self._keys[id(parameter)] = ""
        for name, buffer in module.named_buffers() if self._buffers else ():
            self._add(_joined(key, name.replace("_orig_mod.", "")), buffer, Role.WEIGHT)

    def visit_optimizer(self, key: str, optimizer: Optimizer) -> None:
        for number, group in enumerate(optimizer.param_groups):
            prefix = _joined(key, number)
            for name, value in group.items():
                if name != "params" and _is_number(value):
                    self.visit(_joined(prefix, name), value, Role.SETTING)
            for position, parameter in enumerate(group["params"]):
                if id(parameter) not in self._keys:
                    self._add_parameter(_joined(prefix, position), parameter)
                if own_key := self._keys[id(parameter)]:
                    for name, value in optimizer.state.get(parameter, {}).items():
                        self.visit(f"{own_key}.{name}", value, Role.OPTIMIZER)

    def _add_parameter(self, key: str, parameter: torch.Tensor) -> None:
        self._keys.setdefault(id(parameter), key)
        self._add(key, parameter, Role.WEIGHT)
        if self._gradients and (gradient := parameter.grad) is not None:
            self._add(f"{key}.grad", gradient, Role.GRADIENT)

    def _add(self, key: str, tensor: Any, role: Role | None, dtensor: Any = None) -> None:
        """One without values is left out: it is lazy or meta, or FSDP has freed it."""
        if type(tensor) not in _PLAIN and torch.nn.parameter.is_lazy(tensor):
            return
        if _memory.is_dense(tensor):
            if tensor.untyped_storage().nbytes() or not tensor.numel():
                self.leaves.append(Leaf(key, tensor, role, dtensor))
        elif hasattr(tensor, "_local_tensor"):
            self._add(key, tensor._local_tensor, role, tensor)
        elif not tensor.is_meta:
            for name, part in _parts_of(tensor).items():
                self._add(f"{key}.{name}", part, role, dtensor)


def _parts_of(tensor: Any) -> dict[str, torch.Tensor]:
    if hasattr(tensor, "trigger_wait"):  # The result of a collective.
        return {"values": tensor.trigger_wait()}
    if hasattr(tensor, "__tensor_flatten__"):
        return {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}
    if tensor.is_nested:
        return {str(number): each for number, each in enumerate(tensor.unbind())}
    if tensor.is_quantized:
        return {"values": tensor.dequantize()}
    if tensor.is_mkldnn:
        return {"values": tensor.to_dense()}
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo()
        return {"indices": sparse._indices(), "values": sparse._values()}
    warnings.warn(
        f"a {type(tensor).__name__} on {tensor.device} is left out, because it has no plain "
        "memory; pass its values as an ordinary tensor",
        CaptureWarning,
        stacklevel=1,
    )
    return {}


def _state_of_generator(value: Any) -> Any:
    """The modules `random` and `numpy.random` stand for their default generators."""
    module = value.__name__ if isinstance(value, ModuleType) else None
    if isinstance(value, random.Random) or module == "random":
        return _written(value.getstate())
    if isinstance(value, torch.Generator | np.random.RandomState) or module == "numpy.random":
        return value.get_state()
    return value.bit_generator.state if isinstance(value, np.random.Generator) else None
