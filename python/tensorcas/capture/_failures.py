"""Defines the ways in which a trace can fail.

Each can judge a candidate of a search, and write the same check as code for a repro.
"""

import abc
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch

from .._core import Sighting
from ..errors import Error
from ._execute import as_recorded
from ._graph import values_in
from ._replay import Replayable


class Verdict(NamedTuple):
    signature: str
    """Two traces fail in the same way if this is equal."""
    suspect: int | None = None
    """The position of the op to blame."""


class Failure(abc.ABC):
    """The base class of the kinds of fault that `Trace.minify` can look for."""

    compares: ClassVar[bool] = False
    """If so, ops that draw random numbers are first replaced by their results."""

    @abc.abstractmethod
    def judge(self, trace: Replayable) -> Verdict | None: ...

    def code(self) -> str:
        """Return the end of a repro, which has `run(*inputs)` and `inputs()`."""
        return "print(run(*inputs()))\n"


@dataclass(frozen=True)
class NonFinite(Failure):
    """An output holds a NaN, or an infinity that an op made."""

    def judge(self, trace: Replayable) -> Verdict | None:
        run, graph = trace._run({}), trace._graph
        sightings: list[Sighting] = []
        for position in run:
            values = [each.value for each in graph.inputs]
            if position > 0:
                op = graph.ops[position - 1]
                made = (each for each in values_in(op.results) if graph.values[each].memory == each)
                values = [*op.writes, *made]
            for value in values:
                tensor = run.tensors[value]  # An op may return None in a tensor's place.
                if tensor is not None and (has_nan := nan_or_infinity(tensor)) is not None:
                    sightings.append(Sighting(position - 1 if position else None, value, has_nan))
        if (culprit := graph.core.blame(sightings)) is None:
            return None
        gives_nan = any(each.op == culprit and each.has_nan for each in sightings)
        what = "NaN" if gives_nan else "an infinity"
        return Verdict(f"op {graph.ops[culprit].origin.position} gives {what}", culprit)

    def code(self) -> str:
        return (
            "for output in run(*inputs()):\n"
            "    assert output.isfinite().all(), f'not finite: {output}'\n"
        )


def nan_or_infinity(tensor: torch.Tensor) -> bool | None:
    """True for a NaN, False for only infinities, and None if all values are finite."""
    if not tensor.numel() or not (tensor.is_floating_point() or tensor.is_complex()):
        return None
    tensor = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    extremes = torch.stack(torch.aminmax(tensor if tensor.element_size() > 1 else tensor.float()))
    return None if extremes.isfinite().all() else bool(extremes.isnan().any())


@dataclass(frozen=True)
class Raises(Failure):
    """An op raises an exception."""

    def judge(self, trace: Replayable) -> Verdict | None:
        run = trace._run({})
        try:
            run.outputs()
        except Error:
            raise
        except Exception as error:
            message = "".join(each for each in str(error).partition("\n")[0] if not each.isdigit())
            op = trace.ops[run.position].origin.position
            return Verdict(f"op {op} raises {type(error).__name__}: {message}", run.position)
        return None


@dataclass(frozen=True)
class _Comparison(Failure):
    compares: ClassVar[bool] = True
    tolerance: float | None = field(default=None, kw_only=True)
    """The allowed difference, as a share of an output's largest value.

    The default is 0.001, or 0.05 for dtypes of 16 bits or fewer.
    """

    @abc.abstractmethod
    def other_outputs(self, trace: Replayable) -> Sequence[torch.Tensor]: ...

    @abc.abstractmethod
    def other_code(self) -> str: ...

    def judge(self, trace: Replayable) -> Verdict | None:
        expected = list(trace._run({}).outputs().values())
        try:
            found = self.other_outputs(trace)
        except Exception as error:
            return Verdict(f"it raises {type(getattr(error, 'inner_exception', error)).__name__}")
        differs = any(differ(*pair, self.tolerance) for pair in zip(found, expected, strict=True))
        return Verdict("the results differ") if differs else None

    def code(self) -> str:
        return (
            f"{inspect.getsource(differ)}\n\n"
            f"for found, expected in zip({self.other_code()}, run(*inputs())):\n"
            f"    assert not differ(found, expected, {self.tolerance!r}), (found, expected)\n"
        )


def differ(found: torch.Tensor, expected: torch.Tensor, tolerance: float | None) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return True
    if not expected.numel() or not (expected.is_floating_point() or expected.is_complex()):
        return not found.cpu().equal(expected.cpu())
    if tolerance is None:
        tolerance = 0.001 if expected.element_size() > 2 else 0.05
    wide = torch.complex128 if expected.is_complex() else torch.float64
    found, expected = found.cpu().to(wide), expected.cpu().to(wide)
    scale = float(expected.abs().nan_to_num(0, 0, 0).max()) + 0.01
    return not found.allclose(expected, rtol=0, atol=tolerance * scale, equal_nan=True)


@dataclass(frozen=True)
class Compiled(_Comparison):
    """A backend of torch.compile raises, or gives other results than eager PyTorch."""

    backend: str | Callable[..., Any] = "inductor"
    options: dict[str, Any] | None = None

    def other_outputs(self, trace: Replayable) -> Sequence[torch.Tensor]:
        torch.compiler.reset()
        with as_recorded(trace._graph):
            module = trace.to_fx(guards=False)
            compiled = torch.compile(
                module, backend=self.backend, options=self.options, dynamic=False
            )
            outputs: Sequence[torch.Tensor] = compiled(*trace.inputs().values())
        return outputs

    def other_code(self) -> str:
        backend = repr(self.backend)
        if not isinstance(self.backend, str):
            backend = f"__import__('pkgutil').resolve_name({_name_of(self.backend)!r})"
        return f"torch.compile(run, backend={backend}, options={self.options!r})(*inputs())"


@dataclass(frozen=True)
class OnDevice(_Comparison):
    """The ops raise on another device, or give other results there."""

    device: str = "cuda"

    def other_outputs(self, trace: Replayable) -> Sequence[torch.Tensor]:
        return list(trace._run({}, self.device).outputs().values())

    def other_code(self) -> str:
        return f"run(*inputs({self.device!r}), device={self.device!r})"


@dataclass(frozen=True)
class Predicate(Failure):
    function: Callable[[Any], object]

    def __repr__(self) -> str:
        return _name_of(self.function)

    def judge(self, trace: Replayable) -> Verdict | None:
        return Verdict("the predicate holds") if self.function(trace) else None


def _name_of(function: object) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{getattr(named, '__qualname__', '')}"


def failure_of(trace: Replayable, failure: Failure | Callable[[Any], object] | None) -> Failure:
    if failure is None:
        has_raised = any(note.startswith(("it raised", "it fails: Raises")) for note in trace.notes)
        return Raises() if has_raised else NonFinite()
    if isinstance(failure, type) and issubclass(failure, Failure):
        return failure()
    if not isinstance(failure, Failure) and not callable(failure):
        raise TypeError(f"failure must be a Failure or a function, not {type(failure).__name__}")
    return failure if isinstance(failure, Failure) else Predicate(failure)
