"""Loads a trace's inputs and runs its ops, one at a time.

A run leaves the process's generators, default dtype and autocast state as it found them.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .. import _core, _memory
from .._digest import digest
from .._store import Store
from ..errors import GuardError, InvalidArgumentError
from ._graph import (
    READ,
    Graph,
    Op,
    call_of,
    decoded,
    generator_of,
    is_tensor,
    overload_of,
    results_of,
)
from ._op_recorder import OpRecorder

Tensors = dict[int, torch.Tensor]


def load_inputs(
    graph: Graph,
    store: Store | None,
    given: Mapping[str, torch.Tensor],
    device: torch.device | None,
) -> Tensors:
    """Inputs that shared a storage do so again."""
    names = [each.name for each in graph.inputs]
    for name in given.keys() - set(names):
        raise InvalidArgumentError(f"the trace has no input {name!r}{_core.suggest(name, names)}")
    storages = {
        # The inputs need not cover it, and the rest must not be this process's old memory.
        memory: torch.zeros(
            size, dtype=torch.uint8, device=device or graph.values[memory].device
        ).untyped_storage()
        for memory, size in graph.core.input_memories().items()
    }
    if store is not None:
        buffers = {memory: _memory.buffer_of(each) for memory, each in storages.items()}
        graph.core.read_inputs(store._core, buffers)

    tensors = {}
    for name, value, data in graph.inputs:
        if data is None and name not in given:
            raise InvalidArgumentError(f"the trace holds no data for {name!r}; pass it in `inputs`")
        layout, _, memory = graph.values[value]
        tensors[value] = _memory.view(storages[memory], layout)
    for name, value, _ in graph.inputs:
        if name in given:
            _overwrite(tensors[value], given[name], name)
    return tensors


def _overwrite(target: torch.Tensor, source: torch.Tensor, name: str) -> None:
    if (source.shape, source.dtype) != (target.shape, target.dtype):
        raise InvalidArgumentError(
            f"the input {name!r} is {source.dtype} {list(source.shape)}, and the trace is for "
            f"{target.dtype} {list(target.shape)}; record it again for those"
        )
    first = tuple(slice(None, 1 if stride == 0 else None) for stride in target.stride())
    if not source[first].expand_as(source).equal(source) and 0 in target.stride():
        raise InvalidArgumentError(
            f"the input {name!r} was expanded; give one that repeats in the same way"
        )
    target[first].copy_(source.detach()[first])


def swap_rng_state(state: torch.Tensor, device: str) -> torch.Tensor:
    generator = generator_of(torch.device(device))
    before = generator.get_state()
    generator.set_state(state.cpu().clone())
    return before


def swap_default_dtype(dtype: torch.dtype) -> torch.dtype:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    return before


@contextlib.contextmanager
def as_recorded(graph: Graph) -> Iterator[None]:
    """With the trace's default dtype, and without autocast, whose casts are ops of the trace."""
    dtype = swap_default_dtype(graph.default_dtype())
    try:
        with torch._C._DisableAutocast():
            yield
    finally:
        torch.set_default_dtype(dtype)


@contextlib.contextmanager
def _drawing_as_recorded(op: Op, tensors: Tensors) -> Iterator[None]:
    if op.rng_state is None:
        yield
        return
    before = swap_rng_state(tensors[op.rng_state], op.rng_device)
    try:
        yield
    finally:
        swap_rng_state(before, op.rng_device)


class Run:
    """Iterating runs the ops. It yields each position before its op, and the count at the end."""

    def __init__(
        self,
        graph: Graph,
        inputs: Tensors,
        *,
        is_guarded: bool = True,
        device: torch.device | None = None,
        recorder: OpRecorder | None = None,
    ) -> None:
        self.graph, self.tensors = graph, inputs
        self.position = 0
        self._is_guarded, self._device, self._recorder = is_guarded, device, recorder

    def __iter__(self) -> Iterator[int]:
        ops = self.graph.ops
        last_reads = {value: position for position, op in enumerate(ops) for value in op.reads()}
        last_reads |= {output.value: len(ops) for output in self.graph.outputs}
        for self.position, op in enumerate(ops):
            yield self.position
            # One op late, so that whoever iterates can still look at what the last one did.
            for value in ops[self.position - 1].reads() if self.position else ():
                if last_reads[value] < self.position:
                    self.tensors.pop(value, None)
            with as_recorded(self.graph), _drawing_as_recorded(op, self.tensors):
                self._step(op)
        yield len(ops)

    def outputs(self) -> dict[str, torch.Tensor]:
        for _ in self:
            pass
        return self.finished_outputs()

    def finished_outputs(self) -> dict[str, torch.Tensor]:
        return {output.name: self.tensors[output.value] for output in self.graph.outputs}

    def _step(self, op: Op) -> None:
        if op.name == READ:
            if self._is_guarded:
                self._take(op.results, [digest(*decoded(op.arguments, self.tensors.__getitem__))])
            return

        def tensor_of(value: int) -> torch.Tensor:
            # An op such as t_() changes its tensor's layout, and the old value must keep its own.
            return self.tensors[value].detach() if value in op.writes else self.tensors[value]

        function = overload_of(op.name)
        args, kwargs = call_of(op, tensor_of)
        if self._device is not None and kwargs.get("device") is not None:
            kwargs["device"] = self._device
        with torch.set_grad_enabled(op.grad_mode):
            if self._recorder is None:
                returned = function(*args, **kwargs)
            else:
                returned = self._recorder.run(function, args, kwargs, op.origin)
        self._take(op.results, results_of(function, returned))

    def _take(self, recorded: Any, found: Any) -> None:
        if type(recorded) is list and len(recorded) in (0, len(found)):
            for pair in zip(recorded, found, strict=False):
                self._take(*pair)
        elif is_tensor(recorded):
            self.tensors[recorded[1]] = found
            shape = self.graph.values[recorded[1]].layout.shape
            if self._is_guarded and list(found.shape) != shape:
                self._refuse(f"the shape {list(found.shape)}", shape)
        elif type(recorded) is list:
            self._refuse(f"{len(found)} results", len(recorded))
        elif (
            self._is_guarded
            and recorded is not None
            and repr(found) != repr(decoded(recorded, int))
        ):
            self._refuse(repr(found), recorded)

    def _refuse(self, found: str, recorded: object) -> None:
        raise GuardError(
            f"{self.graph.core.describe(self.position)} gave {found}, not {recorded}, and the "
            "recorded code may have branched on that; record it again for these inputs"
        )
