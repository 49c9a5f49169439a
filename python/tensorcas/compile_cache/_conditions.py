"""Finds, keeps and checks what a standalone graph takes for granted, such as that a size is even.

torch.compile checks such conditions outside the graph, so a standalone artifact has none. Here
they are Python expressions over `inputs`. They are kept after the end of the graph's pickle, where
PyTorch does not look, and so they follow it through every export and import.
"""

import contextlib
import functools
import json
import math
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import _core
from ..errors import InvalidArgumentError
from . import _hooks
from ._graphs import serving_only

_MARK = b"\n# tensorcas conditions: "
_PLACEHOLDER = re.compile(r"L\['t(\d+)'\]")
_NEEDLESS = re.compile(r"inputs\[\d+\]\.(stride\(\)\[\d+\]|storage_offset\(\)) == \d+|(\S+) == \2")
"""The graph asserts fixed strides itself, and takes any offset. The rest are always true."""

# Inductor names the inputs arg0_1 and on, or for training primals_1 and on.
_INPUT = rb"\n +(?:arg(\d+)_1|primals_(\d+))"
_SYMBOL = re.compile(_INPUT + rb': "Sym\((.*?)\)"')
"""An input that is a dynamic size, in the printed graph."""
_EXAMPLE = re.compile(
    _INPUT + rb" = (?:rand_strided\((\(.*?\)).* dtype=(torch\.\w+)\)|(-?\d+|False))"
)
"""An input's example, in the benchmark that ends Inductor's source. It rounds numbers."""
_CONSTANT = re.compile(rb"\] example_inputs\[(\d+)\]: (-?\d[\d.e+-]*|True|False)")
"""The exact number, in the lines that describe the graph's cache key."""

_on_inputs: ContextVar[Callable[[list[Any]], None] | None] = ContextVar("on_inputs", default=None)


def refusal(reason: str) -> InvalidArgumentError:
    advice = 'pass dynamic_shapes="from_example_inputs" to compile it for fixed sizes'
    return InvalidArgumentError(f"{reason}; {advice}")


@functools.cache
def _install() -> None:
    from torch._functorch import aot_autograd

    with contextlib.suppress(_hooks.MissingHookError):

        @_hooks.hook(aot_autograd, "process_inputs", "flat_args")
        def _(session: object, original: Any, *rest: Any, **more: Any) -> Any:
            result = original(*rest, **more)
            if notify := _on_inputs.get():
                notify(list(result[0] if isinstance(result, tuple) else result))
            return result


@contextlib.contextmanager
def watching_inputs() -> Iterator[list[list[Any]]]:
    """Yield a list that receives the symbolic inputs with which the block compiles its graph."""
    seen: list[list[Any]] = []

    def notify(inputs: list[Any]) -> None:
        if not seen:
            seen.append(inputs)
            # A cached graph restores only the conditions on sizes that are inputs themselves.
            if _symbols(inputs) - _symbols([x for x in inputs if isinstance(x, torch.SymInt)]):
                stack.enter_context(serving_only({}))

    _install()
    with contextlib.ExitStack() as stack:
        stack.callback(_on_inputs.reset, _on_inputs.set(notify))
        yield seen


def of_graph(
    graph: torch.fx.GraphModule, examples: Sequence[Any], seen: list[list[Any]], is_static: bool
) -> list[str]:
    """Collect the conditions of both the tracing that made the graph and its compilation."""
    examples = tree_leaves(list(examples))
    if not is_static and (not seen or len(seen[0]) < len(examples)):
        raise refusal(f"PyTorch {torch.__version__} does not tell which sizes the graph is for")
    fixed = [_example_of(each) for each in examples]
    compiled = fixed if is_static else seen[0][len(seen[0]) - len(examples) :]
    traced = tree_leaves(
        [
            node.meta.get("example_value", node.meta.get("val"))
            for node in graph.graph.find_nodes(op="placeholder")
        ]
    )
    values = [*enumerate(compiled)]
    if len(traced) == len(examples):
        values += [
            (at, x) for at, x in enumerate(traced) if isinstance(x, torch.Tensor | torch.SymInt)
        ]

    conditions = []
    by_environment: dict[Any, list[tuple[int, Any]]] = {}
    for at, value in values:
        if isinstance(value, torch.Tensor):
            conditions.append(f"inputs[{at}].dim() == {value.dim()}")
            conditions.append(f"inputs[{at}].dtype == {value.dtype}")
        if sizes := _symbolic_parts(value):
            by_environment.setdefault(sizes[0].node.shape_env, []).append((at, value))
        elif isinstance(value, torch.Tensor) and not value.is_nested:
            conditions.append(f"inputs[{at}].size() == {tuple(value.size())}")
        elif type(value) in (int, float, bool, str) and value == value:
            conditions.append(f"inputs[{at}] == {value!r}")
    for environment, own in by_environment.items():
        conditions += _guards(environment, own, is_static)
    conditions = [each for each in dict.fromkeys(conditions) if not _NEEDLESS.fullmatch(each)]

    try:
        broken = None if any(map(_symbolic_parts, fixed)) else first_broken(conditions)(fixed)
    except NameError as error:
        raise refusal(f"a condition on the graph's sizes cannot be kept ({error})") from None
    if broken:
        raise InvalidArgumentError(
            f"the graph was traced under the condition {broken}, which the example inputs break; "
            "pass the inputs that it was traced with"
        )
    return conditions


def _guards(environment: Any, values: list[tuple[int, Any]], is_static: bool) -> list[str]:
    from torch._dynamo.source import LocalSource

    ours, guards = _symbols([value for _, value in values]), []
    for guard in environment.guards:
        symbols = environment.simplify(guard.expr).free_symbols
        if symbols <= ours:
            guards.append(guard)
        elif symbols & ours and not is_static:
            raise refusal(f"the graph relies on {guard.expr}, which its inputs alone do not decide")
    try:
        code = environment.produce_guards(
            [value for _, value in values],
            [LocalSource(f"t{index}") for index in range(len(values))],
            guards=guards,
            ignore_static=False,
        )
    except Exception as error:
        raise refusal(f"the conditions on the graph's sizes cannot be kept ({error})") from error
    return [
        _PLACEHOLDER.sub(lambda found: f"inputs[{values[int(found[1])][0]}]", each) for each in code
    ]


def _symbolic_parts(value: Any) -> list[torch.SymInt]:
    parts = [value]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        parts = [*value.size(), *value.stride(), value.storage_offset()]
    return [each for each in parts if isinstance(each, torch.SymInt)]


def _symbols(values: Sequence[Any]) -> set[Any]:
    parts = (part for value in values for part in _symbolic_parts(value))
    return {symbol for part in parts for symbol in part.node.expr.free_symbols}


def _example_of(value: Any) -> Any:
    """Replace symbolic sizes with the numbers that they stood for, which adds no condition."""
    parts = _symbolic_parts(value)
    if not parts or any(each.node.hint is None for each in parts):
        return value
    if isinstance(value, torch.SymInt):
        return value.node.hint
    size, stride, [offset] = (
        [_example_of(each) for each in numbers]
        for numbers in (value.size(), value.stride(), [value.storage_offset()])
    )
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return torch.empty(2**56, dtype=value.dtype, device="meta").as_strided(size, stride, offset)


def first_broken(conditions: Sequence[str]) -> Callable[[Sequence[Any]], str | None]:
    """Return a function of a call's inputs. Like the pickle before them, conditions are code."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    names = {**SYMPY_INTERP, "inf": math.inf, "torch": torch}
    tests = [(each, eval(f"lambda inputs: {each}", names)) for each in conditions]

    def find(inputs: Sequence[Any]) -> str | None:
        for condition, holds in tests:
            try:
                if not holds(inputs):
                    return condition
            except (ArithmeticError, AttributeError, IndexError, TypeError):
                return condition
        return None

    return find


def marked(pickled: bytes, conditions: Sequence[str]) -> bytes:
    return pickled.partition(_MARK)[0] + _MARK + json.dumps(conditions).encode() + b"\n"


def attach(artifact: _core.Standalone, conditions: Sequence[str]) -> None:
    """Put the conditions after the graph's pickle, which is the payload or lies in its bundle."""
    if artifact.is_aot():
        artifact.payload = marked(artifact.payload, conditions)
        return
    bundle = _core.Bundle()
    for each in _core.Bundle.parse(artifact.payload).artifacts():
        is_graph, content = each.type == "aot_autograd", each.content
        bundle.add(each.type, each.key, marked(content, conditions) if is_graph else content)
    artifact.payload = bundle.serialize()


def of_artifact(payload: bytes, pickled: bytes) -> tuple[list[str], list[str]]:
    """Return the conditions of a stored graph: those on any call, and one for each plain input.

    `pickled` is its cache entry. A graph that was saved without conditions is held to its example
    inputs, for which it is certainly right. Only if each dynamic size is an input of its own, as
    in a graph from Dynamo, does the entry have all the conditions on those sizes.
    """
    _, is_marked, kept = payload.rpartition(_MARK)
    constants = {int(at): value for at, value in reversed(_CONSTANT.findall(payload))}
    symbols = {int(arg or int(primal) - 1): name for arg, primal, name in _SYMBOL.findall(payload)}
    has_guards = bool(symbols) and dynamic_sizes(payload) <= {*symbols.values()}
    examples = {}
    for arg, primal, size, dtype, number in _EXAMPLE.findall(payload):
        at = int(arg or int(primal) - 1)
        tests = [b"inputs[%d].dtype == %b" % (at, dtype)] if dtype else []
        if size and not is_marked and not has_guards:
            tests.append(b"inputs[%d].size() == %b" % (at, size))
        if number and not is_marked and not (has_guards and at in symbols):
            tests.append(b"inputs[%d] == %b" % (at, constants.get(at, number)))
        examples[at] = b" and ".join(tests).decode("ascii") or "True"

    plain = list(examples.values())
    if is_marked:
        return json.loads(kept.partition(b"\n")[0]), plain
    if has_guards:
        entry, numbers = pickle.loads(pickled), sorted(symbols)
        guards = (entry[0] if isinstance(entry, tuple) else entry).guards_expr or "True"
        return [_PLACEHOLDER.sub(lambda found: f"inputs[{numbers[int(found[1])]}]", guards)], plain
    return [f"len(inputs) == {len(plain)}", *plain] if dynamic_sizes(payload) else [], plain


def dynamic_sizes(payload: bytes) -> set[bytes]:
    """Return the symbols in the types of the graph's inputs, and those that its code reads."""
    lines = re.findall(
        rb'\n +(?:arg\d+_1|primals_\d+): ".*?"|\n +[su]\d+ = (?:arg|primals_)', payload
    )
    return set(re.findall(rb"\b[su]\d+\b(?!\[)", b"".join(lines)))
