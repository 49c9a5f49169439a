"""Holds the part of a trace that can be inspected and replayed.

The failures, the search and the repro writer build on this, and `Trace` adds them as methods.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Literal, Self

import torch

from .. import _core, _memory
from .._store import Store
from ..errors import CaptureWarning, InvalidArgumentError
from ._execute import Run, Tensors, load_inputs
from ._fx import to_fx
from ._graph import Graph, Op
from ._recheck import first_mismatch


class Replayable:
    """A recorded graph of ATen ops, with its inputs. Those are in the store, or, for a candidate
    of a search, in `data`."""

    def __init__(
        self,
        graph: Graph,
        store: Store | None,
        name: str,
        allow: Iterable[str] = (),
        data: Tensors | None = None,
    ) -> None:
        self.store, self.name = store, name
        self._graph, self._allow, self._data = graph, list(allow), data

    @classmethod
    def _load(cls, store: Store, name: str, allow: Iterable[str]) -> Self:
        return cls(Graph(_core.Trace.load(store._core, name)), store, name, allow)

    def __repr__(self) -> str:
        return f"<Trace {self.name!r}: {len(self.ops)} ops, {self.input_bytes} bytes of inputs>"

    @property
    def ops(self) -> list[Op]:
        """The ops in order, each with its `name`, its `arguments` and its `origin` in the code."""
        return self._graph.ops

    @property
    def notes(self) -> list[str]:
        return self._graph.notes

    @property
    def graph_address(self) -> str:
        """A hash of the ops, which does not depend on their data or their source lines."""
        return self._graph.core.graph_address().hex()

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self._graph.inputs]

    @property
    def output_names(self) -> list[str]:
        return [each.name for each in self._graph.outputs]

    @property
    def input_bytes(self) -> int:
        return sum(self._graph.values[each.value].layout.extent() for each in self._graph.inputs)

    def inputs(self, device: torch.device | str | None = None) -> dict[str, torch.Tensor]:
        """Return new copies of the inputs, in the order that `to_fx()` takes them."""
        tensors = self._inputs({}, device)
        return {each.name: tensors[each.value] for each in self._graph.inputs}

    def replay(
        self,
        inputs: Mapping[str, torch.Tensor] | None = None,
        *,
        device: torch.device | str | None = None,
        guards: bool = True,
    ) -> dict[str, torch.Tensor]:
        """Run the ops, and return the outputs by name. It changes none of the caller's tensors.

        On the recorded inputs, a CaptureWarning names outputs that are not as they were, or, if
        the trace has digests, the first op whose result is not.

        Args:
            inputs: Other values for some of the inputs, with the same shapes and dtypes.
            device: Where to run every op, instead of where it was recorded.
            guards: Raise GuardError if a value that left PyTorch, as by `.item()`, or a shape that
                depends on data, is not as recorded. Otherwise the recorded one stays in effect.
        """
        run = self._run(inputs or {}, device, guards)
        positions, is_compared = iter(run), not inputs and device is None
        odd = first_mismatch(run, positions) if is_compared and self._graph.has_digests else None
        if odd is not None:
            warnings.warn(
                f"op {odd}, {self._graph.core.describe(odd)}, is the first to differ from the "
                f"recorded run; capture.diverge(store, {self.name!r}) says more",
                CaptureWarning,
                stacklevel=2,
            )
        for _ in positions:
            pass
        outputs = run.finished_outputs()
        if is_compared and odd is None:
            self._compare(outputs)
        return outputs

    def to_fx(self, *, guards: bool = True) -> torch.fx.GraphModule:
        """Return a module that takes the inputs, changes some in place, and returns the outputs."""
        self._graph.core.check_replayable(self._allow)
        return to_fx(self._graph, guards)

    def show(self, format: Literal["text", "dot"] = "text") -> str:
        """Return the graph with a line for each op, or for Graphviz."""
        if format not in ("text", "dot"):
            raise InvalidArgumentError(f"format is {format!r}; use 'text' or 'dot'")
        return self._graph.core.dot() if format == "dot" else self._graph.core.text()

    def _inputs(
        self, given: Mapping[str, torch.Tensor], device: torch.device | str | None
    ) -> Tensors:
        place = None if device is None else torch.device(device)
        if self._data is None:
            return load_inputs(self._graph, self.store, given, place)
        tensors = {
            each.value: given.get(each.name, self._data[each.value]) for each in self._graph.inputs
        }
        return {value: tensor.to(place, copy=True) for value, tensor in tensors.items()}

    def _run(
        self,
        given: Mapping[str, torch.Tensor],
        device: torch.device | str | None = None,
        guards: bool = False,
    ) -> Run:
        self._graph.core.check_replayable(self._allow)
        place = None if device is None else torch.device(device)
        # A candidate's guards are for other values.
        is_guarded = guards and self._data is None
        return Run(self._graph, self._inputs(given, device), is_guarded=is_guarded, device=place)

    def _compare(self, outputs: Mapping[str, torch.Tensor]) -> None:
        changed = [
            name
            for name, _, digest in self._graph.outputs
            if digest and _core.digest_storage(_memory.extent_of(outputs[name])) != digest
        ]
        if changed:
            warnings.warn(
                f"{len(changed)} of the outputs, such as {changed[0]!r}, differ from the recorded "
                "run: this is another PyTorch build or thread count, an op is not deterministic, "
                "or something wrote to a tensor past PyTorch",
                CaptureWarning,
                stacklevel=3,
            )
