"""Writes a trace as a script. The trace's text enters it only as literals and comments."""

import inspect
import math
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from .. import _memory
from ..errors import InvalidArgumentError
from ._failures import Failure
from ._graph import READ, Graph, Op, call_of, is_tensor, overload_of
from ._recheck import Rerun, difference
from ._replay import Replayable

_PROLOGUE = """\
from pathlib import Path

import torch

torch.set_default_dtype({dtype})


def inputs(device=None):
    return torch.load(Path(__file__).with_name("tensors.pt"), device, weights_only=True)


"""


_CHECK = """\
expected = torch.load(Path(__file__).with_name("expected.pt"), "cpu", weights_only=True)
for found, wanted in zip({call}, expected):
    count, largest = difference(found, wanted)
    assert not count, f"{{count}} of {{wanted.numel()}} elements differ, by at most {{largest:.3g}}"
print("Here the op gives the expected result, bit for bit.")
"""


class _Code(str):
    pass


def _literal(value: Any) -> str:
    match value:
        case _Code() | torch.dtype() | torch.layout() | torch.memory_format():
            return str(value)
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case float() if not math.isfinite(value):
            return f"float('{value}')"
        case complex():
            return f"complex({_literal(value.real)}, {_literal(value.imag)})"
        case torch.device():
            return f"device or {str(value)!r}"
    return repr(value)


def _target(result: Any) -> str:
    if type(result) is list:
        return f"[{', '.join(map(_target, result))}]"
    return f"v{result[1]}" if is_tensor(result) else "_"


def _statement(op: Op) -> str:
    function = overload_of(op.name)
    copied = op.writes if torch.Tag.inplace_view in function.tags else []
    args, kwargs = call_of(
        op, lambda value: _Code(f"v{value}.detach()" if value in copied else f"v{value}")
    )
    arguments = [
        *map(_literal, args),
        *(f"{name}={_literal(value)}" for name, value in kwargs.items()),
    ]
    call = f"torch.ops.{function}({', '.join(arguments)})"
    statement = f"{', '.join(map(_target, op.results))} = {call}" if op.results else call
    if op.rng_state is None:
        return statement
    module, where = (
        ("torch", "") if op.rng_device == "cpu" else ("torch.cuda", f", {op.rng_device!r}")
    )
    return f"{module}.set_rng_state(v{op.rng_state}.cpu(){where})\n{statement}"


def _inputs_to_share(trace: Replayable) -> list[torch.Tensor]:
    """Older traces hold the bytes between an input's elements, which a repro must not pass on."""
    graph, inputs = trace._graph, list(trace.inputs().values())
    if trace.store is not None:
        memories = (graph.values[each.value].memory for each in graph.inputs)
        for memory, tensor in dict(zip(memories, inputs, strict=True)).items():
            graph.core.erase_unreached(
                memory, _memory.buffer_of(host := tensor.untyped_storage().cpu())
            )
            tensor.untyped_storage().copy_(host)
    return inputs


def _refuse_to_replace(folder: Path, *names: str) -> None:
    if any((folder / name).exists() for name in ("repro.py", "tensors.pt", *names)):
        raise InvalidArgumentError(f"{str(folder)!r} holds a repro already; choose another folder")


def _function(
    graph: Graph, positions: Iterable[int], inputs: Iterable[int], outputs: Iterable[int]
) -> str:
    """Return the start of a script, which defines `inputs()` and `run(*inputs)`."""
    body = [
        f"# {graph.core.describe(position)}\n{_statement(graph.ops[position])}"
        for position in positions
        if graph.ops[position].name != READ
    ]
    body.append(f"return [{', '.join(f'v{each}' for each in outputs)}]")
    code = _PROLOGUE.format(dtype=graph.default_dtype())
    code += f"def run({', '.join([*(f'v{each}' for each in inputs), 'device=None'])}):\n"
    return code + textwrap.indent("\n".join(body), "    ") + "\n\n\n"


def _write(folder: Path, code: str, inputs: list[torch.Tensor]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(inputs, folder / "tensors.pt")
    (script := folder / "repro.py").write_text(code, encoding="utf-8")
    return script


def write_repro(trace: Replayable, folder: Path, failure: Failure) -> Path:
    graph = trace._graph
    graph.core.check_replayable(trace._allow)
    _refuse_to_replace(folder)
    inputs, outputs = ([each.value for each in part] for part in (graph.inputs, graph.outputs))
    code = _function(graph, range(len(graph.ops)), inputs, outputs) + failure.code()
    return _write(folder, code, _inputs_to_share(trace))


def write_op_repro(
    graph: Graph,
    position: int,
    expected: Rerun,
    folder: Path,
    source: str,
    *,
    threads: int,
    device: str | None,
) -> Path:
    """The script runs one op, with that many threads and on that device if they are given."""
    _refuse_to_replace(folder, "expected.pt")
    code = _function(graph, [position], expected.inputs, expected.results)
    code += f"{inspect.getsource(difference)}\n\n# The expected result is that of {source}.\n"
    if threads:
        code += f"torch.set_num_threads({threads})\n"
    call = f"run(*inputs({device!r}), device={device!r})" if device else "run(*inputs())"
    script = _write(folder, code + _CHECK.format(call=call), [*expected.inputs.values()])
    torch.save([*expected.results.values()], folder / "expected.pt")
    return script
