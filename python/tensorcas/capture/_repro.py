"""Writes a trace as a script. The trace's text enters it only as literals and comments."""

import math
import textwrap
from pathlib import Path
from typing import Any

import torch

from .. import _memory
from ..errors import InvalidArgumentError
from ._failures import Failure
from ._graph import READ, Op, call_of, is_tensor, overload_of
from ._replay import Replayable

_PROLOGUE = """\
from pathlib import Path

import torch

torch.set_default_dtype({dtype})


def inputs(device=None):
    return torch.load(Path(__file__).with_name("tensors.pt"), device, weights_only=True)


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


def write_repro(trace: Replayable, folder: Path, failure: Failure) -> Path:
    graph = trace._graph
    graph.core.check_replayable(trace._allow)
    script, tensors = folder / "repro.py", folder / "tensors.pt"
    if script.exists() or tensors.exists():
        raise InvalidArgumentError(f"{str(folder)!r} holds a repro already; choose another folder")

    body = [
        f"# {graph.core.describe(position)}\n{_statement(op)}"
        for position, op in enumerate(graph.ops)
        if op.name != READ
    ]
    body.append(f"return [{', '.join(f'v{each.value}' for each in graph.outputs)}]")
    parameters = [f"v{each.value}" for each in graph.inputs]
    code = _PROLOGUE.format(dtype=graph.default_dtype())
    code += f"def run({', '.join([*parameters, 'device=None'])}):\n"
    code += textwrap.indent("\n".join(body), "    ") + "\n\n\n" + failure.code()

    folder.mkdir(parents=True, exist_ok=True)
    torch.save(_inputs_to_share(trace), tensors)
    script.write_text(code, encoding="utf-8")
    return script
