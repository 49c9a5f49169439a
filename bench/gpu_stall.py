"""How long an asynchronous save keeps a GPU from the next step."""

from functools import partial
from pathlib import Path

import torch
from formats import OURS
from gpu_harness import stream_seconds, within_gpu
from harness import GB, compare, medians, size_of, weights
from stall import Start, change, starters, time_stall


def run(folder: Path) -> None:
    state = weights(within_gpu(GB, 0.3), torch.bfloat16, "cuda")
    nbytes = size_of(state)
    label = f"GPU `save_async` stall, {nbytes / GB:.1f} GB"
    starts = starters(state, folder)
    parking = starters(state, folder, device_budget=nbytes + GB // 10)[OURS]

    def stall(start: Start, changed: bool = True) -> float:
        return time_stall(start, partial(change, state if changed else {}), stream_seconds)

    trials = {kind: partial(stall, start) for kind, start in starts.items()}
    compare(f"{label}, first call", medians(trials, 1))
    later = medians(trials, 3)
    compare(f"{label}, changed", later)
    compare(f"{label}, unchanged", later | medians({OURS: partial(stall, starts[OURS], False)}, 3))
    parked = medians({OURS: partial(stall, parking)}, 3)
    compare(f"{label}, changed, with `device_budget`", later | parked)

    pinned = {key: torch.empty_like(each, device="cpu").pin_memory() for key, each in state.items()}

    def copy() -> None:
        for key, tensor in state.items():
            pinned[key].copy_(tensor, non_blocking=True)

    one_copy = medians({"one pinned copy": partial(stream_seconds, copy)}, 3)
    compare(f"{label}, changed", {OURS: later[OURS]} | one_copy)
