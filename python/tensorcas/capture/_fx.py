"""Turns a trace into a torch.fx module that gives the same outputs as a replay."""

import collections
import operator
from typing import Any

import torch

from .._digest import digest
from ..errors import GuardError
from ._execute import swap_default_dtype, swap_rng_state
from ._graph import READ, Graph, call_of, decoded, is_tensor, overload_of, values_in


def guard(found: object, recorded: str, where: str) -> None:
    found = digest(found) if isinstance(found, torch.Tensor) else found
    if repr(found) != recorded:
        raise GuardError(
            f"{where} gave {found!r}, not {recorded}; record it again for these inputs"
        )


def to_fx(trace: Graph, is_guarded: bool) -> torch.fx.GraphModule:
    graph = torch.fx.Graph()
    nodes = {
        each.value: graph.placeholder(f"input{number}") for number, each in enumerate(trace.inputs)
    }

    def take(recorded: Any, node: torch.fx.Node, position: int) -> None:
        if type(recorded) is list:
            for number, each in enumerate(recorded):
                if each is not None and (is_guarded or [*values_in([each])]):
                    take(each, graph.call_function(operator.getitem, (node, number)), position)
        elif is_tensor(recorded):
            nodes[recorded[1]] = node
            tags = overload_of(trace.ops[position].name).tags
            if is_guarded and torch.Tag.dynamic_output_shape in tags:
                for dimension, size in enumerate(trace.values[recorded[1]].layout.shape):
                    take(size, graph.call_method("size", (node, dimension)), position)
        elif is_guarded and recorded is not None:
            graph.call_function(
                guard, (node, repr(decoded(recorded, int)), trace.core.describe(position))
            )

    dtype = trace.default_dtype()
    callers_dtype = None
    if dtype != torch.get_default_dtype():
        callers_dtype = graph.call_function(swap_default_dtype, (dtype,))
    for position, op in enumerate(trace.ops):
        if op.name == READ:
            take(op.results[0], nodes[op.reads()[0]], position)
            continue
        function = overload_of(op.name)
        # An op such as t_() changes its tensor's layout, and the old value must keep its own.
        reshaped = op.writes if torch.Tag.inplace_view in function.tags else []
        aliases = {
            value: graph.call_function(torch.ops.aten.alias.default, (nodes[value],))
            for value in reshaped
        }
        if op.rng_state is not None:
            state = graph.call_function(swap_rng_state, (nodes[op.rng_state], op.rng_device))
        args, kwargs = call_of(op, collections.ChainMap(aliases, nodes).__getitem__)
        node = graph.call_function(function, tuple(args), kwargs)
        node.meta["origin"] = op.origin
        if op.rng_state is not None:
            graph.call_function(swap_rng_state, (state, op.rng_device))
        is_single = len(op.results) == 1 == len(function._schema.returns)
        take(op.results[0] if is_single else op.results, node, position)
    if callers_dtype is not None:
        graph.call_function(swap_default_dtype, (callers_dtype,))
    graph.output(tuple(nodes[output.value] for output in trace.outputs))
    return torch.fx.GraphModule({}, graph, "Trace")
