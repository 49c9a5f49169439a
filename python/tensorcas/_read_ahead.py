"""Reads tensors on another thread, ahead of a caller that takes them in a known order."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

from ._lazy import OpenSnapshot, TensorSlice

_BATCH_BYTES = 32 << 20
_WINDOW_BYTES = 512 << 20


@dataclass
class _Batch:
    snapshot: OpenSnapshot
    start: int
    """The bytes of all the batches before it."""
    wanted: Counter[int] = field(default_factory=Counter)
    """How many keys have yet to take each entry."""
    tensors: dict[int, torch.Tensor] = field(default_factory=dict)
    read: Future[None] | None = None


class ReadAhead:
    """Holds only what lies within a window around the furthest tensor that has been taken.

    Threads may share it.
    """

    def __init__(self, order: Sequence[TensorSlice]) -> None:
        self._batches: list[_Batch] = []
        self._batch_of: dict[tuple[OpenSnapshot, int], _Batch] = {}
        total = 0
        for part in order:
            snapshot, entry = part._source, part._entry
            if (snapshot, entry) not in self._batch_of:
                last = self._batches[-1] if self._batches else None
                if not last or last.snapshot is not snapshot or total - last.start >= _BATCH_BYTES:
                    self._batches.append(last := _Batch(snapshot, total))
                self._batch_of[snapshot, entry] = last
                total += part._layout.extent()
            self._batch_of[snapshot, entry].wanted[entry] += 1
        self._lock = threading.Lock()
        self._reader = ThreadPoolExecutor(1, "tensorcas-read-ahead")
        self._first = self._end = 0
        self._move_window(0)

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def take(self, part: TensorSlice) -> torch.Tensor | None:
        """Wait for the tensor. Return None if the caller has to read it itself."""
        entry = part._entry
        batch = self._batch_of[part._source, entry]
        with self._lock:
            self._move_window(batch.start)
            tensor, read = batch.tensors.get(entry), batch.read
            batch.wanted[entry] -= 1
            if batch.wanted[entry] <= 0:
                batch.tensors.pop(entry, None)
        if tensor is not None and read is not None:
            read.result()
        return tensor

    def _move_window(self, position: int) -> None:
        batches = self._batches
        while self._first < len(batches) and batches[self._first].start < position - _WINDOW_BYTES:
            batches[self._first].tensors = {}
            self._first += 1
        self._end = max(self._end, self._first)
        while self._end < len(batches) and batches[self._end].start <= position + _WINDOW_BYTES:
            batch = batches[self._end]
            batch.tensors, fill = batch.snapshot._prepare(list(batch.wanted))
            batch.read = self._reader.submit(fill)
            self._end += 1
