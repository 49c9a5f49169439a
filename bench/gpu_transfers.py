"""Whole saves from a GPU, and loads and updates to it."""

import itertools
from functools import partial
from pathlib import Path

import safetensors.torch
import tensorcas
import torch
from formats import OURS, SAFETENSORS, TORCH, load, save
from gpu_harness import device_seconds, nudge, within_gpu
from harness import GB, State, compare, medians, remove, size_of, weights


def time_save(kind: str, state: State, path: Path, fresh: bool = True) -> float:
    if fresh:
        remove(path)
    return device_seconds(lambda: save(kind, state, path))


def compare_updates(state: State, folder: Path) -> None:
    """A follower on the GPU, after steps that move 1% of the elements."""
    store, steps = tensorcas.Store(folder / "followed"), itertools.count()
    model = {key: torch.zeros_like(tensor) for key, tensor in state.items()}
    follower = store.follow("run/", model)

    def update() -> float:
        nudge(state, 0.01)
        store.save(f"run/{next(steps)}", state)
        elapsed = device_seconds(partial(next, follower))
        assert all(torch.equal(model[key], state[key]) for key in state)
        return elapsed

    def load_file() -> None:
        for key, tensor in safetensors.torch.load_file(folder / SAFETENSORS, "cuda").items():
            spare[key].copy_(tensor)

    spare = {key: torch.zeros_like(tensor) for key, tensor in state.items()}
    update()
    times = medians({OURS: update, SAFETENSORS: partial(device_seconds, load_file)})
    compare(f"GPU update of {size_of(state) / GB:.1f} GB, 1% changed", times)


def run(folder: Path) -> None:
    state = weights(within_gpu(GB, 0.3), torch.bfloat16, "cuda")
    kinds = (OURS, TORCH, SAFETENSORS)
    times = medians({kind: partial(time_save, kind, state, folder / kind) for kind in kinds}, 3)
    compare("GPU first save", times, size_of(state))
    again = medians({OURS: partial(time_save, OURS, state, folder / OURS, fresh=False)}, 3)
    compare("GPU unchanged save", times | again, size_of(state))
    loads = {
        kind: partial(device_seconds, partial(load, kind, folder / kind, "cuda")) for kind in kinds
    }
    compare("GPU load", medians(loads, 3), size_of(state))
    compare_updates(state, folder)
