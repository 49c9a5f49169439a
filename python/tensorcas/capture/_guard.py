"""Watches a training loop, and records the step at which it first goes non-finite.

The loop goes on as it would without the guard, also if the guard fails.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.utils import _pytree

from .._arguments import positive, text
from .._store import StoreLike, as_store
from ..errors import CaptureWarning, InvalidArgumentError
from ._failures import nan_or_infinity
from ._record import record
from ._rewind import SavedCall, SavedSettings, SavedSmallState, SavedState, scalers_in, tensors_in
from ._trace import Trace
from ._watch import Watch, non_finite, scalers_in_use

_MOVE_IT = "move optimizer.step(), and all else that changes the state, into the guarded function"


class _Step(NamedTuple):
    call: SavedCall
    settings: SavedSettings


class Guard:
    """Wraps a training step, and records the first step that makes a NaN or an infinity.

    Call the guard in place of the step. After each step, it checks the loss and each parameter's
    gradient or new value. If one is not finite, it goes back, runs the bad step again and records
    it. Then it restores the state as it found it, warns, and stops watching. An overflow that a
    smaller loss scale cures does not count.

    Args:
        name: The name under which to store the trace.
        step: A function that takes a batch, runs the forward and the backward pass, and returns the
            loss. It may update the weights too. It must be safe to run more than once.
        state: Everything that training changes, such as modules, optimizers, schedulers and a
            GradScaler.
        interval: The number of steps after which the whole state is checked and copied again.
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
        """The trace of the bad step, once there is one."""
        self.bad_step: int | None = None
        """The number of the bad step, counted from 0 at this guard's first call."""
        self._store, self._name = as_store(store), text("name", name)
        self._step, self._state = step, state
        self._interval = positive("interval", interval)
        for key, each in state.items():
            if not hasattr(each, "load_state_dict"):
                raise TypeError(f"state[{key!r}] has no load_state_dict; put it in a module")
        self._watch: Watch | None = None
        self._known_bad: set[str] = set()
        self._good: SavedState | None = None
        self._since_good: list[_Step] = []
        self._before_last: SavedSmallState | None = None
        self._steps = self._collectives = 0
        self._is_armed = True
        self._is_in_a_call = False
        self._loop_updates_weights = False
        """If so, running the steps since the good state again would give other weights."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._is_in_a_call = True
        try:
            self._check(lambda: self._before_step(args, kwargs))
            loss = self._step(*args, **kwargs)
            self._steps += 1
            self._check(lambda: self._after_step(loss))
        finally:
            self._is_in_a_call = False
        return loss

    def _check(self, check: Callable[[], str | None]) -> None:
        """Stop, with a warning, if the check finds a fault or fails itself."""
        if not self._is_armed:
            return
        try:
            if (outcome := check()) is None:
                return
            reason = f"training has gone non-finite, and {outcome}"
        except Exception as error:
            reason = f"the guard has stopped, because of {error!r}"
        self._is_armed, self._good, self._since_good, self._before_last = False, None, [], None
        if self._watch is not None:
            self._watch.stop()
        warnings.warn(reason, CaptureWarning, stacklevel=3)

    def _after_update(self) -> None:
        if not self._is_in_a_call and (watch := self._watch):
            self._check(lambda: self._check_the_loops_work(watch.look()[0]))

    def _check_the_loops_work(self, changed: Mapping[str, torch.Tensor]) -> str | None:
        self._loop_updates_weights |= bool(changed)
        if not (bad := self._newly_bad(changed)):
            return None
        self.bad_step = self._steps - 1
        return (
            f"{bad[0]!r} did so outside the guarded function, after step {self.bad_step}; to "
            f"record that, {_MOVE_IT}"
        )

    def _before_step(self, args: Any, kwargs: Any) -> str | None:
        if self._watch is None:
            if any(torch.nn.parameter.is_lazy(each) for _, each in tensors_in(self._state)):
                return None
            self._known_bad = set(self._bad_state())  # Such as masks.
            self._watch = Watch(self._state, self._after_update)
        changed, cleared = self._watch.look()
        if outcome := self._check_the_loops_work(changed):
            return outcome
        if not self._since_good:
            self._watch.list_tensors()
            self._good = SavedState(self._state)
        self._before_last = SavedSmallState(self._state, self._watch.modules.values())
        step = _Step(SavedCall(*args, **kwargs), SavedSettings(self._state, cleared))
        self._since_good.append(step)
        self._collectives = _count_collectives()
        return None

    def _after_step(self, loss: Any) -> str | None:
        if (watch := self._watch) is None:
            return None
        if _count_collectives() != self._collectives:
            raise InvalidArgumentError(
                "the step talks to other ranks, so it cannot run again alone"
            )
        updated = watch.look()[0]
        # A bad gradient shows in the parameter once that has been updated.
        gradients = {
            k: v for k, v in self._gradients().items() if k[: -len(".grad")] not in updated
        }
        is_due = len(self._since_good) >= self._interval
        if (
            _is_bad(loss)
            or self._newly_bad(updated | gradients | watch.small_buffers())
            or self._since_good[-1].settings.scale_has_fallen()
            or (is_due and self._bad_state())
        ):
            if not updated and not scalers_in(self._state) and (hidden := scalers_in_use()):
                self._state = {**self._state, **{f"scaler {id(each)}": each for each in hidden}}
                is_due = True  # The good state lacks them.
            now, generators = SavedState(self._state), SavedCall()
            try:
                if outcome := self._capture(now, bool(updated)):
                    return outcome
            finally:
                now.restore()
                generators.restore()
                watch.look()
        if is_due:
            self._good, self._since_good = None, []
        return None

    def _newly_bad(self, tensors: Mapping[str, torch.Tensor]) -> list[str]:
        return non_finite({k: each for k, each in tensors.items() if k not in self._known_bad})

    def _bad_state(self) -> list[str]:
        return self._newly_bad(dict(tensors_in(self._state)))

    def _gradients(self) -> dict[str, torch.Tensor]:
        assert self._watch is not None
        return self._watch.gradients(is_scaled=bool(scalers_in(self._state)))

    def _capture(self, now: SavedState, has_updated: bool) -> str | None:
        """Return None if there was only an overflow, of the kind that a GradScaler expects."""
        last, bad = self._steps - 1, self._bad_state()
        if not has_updated or self._loop_updates_weights:
            # The weights are still those that the step began with, so it can run again by itself.
            self._rewind_last_step(now)
            if not self._bad_state():
                if self._goes_bad(self._since_good[-1].call):
                    self._rewind_last_step(now)
                    return self._record(last, self._since_good[-1].call)
                if scalers_in(self._state) and not has_updated and not bad:
                    return None
        if has_updated or not self._loop_updates_weights:
            first = self._steps - len(self._since_good)
            if (number := self._first_bad_step()) is not None:
                for _ in self._repeat(self._since_good[:number]):
                    pass
                self._since_good[number].settings.restore()
                return self._record(first + number, self._since_good[number].call)
        advice = "give the guard all state that a step changes"
        return (
            f"it did not happen again when the guard went back from step {last}; "
            f"{_MOVE_IT if self._loop_updates_weights else advice}"
        )

    @torch.no_grad()
    def _rewind_last_step(self, now: SavedState) -> None:
        """The gradients that earlier steps accumulated are gone. They were finite, so zeros do."""
        assert self._before_last is not None and self._watch is not None
        now.restore()
        self._before_last.restore()
        self._since_good[-1].settings.restore()
        for each in self._watch.parameters.values():
            if each.grad is not None:
                each.grad.zero_()
        for scaler in scalers_in(self._state):
            # No scale cures a division by zero, and this one cures any ordinary overflow.
            scale = min(scaler.get_scale(), 1) / 1024
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale})
            scaler._per_optimizer_states.clear()

    def _goes_bad(self, call: SavedCall) -> bool:
        assert self._watch is not None
        args, kwargs = call.restore()
        with self._watch.keeping_a_bad_gradient() as kept:
            loss = self._step(*args, **kwargs)
        return bool(kept or _is_bad(loss) or self._bad_state() or non_finite(self._gradients()))

    def _repeat(self, steps: list[_Step]) -> Iterator[None]:
        """From the last good state. It yields after each step."""
        assert self._good is not None
        self._good.restore()
        for call, settings in steps:
            settings.restore()
            args, kwargs = call.restore()
            self._step(*args, **kwargs)
            yield

    def _first_bad_step(self) -> int | None:
        """Before the last one, only what is not checked at every step can have gone bad."""
        *earlier, last = self._since_good
        for number, _ in enumerate(self._repeat(earlier)):
            if self._bad_state():
                return number
        last.settings.restore()
        return len(earlier) if self._goes_bad(last.call) else None

    def _record(self, number: int, call: SavedCall) -> str:
        assert self._watch is not None
        self.bad_step = number
        args, kwargs = call.restore()
        modules = {k: each for k, each in self._state.items() if isinstance(each, torch.nn.Module)}
        with (
            self._watch.keeping_a_bad_gradient() as kept,
            record(self._store, self._name, modules) as recording,
        ):
            if isinstance(loss := self._step(*args, **kwargs), torch.Tensor):
                recording.output("loss", loss)
            for each in kept:
                recording.output("first bad gradient", each)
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
