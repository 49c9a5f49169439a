"""Hands each backward pass to a compiler as one graph, through PyTorch's hook in the engine."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _core
from .._store import Store, StoreLike, as_store
from ..compile_cache import _patches
from ._record import record

__all__ = ["disable", "enable"]

PREFIX = "compiled-autograd/"


@contextlib.contextmanager
def enable(
    store: StoreLike,
    compiler_fn: Callable[[torch.fx.GraphModule], Callable[..., Any]],
    *,
    dynamic: bool = True,
) -> Iterator[None]:
    """Capture `backward()`, with its hooks, and run what `compiler_fn` makes of the graph.

    With `dynamic`, one graph serves all sizes. Its ATen form is stored as a trace without data,
    under "compiled-autograd/", and the store is the compile cache within the block.
    """
    from torch._dynamo import compiled_autograd

    opened = as_store(store)

    def compile_and_keep(graph: torch.fx.GraphModule) -> Callable[..., Any]:
        return _Backward(opened, graph, compiler_fn)

    with _patches.cache_in(opened), compiled_autograd._enable(compile_and_keep, dynamic=dynamic):
        yield


def disable() -> contextlib.AbstractContextManager[None]:
    """Run `backward()` as usual within the block."""
    from torch._dynamo import compiled_autograd

    return compiled_autograd._disable()


class _Backward:
    def __init__(self, store: Store, graph: torch.fx.GraphModule, compiler_fn: Any) -> None:
        self._name = PREFIX + hashlib.sha256(graph.code.encode()).hexdigest()[:16]
        self._store, self._graph = store, graph
        self._is_kept = store._options["readonly"] or store._core.contains(self._name, _core.TRACES)
        self._compiled = compiler_fn(graph)

    def __call__(
        self, inputs: list[torch.Tensor], sizes: Any, scalars: Any, hooks: Any, *rest: Any
    ) -> Any:
        if self._is_kept:
            return self._compiled(inputs, sizes, scalars, hooks, *rest)
        self._is_kept = True
        # Hooks must run once, so with any the eager run that is recorded is the real one.
        tensors = inputs if hooks else _twins(inputs)
        leaves = {
            f"input{number}": each
            for number, each in enumerate(tensors)
            if each.requires_grad and each.is_leaf
        }
        with record(self._store, self._name, leaves, keep_data=False):
            outputs = self._graph(list(tensors), sizes, scalars, hooks, *rest)
        return outputs if hooks else self._compiled(inputs, sizes, scalars, hooks, *rest)


def _twins(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """With the same values, and gradients of their own. Those may be among the tensors."""
    grads = {id(each): each.grad for each in tensors if each.is_leaf and each.grad is not None}
    copies = {id(grad): grad.clone() for grad in grads.values()}
    twins = [
        copies.get(id(each), each.detach().requires_grad_(each.requires_grad)) for each in tensors
    ]
    for each, twin in zip(tensors, twins, strict=True):
        if id(each) in grads:
            twin.grad = copies[id(grads[id(each)])]
    return twins
