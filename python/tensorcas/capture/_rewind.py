"""Copies a training run's state, and puts it back into the very objects that it came from."""

import copy
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.amp.grad_scaler import GradScaler
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils import _pytree


def tensors_in(state: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    """Those of modules and optimizers, each once, under names that last from step to step."""
    known = set()
    for key, each in state.items():
        named: list[tuple[str, Any]] = []
        if isinstance(each, Module):
            named = [*each.named_parameters(key), *each.named_buffers(key)]
        elif isinstance(each, Optimizer):
            leaves = _pytree.tree_leaves_with_path([each.param_groups, [*each.state.values()]])
            named = [(key + _pytree.keystr(path), leaf) for path, leaf in leaves]
        for name, tensor in named:
            if isinstance(tensor, torch.Tensor) and id(tensor) not in known:
                known.add(id(tensor))
                yield name, tensor


def scalers_in(state: Mapping[str, Any]) -> list[GradScaler]:
    return [each for each in state.values() if isinstance(each, GradScaler) and each.is_enabled()]


def is_small(tree: Any) -> bool:
    """Whether a copy at every step is cheap."""
    leaves = [tree] if isinstance(tree, torch.Tensor) else _pytree.tree_leaves(tree)
    return sum(each.numel() for each in leaves if isinstance(each, torch.Tensor)) <= 1 << 16


def _put_back(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Through `.data`, so that a backward pass that has yet to run sees no change."""
    if tensor.layout != torch.strided:
        tensor.copy_(values)
    elif 0 not in tensor.stride() or not tensor.to(values.device).equal(values):
        tensor.data.copy_(values)


def _on_host(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().to("cpu", copy=True)


class SavedState:
    """`load_state_dict` would not do: it skips some buffers, replaces an optimizer's groups, and
    casts its state."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._tensors = [
            (each, _on_host(each), _on_host(each.grad if each.is_leaf else None))
            for _, each in tensors_in(state)
        ]
        dictionaries: list[Any] = []
        self._others: list[tuple[Any, Any]] = []
        for each in state.values():
            if isinstance(each, Module):
                dictionaries += [module._buffers for module in each.modules()]
                self._others += [
                    (module.set_extra_state, copy.deepcopy(module.get_extra_state()))
                    for module in each.modules()
                    if type(module).get_extra_state is not Module.get_extra_state
                ]
            elif isinstance(each, Optimizer):
                dictionaries += [each.state, *each.state.values(), *each.param_groups]
            else:
                self._others.append((each.load_state_dict, copy.deepcopy(each.state_dict())))
        self._settings = SavedSettings(state)
        self._dictionaries = [(each, dict(each)) for each in dictionaries]
        # Such as the history of LBFGS.
        self._lists = [
            (each, list(each))
            for dictionary in dictionaries
            for each in dictionary.values()
            if isinstance(each, list)
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for load, saved in self._others:
            load(copy.deepcopy(saved))
        for dictionary, saved in self._dictionaries:
            dictionary.clear()
            dictionary.update(saved)
        for live, saved in self._lists:
            live[:] = saved
        self._settings.restore()
        for tensor, values, grad in self._tensors:
            _put_back(tensor, values)
            if grad is not None and tensor.grad is not None:
                tensor.grad.copy_(grad)
            elif tensor.is_leaf:
                tensor.grad = None if grad is None else grad.to(tensor.device, copy=True)


class SavedSettings:
    """What a loop may set between two steps: learning rates, their like, and a scaler's state."""

    def __init__(self, state: Mapping[str, Any], cleared: Iterable[torch.Tensor] = ()) -> None:
        """`cleared` are the parameters whose gradients the loop has just cleared."""
        self._cleared = [(each, each.grad is None) for each in cleared]
        self._groups = [
            (group, {key: _copied(value) for key, value in group.items() if key != "params"})
            for each in state.values()
            if isinstance(each, Optimizer)
            for group in each.param_groups
        ]
        # Its state_dict leaves out which optimizers it has unscaled since its last update.
        self._scalers = [
            (each, each.state_dict(), copy.deepcopy(each._per_optimizer_states))
            for each in scalers_in(state)
        ]

    def scale_has_fallen(self) -> bool:
        return any(each.get_scale() < saved["scale"] for each, saved, _ in self._scalers)

    @torch.no_grad()
    def restore(self) -> None:
        for parameter, is_none in self._cleared:
            if is_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.zero_()
        for group, saved in self._groups:
            for key, value in saved.items():
                if isinstance(value, torch.Tensor) and isinstance(group.get(key), torch.Tensor):
                    _put_back(group[key], value)
                else:
                    group[key] = value
        for scaler, saved, progress in self._scalers:
            scaler.load_state_dict(saved)
            scaler._per_optimizer_states = copy.deepcopy(progress)


def _copied(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


class SavedSmallState:
    """What a step changes even if it updates no weight, such as a batch norm's statistics or a
    counter. It is copied before every step, so whatever is large is left out."""

    def __init__(self, state: Mapping[str, Any], modules: Iterable[Module]) -> None:
        self._buffers = []
        others = [
            (each.load_state_dict, each.state_dict())
            for each in state.values()
            if not isinstance(each, Module | Optimizer | GradScaler)
        ]
        for module in modules:
            for name, each in module._buffers.items():
                if each is None or is_small(each):
                    self._buffers.append((module._buffers, name, each, _copied(each)))
            if type(module).get_extra_state is not Module.get_extra_state:
                others.append((module.set_extra_state, module.get_extra_state()))
        self._others = [(load, copy.deepcopy(saved)) for load, saved in others if is_small(saved)]

    @torch.no_grad()
    def restore(self) -> None:
        for load, saved in self._others:
            load(copy.deepcopy(saved))
        for buffers, name, tensor, values in self._buffers:
            buffers[name] = tensor
            if tensor is not None:
                _put_back(tensor, values)


class SavedCall:
    """A step's arguments, and the random generators as they were before it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._arguments = _cloned((args, kwargs))
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = torch.get_rng_state()
        self._gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None

    def restore(self) -> Any:
        """Set the generators, and return new copies of the arguments, by position and keyword."""
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        if self._gpu is not None:
            torch.cuda.set_rng_state(self._gpu)
        return _cloned(self._arguments)


def _cloned(tree: Any) -> Any:
    clones = {
        id(each): each.detach().clone().requires_grad_(each.requires_grad)
        for each in _pytree.tree_leaves(tree)
        if isinstance(each, torch.Tensor)
    }
    return copy.deepcopy(tree, clones)
