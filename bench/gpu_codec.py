"""How fast a GPU encodes and decodes, and how long a large save that does so stalls it."""

import itertools
from functools import partial
from pathlib import Path

import tensorcas
import torch
from formats import OURS
from gpu_harness import device_seconds, kernel_seconds, nudge, stream_seconds, within_gpu
from harness import GB, State, compare, medians, remove, row, size_of, weights
from stall import time_stall


def train(state: State) -> None:
    """Move all weights by about the same amount, which changes half of those in bfloat16."""
    for tensor in state.values():
        tensor.copy_(tensor.float() + torch.randn(tensor.shape, device=tensor.device) * 5e-5)


def compare_stalls(folder: Path) -> None:
    state = weights(within_gpu(10 * GB, 0.2), torch.bfloat16, "cuda")
    store, steps = tensorcas.Store(folder / "stall"), itertools.count()
    saves = []

    def start() -> object:
        saves.append(store.save_async(f"run/{next(steps)}", state))
        return saves[-1]

    start().result()
    pinned = torch.empty(max(tensor.numel() for tensor in state.values()), dtype=torch.bfloat16)
    pinned = pinned.pin_memory()

    def copy() -> None:
        for tensor in state.values():
            pinned[: tensor.numel()].copy_(tensor.view(-1), non_blocking=True)

    label = f"GPU `save_async` stall, {size_of(state) / GB:.1f} GB"
    for kind, change in (("1%", partial(nudge, state, 0.01)), ("half", partial(train, state))):
        trials = {
            OURS: partial(time_stall, start, change, stream_seconds),
            "one pinned copy": partial(stream_seconds, copy),
        }
        compare(f"{label}, {kind} changed", medians(trials, 3))
        result = saves[-1].result()
        moved = f"{result.downloaded_bytes / result.stored_bytes:.2f}x of what it stores"
        row(f"{label}, {kind} changed: across the bus", moved)
    remove(folder / "stall")


def compare_kernels(folder: Path, dtype: torch.dtype) -> None:
    state = weights(within_gpu(GB, 0.1), dtype, "cuda")
    nbytes, name = size_of(state), str(dtype).removeprefix("torch.")
    flat = torch.cat([tensor.view(-1) for tensor in state.values()])
    copy = medians({"a copy within the GPU": partial(device_seconds, flat.clone)})
    del flat
    store = tensorcas.Store(folder / name)
    changes = {
        "whole": lambda: None,
        "1% changed": partial(nudge, state, 0.01),
        "a training step": partial(train, state),
    }
    for step, (kind, change) in enumerate(changes.items()):
        change()
        # A load decodes every layer, so its time includes that of the bases.
        works = {
            "encode": partial(store.save, f"run/{step}", state),
            "decode": partial(store.load, f"run/{step}"),
        }
        for verb, work in works.items():
            time = kernel_seconds(work, f"{verb}_chunks")
            compare(f"GPU {verb} of {name}, {kind}", {OURS: time} | copy, nbytes)
    remove(folder / name)


def run(folder: Path) -> None:
    compare_stalls(folder)
    # Last, because some machines do not allow profiling.
    for dtype in (torch.bfloat16, torch.float32):
        compare_kernels(folder, dtype)
