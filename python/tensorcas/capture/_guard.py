import contextlib
import copy
import random
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree

from .._arguments import positive, text
from .._store import Store
from ..errors import CaptureWarning
from ._record import record
from ._trace import Trace


class _Call(NamedTuple):
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    generators: tuple[Any, ...]


class Guard:
    """Runs a training step, and captures the step at which the loss or the state first goes bad.

    It keeps a copy of the last good state on the host, and the batches since. When something is not
    finite, it runs those steps again, records the first bad one, puts the state back as it found
    it, and warns. After that it only runs the step.

    Args:
        step: Takes a batch, trains on it, and returns the loss. It may run more than once.
        state: All that a step changes: modules, optimizers, schedulers, a GradScaler.
        interval: Steps between copies of the state, which is when the state is checked too.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        step: Callable[..., Any],
        state: Mapping[str, Any],
        *,
        interval: int = 200,
    ) -> None:
        self.trace: Trace | None = None
        self.bad_step: int | None = None
        """Counted from 0 at this guard's first call."""
        self._store, self._name, self._step, self._state = store, text("name", name), step, state
        self._interval = positive("interval", interval)
        self._modules = {
            key: each for key, each in state.items() if isinstance(each, torch.nn.Module)
        }
        self._calls: list[_Call] = []
        self._steps = 0
        self._is_armed = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_armed:
            return self._step(*args, **kwargs)
        if not self._calls:
            self._good = _copied(self._live_state(), "cpu")
            self._known_bad = _non_finite(self._good)  # Such as masks.
        self._calls.append(_Call(_copied((args, kwargs)), _generator_states()))
        loss = self._step(*args, **kwargs)
        self._steps += 1
        is_due = len(self._calls) >= self._interval
        if _non_finite(loss) or (is_due and self._has_gone_bad()):
            self._dump()
        if is_due or not self._is_armed:
            self._calls.clear()
        return loss

    def _parameters(self) -> list[torch.Tensor]:
        return [each for module in self._modules.values() for each in module.parameters()]

    def _live_state(self) -> dict[str, Any]:
        states = {key: each.state_dict() for key, each in self._state.items()}
        return {"states": states, "grads": [each.grad for each in self._parameters()]}

    def _has_gone_bad(self) -> bool:
        # A GradScaler leaves infinite gradients behind now and then, and skips the step.
        return bool(
            {
                path
                for path in _non_finite(self._live_state()) - self._known_bad
                if path.startswith("['states']")
            }
        )

    def _restore(self, saved: dict[str, Any]) -> None:
        for key, each in self._state.items():
            each.load_state_dict(_copied(saved["states"][key]))
        for parameter, grad in zip(self._parameters(), saved["grads"], strict=True):
            parameter.grad = None if grad is None else grad.to(parameter.device, copy=True)

    def _repeat(self, call: _Call) -> Any:
        args, kwargs = _copied(call.arguments)
        _set_generator_states(call.generators)
        return self._step(*args, **kwargs)

    def _first_bad_call(self) -> int | None:
        self._restore(self._good)
        return next(
            (
                number
                for number, call in enumerate(self._calls)
                if _non_finite(self._repeat(call)) or self._has_gone_bad()
            ),
            None,
        )

    def _capture(self) -> str:
        if (bad := self._first_bad_call()) is None:
            return "it did not happen again; give the guard all state that a step changes"
        self._restore(self._good)
        for call in self._calls[:bad]:
            self._repeat(call)
        self.bad_step = self._steps - len(self._calls) + bad
        with record(self._store, self._name, self._modules) as recording:
            if isinstance(loss := self._repeat(self._calls[bad]), torch.Tensor):
                recording.output("loss", loss)
        self.trace = recording.trace
        return (
            f"step {self.bad_step} is in the trace {self._name!r}; run tensorcas repro on it"
            if self.trace
            else "the store failed"
        )

    def _dump(self) -> None:
        self._is_armed = False
        with contextlib.ExitStack() as afterwards:
            try:
                afterwards.callback(self._restore, _copied(self._live_state(), "cpu"))
                afterwards.callback(_set_generator_states, _generator_states())
                outcome = self._capture()
            except Exception as error:
                outcome = f"running it again raised {error!r}"
        del self._good
        warnings.warn(f"training has gone non-finite, and {outcome}", CaptureWarning, stacklevel=3)


def _copied(tree: Any, device: str | None = None) -> Any:
    tensors = (leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor))
    copies = {
        id(each): each.detach()
        .to(device or each.device, copy=True)
        .requires_grad_(each.requires_grad)
        for each in tensors
    }
    return copy.deepcopy(tree, copies)


def _non_finite(tree: Any) -> set[str]:
    """Return the paths of the leaves that are not finite."""
    return {
        _pytree.keystr(path)
        for path, leaf in _pytree.tree_leaves_with_path(tree)
        if (
            isinstance(leaf, torch.Tensor)
            and leaf.is_floating_point()
            and not leaf.isfinite().all()
        )
        or (isinstance(leaf, float) and not np.isfinite(leaf))
    }


def _generator_states() -> tuple[Any, ...]:
    gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), gpu


def _set_generator_states(states: tuple[Any, ...]) -> None:
    python, numpy, cpu, gpu = states
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(cpu)
    if gpu is not None:
        torch.cuda.set_rng_state(gpu)
