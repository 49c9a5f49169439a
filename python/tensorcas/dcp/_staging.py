"""The part of dcp.async_save that runs in its call.

DCP stages before it plans. So this plans as the default planner would, and stages those shards. The
real planner later sees the live tensors, of which it may use only the shapes.
"""

import copy
import threading
import warnings
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItemType

from .. import _core
from ..errors import InvalidArgumentError
from ._shards import Destination, identity_of, make_part, tensors_of

_arrived = threading.local()


class Staged:
    def __init__(self, to: Destination, state: dict[str, Any]) -> None:
        planner = DefaultSavePlanner()
        planner.set_up_planner(state)
        plan = planner.create_local_plan()
        tensors = tensors_of(plan, planner)
        self._objects = {item.index for item in plan.items if item.type == WriteItemType.BYTE_IO}
        self._shards = {
            item.index: (position, identity_of(tensor))
            for position, (item, tensor) in enumerate(tensors)
        }
        self._part = make_part(to, plan, tensors, staged=True)

    def part_for(self, plan: SavePlan, planner: SavePlanner) -> _core.Part:
        for item in plan.items:
            if item.type == WriteItemType.BYTE_IO and item.index not in self._objects:
                _refuse_planner(item.index.fqn)
        kept = []
        for item, tensor in tensors_of(plan, planner):
            position, identity = self._shards.get(item.index, (0, None))
            if identity != identity_of(tensor):
                _refuse_planner(item.index.fqn)
            kept.append(position)
        self._part.keep_only(kept)
        return self._part


def stage(to: Destination, state: dict[str, Any]) -> dict[str, Any]:
    """Return a state dict that hands what was staged to the thread that saves it."""
    outcome: Staged | Exception
    try:
        state = _frozen(state)
        outcome = Staged(to, state)
    except Exception as error:  # If it were raised now, the other ranks would wait for good.
        outcome = error
    return {**state, **{key: _Carrier(state[key], outcome) for key in list(state)[:1]}}


def take_staged() -> Staged | Exception | None:
    """Return what came with the state dict that this thread has begun to save, once."""
    carrier: _Carrier | None = vars(_arrived).pop("carrier", None)
    return carrier.unload() if carrier else None


class _Carrier:
    """A Stateful. dcp.save asks it for its value, on its own thread, before all else."""

    def __init__(self, value: object, outcome: Staged | Exception) -> None:
        self._value = value
        self._outcome: Staged | Exception | None = outcome
        self._has_arrived = False

    def __del__(self) -> None:
        if self._has_arrived and self._outcome is not None:
            warnings.warn(
                "a tensorcas.dcp.Writer staged a save for another kind of writer, which may have "
                "saved later values; pass it as storage_writer, and not as async_stager",
                RuntimeWarning,
                stacklevel=1,
            )

    def unload(self) -> Staged | Exception | None:
        outcome, self._outcome = self._outcome, None
        return outcome

    def state_dict(self) -> object:
        if self._has_arrived:
            raise InvalidArgumentError("this state dict was saved already; stage it again")
        _arrived.carrier, self._has_arrived = self, True
        return self._value

    def load_state_dict(self, state: object) -> NoReturn:
        raise InvalidArgumentError("a staged state dict can only be saved")

    def __reduce__(self) -> NoReturn:
        raise InvalidArgumentError(
            "what tensorcas has staged cannot go to another process, and needs no GIL; use "
            "AsyncCheckpointerType.THREAD, or pass async_stager=DefaultStager(...)"
        )


def _frozen(value: Any) -> Any:
    """Copy all but the tensors' values."""
    if isinstance(value, Mapping):
        return {key: _frozen(child) for key, child in value.items()}
    if type(value) is list:
        return [_frozen(child) for child in value]
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return value.detach()
    if isinstance(value, torch.Tensor) or hasattr(value, "__create_write_items__"):
        return value
    return copy.deepcopy(value)


def _refuse_planner(name: str) -> NoReturn:
    raise InvalidArgumentError(
        f"the planner makes {name!r} from tensors that training may have changed since async_save "
        "returned; use dcp.save, or pass async_stager=DefaultStager(...) to copy them first"
    )
