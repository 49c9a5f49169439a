"""Copies a training run's state, and puts it back into the very objects that it came from."""

import copy
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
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
        for tensor, values, grad in self._tensors:
            is_expanded = tensor.layout == torch.strided and 0 in tensor.stride()
            if not is_expanded or not tensor.cpu().equal(values):
                tensor.copy_(values)
            if grad is not None and tensor.grad is not None:
                tensor.grad.copy_(grad)
            elif tensor.is_leaf:
                tensor.grad = None if grad is None else grad.to(tensor.device, copy=True)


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
