"""Watches the functions that hand out a tensor's values or memory without running an op on it.

They are replaced only within the block.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import _VF
from torch.utils import _pytree

Read = Callable[[torch.Tensor], None]


def _first(args: Sequence[Any]) -> Sequence[Any]:
    return args[:1]


def _second(args: Sequence[Any]) -> Sequence[Any]:
    return [each for each in args[1:2] if getattr(each, "dtype", None) == torch.int64]


def _in_lists(args: Sequence[Any]) -> Sequence[Any]:
    return _pytree.tree_leaves([each for each in args if isinstance(each, list | tuple)])


_READERS = [
    (torch.Tensor, ["tolist", "numpy", "data_ptr", "__dlpack__"], _first),
    (torch.Tensor, ["new_tensor"], _in_lists),
    (torch.Tensor, ["tensor_split"], _second),
    (torch, ["tensor", "as_tensor", "asarray"], _in_lists),
    (torch, ["tensor_split"], _second),
    (_VF, ["lstm", "gru", "rnn_tanh", "rnn_relu", "_pad_packed_sequence"], _second),
]


def _watched(function: Any, select: Callable[[Sequence[Any]], Sequence[Any]], read: Read) -> Any:
    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        for each in select([*args, *kwargs.values()]):
            if isinstance(each, torch.Tensor):
                read(each)
        return function(*args, **kwargs)

    return watched


@contextlib.contextmanager
def watching_reads(read: Read) -> Iterator[None]:
    """On every thread. A torch function mode would miss hooks, and turn off fast paths."""
    with contextlib.ExitStack() as afterwards:
        for owner, names, select in _READERS:
            for name in names:
                afterwards.callback(setattr, owner, name, original := getattr(owner, name))
                setattr(owner, name, _watched(original, select, read))
        yield
