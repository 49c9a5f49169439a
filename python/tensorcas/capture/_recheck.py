"""Runs a trace's ops again, and checks them against the digests that were recorded."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from .. import _core, _memory
from .._core import Operand
from .._digest import digest
from ._execute import Run, Tensors

_MOST_THREADS = 1024


def agree(operands: Iterable[Operand], tensors: Tensors, *, even_inexact: bool = False) -> bool:
    return all(
        tensors[each.value] is not None and digest(tensors[each.value]).startswith(each.digest)
        for each in operands
        if each.digest and (each.is_exact or even_inexact)
    )


def first_mismatch(run: Run, positions: Iterable[int]) -> int | None:
    """Take the run's positions until an op gives another result, and return that op's."""
    operands = _core.operands_of(run.graph.core)
    for position in positions:
        if position > 0 and not agree(operands[position - 1].effects, run.tensors):
            return position - 1
    return None


class Rerun(NamedTuple):
    """One op, run again on the inputs that were recorded for it."""

    inputs: Tensors
    results: Tensors
    """Those that hold no uninitialised memory."""
    is_as_recorded: bool
    has_read_the_same: bool
    """Also in memory that may be uninitialised."""


def rerun(run: Run, position: int, *, with_recorded_threads: bool) -> Rerun | None:
    """Return None if the ops before it do not lead to its recorded inputs here."""
    operands = _core.operands_of(run.graph.core)
    reads, effects = operands[position].reads, operands[position].effects
    positions = iter(run)
    with _restoring_threads():
        for now in positions:
            threads = min(operands[now].threads, _MOST_THREADS)
            if with_recorded_threads and threads not in (0, torch.get_num_threads()):
                torch.set_num_threads(threads)
            if now == position:
                break
        if not agree(reads, run.tensors):
            return None
        has_read_the_same = agree(reads, run.tensors, even_inexact=True)
        inputs = {each.value: _copy_alone(run.tensors[each.value]) for each in reads}
        next(positions)
    results = {
        each.value: _copy_alone(tensor)
        for each in effects
        if each.is_exact and (tensor := run.tensors[each.value]) is not None
    }
    return Rerun(inputs, results, agree(effects, run.tensors), has_read_the_same)


@contextlib.contextmanager
def _restoring_threads() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


def _copy_alone(tensor: torch.Tensor) -> torch.Tensor:
    """With its strides, on which the order of a sum depends, but none of the memory around it."""
    layout = _memory.layout_of(tensor).without_offset()
    memory = torch.zeros(layout.extent(), dtype=torch.uint8, device=tensor.device)
    copy = _memory.view(memory.untyped_storage(), layout)
    _memory.overwrite(copy, tensor)
    return copy


def difference(found: torch.Tensor, expected: torch.Tensor) -> tuple[int, float]:
    """Return how many elements differ in any bit, and by how much at most."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return max(found.numel(), expected.numel()), float("inf")
    pair = [
        torch.empty(each.shape, dtype=each.dtype).copy_(each).view(-1) for each in (found, expected)
    ]
    ours, theirs = (each.view(torch.uint8).view(len(each), each.itemsize) for each in pair)
    differs = (ours != theirs).any(1)
    wide = torch.complex128 if expected.is_complex() else torch.float64
    distances = (pair[0].to(wide) - pair[1].to(wide))[differs].abs()
    distances[distances.isnan()] = float("inf")
    return len(distances), float(distances.max()) if len(distances) else 0.0
