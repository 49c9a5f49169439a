"""Puts a module, an optimizer or the like back as it was, after its load_state_dict has refused.

PyTorch writes whatever fits before it reports the rest, and an object's own loading code cannot be
tried out beforehand. Undoing does not call load_state_dict, so one rank of a job can do it alone.
"""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import _gpus, _memory
from ._targets import has_extra_state, is_stateful


class Undo:
    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []
        self._extra_states: list[tuple[torch.nn.Module, object]] = []
        self._seen: dict[int, object] = {}

    def remember(self, target: object) -> None:
        """Note its attributes, through containers and stateful objects, and copy their tensors."""
        tensors: dict[int, torch.Tensor] = {}
        pending = [(target, True)]
        while pending:
            value, is_overwritten = pending.pop()
            if isinstance(value, torch.Tensor):
                if is_overwritten and id(value) not in self._seen:
                    self._seen[id(value)] = tensors[id(value)] = value
                    pending.append((vars(value), True))  # FSDP keeps gathered weights there.
            elif id(value) not in self._seen:
                # An optimizer replaces the tensors of its state, and leaves its parameters alone.
                is_overwritten &= not isinstance(value, torch.optim.Optimizer)
                pending.extend((part, is_overwritten) for part in self._parts_of(value))
        _gpus.await_copies(each for each in tensors.values() if _memory.has_values(each))
        for tensor in tensors.values():
            self._remember_tensor(tensor)

    def run(self) -> None:
        for module, state in self._extra_states:
            with contextlib.suppress(Exception):  # The refusal is the error to report.
                module.set_extra_state(state)
        while self._steps:
            self._steps.pop()()

    def _parts_of(self, value: Any) -> list[object]:
        parts: list[object]
        if isinstance(value, dict):
            self._steps.append(partial(_reset_dict, value, dict(value.items())))
            parts = list(value.values())
        elif isinstance(value, list | set | tuple):
            parts = list(value)
            if not isinstance(value, tuple):
                self._steps.append(partial(_reset_elements, value, parts))
        elif isinstance(value, torch.nn.Module):
            parts = [vars(value), *value.parameters(False), *value.buffers(False)]
            parts += value.children()  # A scripted module keeps these out of its attributes.
            if has_extra_state(value):
                self._remember_extra_state(value)
        elif is_stateful(value):
            parts = [getattr(value, "__dict__", None)]
        else:
            return []
        self._seen[id(value)] = value
        return parts

    def _remember_extra_state(self, module: torch.nn.Module) -> None:
        """It may live in any object, where only the module's own code can find it."""
        with contextlib.suppress(Exception):  # Some have none to give until they are loaded.
            self._extra_states.append((module, copy.deepcopy(module.get_extra_state())))

    def _remember_tensor(self, tensor: torch.Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            with torch._C.DisableTorchFunctionSubclass():
                self._steps.append(partial(_reset_tensor, tensor, type(tensor), tensor.data))
        elif _memory.has_values(tensor):
            view = tensor.detach()
            self._steps.append(partial(_reset_values, view, _memory.host_copy(view)))
            self._steps.append(partial(_reset_tensor, tensor, type(tensor), view))
        elif not (_memory.is_dense(tensor) or tensor.is_meta):
            self._steps.append(partial(_memory.overwrite, tensor, tensor.detach().clone()))


def _reset_values(view: torch.Tensor, values: torch.Tensor) -> None:
    if _memory.has_values(view):  # Loading may have freed its storage.
        _memory.overwrite(view, values)


def _reset_tensor(tensor: torch.Tensor, cls: type[torch.Tensor], view: torch.Tensor) -> None:
    """Loading may resize a tensor, give it other memory, or materialise a lazy one."""
    with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(view.is_inference()):
        tensor.data = view
    tensor.__class__ = cls


def _reset_dict(items: dict[Any, object], before: dict[Any, object]) -> None:
    if not (_are_same(list(items), list(before)) and all(items[k] is before[k] for k in before)):
        items.clear()
        for key, value in before.items():
            items[key] = value


def _reset_elements(elements: list[object] | set[object], before: list[object]) -> None:
    if not _are_same(list(elements), before):
        elements.clear()
        (elements.extend if isinstance(elements, list) else elements.update)(before)


def _are_same(a: list[object], b: list[object]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))
