"""Tells a guard what has changed in a training state, and which of it is no longer finite."""

import collections
import contextlib
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from ._failures import nan_or_infinity
from ._rewind import is_small, tensors_in

Named = dict[str, torch.Tensor]


class Watch:
    """Follows the parameters and their gradients from one look to the next.

    It goes by version counters, and by a hook on each optimizer, since an update through `.data` or
    by a fused kernel need not move those.
    """

    def __init__(self, state: Mapping[str, Any], after_update: Callable[[], None]) -> None:
        """`after_update` is a method, which runs after each optimizer's step."""
        self._state = state
        self._stepped: dict[Optimizer, bool] = {}
        """False for a step that a GradScaler has made a fused optimizer skip."""
        self._is_on = True
        watch, callback = weakref.ref(self), weakref.WeakMethod(after_update)

        def note_step(optimizer: Optimizer, args: object, kwargs: object) -> None:
            if (self := watch()) and self._is_on and (notify := callback()) and not _in_a_graph():
                self._stepped[optimizer] = not getattr(optimizer, "found_inf", False)
                notify()

        for each in state.values():
            inner = getattr(each, "optimizer", each)  # Accelerate wraps them.
            if isinstance(each, Optimizer) and hasattr(inner, "_optimizer_step_post_hooks"):
                inner.register_step_post_hook(torch.compiler.disable(note_step))
        self.list_tensors()
        self._marks = self._take_marks()

    def list_tensors(self) -> None:
        """Find the modules and parameters anew, which takes too long for every step."""
        roots = {key: each for key, each in self._state.items() if isinstance(each, Module)}
        self.modules = {
            name: module
            for key, root in roots.items()
            for name, module in root.named_modules(prefix=key)
        }
        self._trained = _ids_in(
            each for each in self._state.values() if isinstance(each, Optimizer)
        )
        self.parameters = {
            name: each
            for name, each in tensors_in(self._state)
            if isinstance(each, torch.nn.Parameter) or id(each) in self._trained
        }

    def stop(self) -> None:
        """The hooks only fall idle, because an optimizer may be going through them just now."""
        self._is_on, self.parameters, self.modules = False, {}, {}

    def look(self) -> tuple[Named, list[torch.Tensor]]:
        """Return the parameters that have changed, and those whose gradients have."""
        before, self._marks = self._marks, self._take_marks()
        updated = _ids_in(each for each, has_run in self._stepped.items() if has_run)
        skipped = _ids_in(self._stepped) - updated
        self._stepped.clear()
        changed, with_other_gradients = {}, []
        for name, each in self.parameters.items():
            (version, gradient), now = before.get(name, self._marks[name]), self._marks[name]
            if id(each) in updated or (version != now[0] and id(each) not in skipped):
                changed[name] = each
            if gradient != now[1]:
                with_other_gradients.append(each)
        return changed, with_other_gradients

    def gradients(self, is_scaled: bool) -> Named:
        """A scaled one that no optimizer clears would keep its first overflow for good."""
        return {
            f"{name}.grad": each.grad
            for name, each in self.parameters.items()
            if each.grad is not None
            and not (is_scaled and self._trained and id(each) not in self._trained)
        }

    def small_buffers(self) -> Named:
        return {
            f"{prefix}.{name}": each
            for prefix, module in self.modules.items()
            for name, each in module._buffers.items()
            if each is not None and is_small(each)
        }

    @contextlib.contextmanager
    def keeping_a_bad_gradient(self) -> Iterator[list[torch.Tensor]]:
        """Yield a list that gets a copy of the first one, which the block may go on to clear."""
        kept: list[torch.Tensor] = []

        def keep(parameter: Any) -> None:
            with _disable_current_modes():
                is_first = not kept and bool(non_finite({"": parameter.grad}))
            if is_first:
                kept.append(parameter.grad.detach().clone())

        uncompiled = torch.compiler.disable(keep)
        with contextlib.ExitStack() as hooks:
            for each in self.parameters.values():
                if each.requires_grad and each.is_leaf:
                    hooks.enter_context(each.register_post_accumulate_grad_hook(uncompiled))
            yield kept

    def _take_marks(self) -> dict[str, tuple[int, object]]:
        return {
            name: (
                0 if each.is_inference() else each._version,
                None if each.grad is None else (id(each.grad), each.grad._version),
            )
            for name, each in self.parameters.items()
        }


def _ids_in(optimizers: Iterable[Optimizer]) -> set[int]:
    groups = (group for each in optimizers for group in each.param_groups)
    return {id(each) for group in groups for each in group["params"]}


def _in_a_graph() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@torch.no_grad()
def non_finite(tensors: Mapping[str, torch.Tensor]) -> list[str]:
    """Return the names of those with a NaN or an infinity. If there is none, it reads each tensor
    once, and waits once for each GPU."""
    groups = collections.defaultdict(list)
    for each in tensors.values():
        if each.is_floating_point() or each.is_complex():
            values = each._values() if each.is_sparse else each
            values = values if values.layout == torch.strided else values.to_dense()
            groups[each.device, each.dtype].append(
                values if values.itemsize > 1 else values.float()
            )
    totals = collections.defaultdict(list)
    for (device, _), group in groups.items():
        # On the CPU a sum is the quickest pass. On a GPU the norms take one launch.
        parts = (
            [each.sum() for each in group] if device.type == "cpu" else torch._foreach_norm(group)
        )
        totals[device].append(torch.stack(parts).isfinite().all())
    if all(torch.stack(each).all() for each in totals.values()):
        return []
    # A total can overflow although its terms are finite.
    return [name for name, each in tensors.items() if nan_or_infinity(each) is not None]


def scalers_in_use() -> list[GradScaler]:
    """Search the process, for a loop that has not listed its own. Accelerate hides one."""
    found = (each for each in gc.get_objects() if issubclass(type(each), GradScaler))
    return [each for each in found if getattr(each, "_scale", None) is not None]
