"""Watches a training loop, and records the step at which it first goes non-finite.

The loop goes on as it would without the guard, also if the guard fails.
"""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import _pytree

from .._arguments import positive, text
from .._store import StoreLike, as_store
from ..errors import CaptureWarning, InvalidArgumentError
from ._failures import nan_or_infinity
from ._record import record
from ._rewind import SavedCall, SavedState, tensors_in
from ._trace import Trace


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
        store: StoreLike,
        name: str,
        step: Callable[..., Any],
        state: Mapping[str, Any],
        *,
        interval: int = 200,
    ) -> None:
        self.trace: Trace | None = None
        self.bad_step: int | None = None
        """Counted from 0 at this guard's first call."""
        self._store, self._name = as_store(store), text("name", name)
        self._step, self._state = step, state
        self._interval = positive("interval", interval)
        for key, each in state.items():
            if not hasattr(each, "load_state_dict"):
                raise TypeError(f"state[{key!r}] has no load_state_dict; put it in a module")
        self._good: SavedState | None = None
        self._known_bad: set[str] | None = None
        self._calls: list[SavedCall] = []
        self._steps = self._collectives = 0
        self._is_armed = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._giving_up_on_errors():
            if self._is_armed:
                self._before_step(args, kwargs)
        loss = self._step(*args, **kwargs)
        self._steps += 1
        outcome = None
        with self._giving_up_on_errors():
            if self._calls:
                outcome = self._after_step(loss)
        if outcome:
            self._disarm(f"training has gone non-finite, and {outcome}", stacklevel=3)
        return loss

    @contextlib.contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._disarm(f"the guard has stopped, because of {error!r}", stacklevel=5)

    def _disarm(self, reason: str, stacklevel: int) -> None:
        self._is_armed, self._good, self._calls = False, None, []
        warnings.warn(reason, CaptureWarning, stacklevel=stacklevel)

    def _before_step(self, args: Any, kwargs: Any) -> None:
        if not self._calls:
            if any(torch.nn.parameter.is_lazy(each) for _, each in tensors_in(self._state)):
                return
            if self._known_bad is None:
                self._known_bad = self._bad_tensors()  # Such as masks.
            self._good = SavedState(self._state)
        self._calls.append(SavedCall(*args, **kwargs))
        self._collectives = _count_collectives()

    def _after_step(self, loss: Any) -> str | None:
        if _count_collectives() != self._collectives:
            raise InvalidArgumentError(
                "the step talks to other ranks, so it cannot run again alone"
            )
        is_due = len(self._calls) >= self._interval
        if _is_bad(loss) or (is_due and self._has_gone_bad()):
            now, generators = SavedState(self._state), SavedCall()
            try:
                return self._capture()
            finally:
                now.restore()
                generators.restore()
        if is_due:
            self._good, self._calls = None, []
        return None

    def _bad_tensors(self) -> set[str]:
        """Not gradients: a GradScaler leaves infinite ones now and then, and skips the step."""
        return {name for name, each in tensors_in(self._state) if _is_bad(each)}

    def _has_gone_bad(self) -> bool:
        return bool(self._bad_tensors() - (self._known_bad or set()))

    def _repeat(self, calls: list[SavedCall]) -> Iterator[Any]:
        """From the last good state. Yields the losses."""
        assert self._good is not None
        self._good.restore()
        for call in calls:
            args, kwargs = call.restore()
            yield self._step(*args, **kwargs)

    def _capture(self) -> str:
        verdicts = (_is_bad(loss) or self._has_gone_bad() for loss in self._repeat(self._calls))
        bad = next((number for number, is_bad in enumerate(verdicts) if is_bad), None)
        if bad is None:
            return "it did not happen again; give the guard all state that a step changes"
        for _ in self._repeat(self._calls[:bad]):
            pass
        self.bad_step = self._steps - len(self._calls) + bad
        args, kwargs = self._calls[bad].restore()
        modules = {k: each for k, each in self._state.items() if isinstance(each, torch.nn.Module)}
        with record(self._store, self._name, modules) as recording:
            if isinstance(loss := self._step(*args, **kwargs), torch.Tensor):
                recording.output("loss", loss)
        self.trace = recording.trace
        if self.trace is None:
            return "its step could not be recorded"
        return f"step {self.bad_step} is in the trace {self._name!r}; run tensorcas repro on it"


def _count_collectives() -> int:
    """One that ran again would hang, or be paired with another step of the other ranks."""
    groups = dist.distributed_c10d._world.pg_map if dist.is_available() else {}
    return sum(each._get_sequence_number_for_group() for each in groups if each.size() > 1)  # type: ignore[attr-defined,unused-ignore]


def _is_bad(tree: Any) -> bool:
    return any(
        nan_or_infinity(leaf) is not None
        if isinstance(leaf, torch.Tensor)
        else isinstance(leaf, float) and not math.isfinite(leaf)
        for leaf in _pytree.tree_leaves(tree)
    )
