"""Whole saves from a GPU, and loads to it."""

from functools import partial
from pathlib import Path

import torch
from formats import OURS, SAFETENSORS, TORCH, load, save
from gpu_harness import device_seconds, within_gpu
from harness import GB, State, compare, medians, remove, size_of, weights


def time_save(kind: str, state: State, path: Path, fresh: bool = True) -> float:
    if fresh:
        remove(path)
    return device_seconds(lambda: save(kind, state, path))


def run(folder: Path) -> None:
    state = weights(within_gpu(GB // 2, 0.3), torch.bfloat16, "cuda")
    kinds = (OURS, TORCH, SAFETENSORS)
    times = medians({kind: partial(time_save, kind, state, folder / kind) for kind in kinds}, 3)
    compare("GPU first save", times, size_of(state))
    again = medians({OURS: partial(time_save, OURS, state, folder / OURS, fresh=False)}, 3)
    compare("GPU unchanged save", times | again, size_of(state))
    loads = {
        kind: partial(device_seconds, partial(load, kind, folder / kind, "cuda")) for kind in kinds
    }
    compare("GPU load", medians(loads, 3), size_of(state))
