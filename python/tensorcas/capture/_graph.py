"""Gives a trace's ops as plain data, and converts their arguments to and from PyTorch's objects.

The fields are those of docs/format.md. Only ops that the dispatcher knows can be looked up.
"""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core
from .._core import Layout
from ..errors import FormatError

READ = "tensorcas::read"
DEFAULT = ("default", "")


class Value(NamedTuple):
    layout: Layout
    device: str
    memory: int


class Input(NamedTuple):
    name: str
    value: int
    data: bytes | None


class Origin(NamedTuple):
    position: int
    """Of the op as it was first recorded."""
    node: str
    """The autograd node that ran the op, or that the op made."""
    is_backward: bool
    module: str
    source: str


class Op(NamedTuple):
    name: str
    arguments: list[Any]
    results: list[Any]
    writes: list[int]
    grad_mode: bool
    rng_device: str
    rng_state: int | None
    origin: Origin

    def reads(self) -> list[int]:
        return [*values_in(self.arguments), *([] if self.rng_state is None else [self.rng_state])]


class Output(NamedTuple):
    name: str
    value: int
    digest: str


class Graph:
    def __init__(self, core: _core.Trace) -> None:
        self.core = core
        # The core has checked it, and written it anew with nothing but plain data.
        self._dtype_name, values, inputs, ops, outputs, notes = pickle.loads(core.encode())
        self.values = [Value(Layout(*layout), *rest) for layout, *rest in values]
        self.inputs = [Input(*each) for each in inputs]
        self.ops = [Op(*each[:8])._replace(origin=Origin(*each[7])) for each in ops]
        self.has_digests = any(len(each) > 8 for each in ops)
        self.outputs = [Output(*each) for each in outputs]
        self.notes: list[str] = notes

    def default_dtype(self) -> torch.dtype:
        """Raises FormatError if this PyTorch lacks it."""
        dtype: torch.dtype = decoded(("dtype", self._dtype_name), int)
        return dtype


def is_tensor(argument: Any) -> bool:
    """Whether it is ("%", value)."""
    return type(argument) is tuple and argument[0] == "%"


def values_in(arguments: Sequence[Any]) -> Iterator[int]:
    for argument in arguments:
        if type(argument) is list:
            yield from values_in(argument)
        elif is_tensor(argument):
            yield argument[1]


def encoded(argument: Any, value_of: Callable[[torch.Tensor], Any]) -> Any:
    match argument:
        case None | bool() | float() | str():
            return argument
        case int() if -(2**63) <= argument < 2**63:
            return argument
        case torch.Tensor():
            return value_of(argument)
        case list() | tuple():
            return [encoded(each, value_of) for each in argument]
        case complex():
            return "complex", argument.real, argument.imag
        case torch.dtype() | torch.layout() | torch.memory_format() | torch.device():
            return type(argument).__name__, str(argument).removeprefix("torch.")
        case torch.Generator():
            return None  # A replay gives its state to the default generator.
    return "unsupported", "".join(filter(str.isascii, type(argument).__name__))


def decoded(argument: Any, tensor_of: Callable[[int], Any]) -> Any:
    match argument:
        case list():
            return [decoded(each, tensor_of) for each in argument]
        case ("%", value):
            return tensor_of(value)
        case ("complex", real, imaginary):
            return complex(real, imaginary)
        case ("device", name):
            return torch.device(name)
        case (kind, name):
            symbol = vars(torch).get(name)
            if kind not in ("dtype", "layout", "memory_format") or type(symbol).__name__ != kind:
                raise FormatError(f"PyTorch {torch.__version__} has no {kind} {name!r}; upgrade it")
            return symbol
    return argument


@functools.cache
def overload_of(name: str) -> Any:
    """Only what the dispatcher knows: TorchScript has more ops, and some of those open files."""
    space, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    if not packet or not torch._C._dispatch_has_kernel(name):
        raise FormatError(
            f"this process has no op {name}; import what defines it, or use the PyTorch that "
            "recorded it"
        )
    return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def call_of(op: Op, tensor_of: Callable[[int], Any]) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments by position and by keyword."""
    args: list[Any] = []
    kwargs = {}
    parameters = overload_of(op.name)._schema.arguments
    if len(op.arguments) > len(parameters):
        raise FormatError(f"{op.name} has fewer arguments here; use the PyTorch that recorded it")
    for position, (parameter, argument) in enumerate(zip(parameters, op.arguments, strict=False)):
        if argument == DEFAULT:
            continue
        if parameter.kwarg_only or position > len(args):
            kwargs[parameter.name] = decoded(argument, tensor_of)
        else:
            args.append(decoded(argument, tensor_of))
    return args, kwargs


def results_of(function: Any, returned: Any) -> list[Any]:
    count = len(function._schema.returns)
    return [returned] if count == 1 else list(returned or ())


def generator_of(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[
        torch.cuda.current_device() if device.index is None else device.index
    ]
