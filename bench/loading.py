import os
from functools import partial
from pathlib import Path

import torch
from formats import OURS, SAFETENSORS, TORCH, load, save
from harness import (
    GB,
    State,
    compare,
    files_under,
    in_new_process,
    medians,
    remove,
    seconds,
    size_of,
    touch_memory,
    weights,
)
from saving import tiny_tensors

KINDS = {OURS: OURS, "`torch.load`": TORCH, "safetensors + clone": SAFETENSORS}


def time_load(kind: str, path: str, cache: str) -> float:
    for file in files_under(Path(path)):
        with file.open("rb") as opened:
            if cache == "cold":
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cache != "cold" and opened.read(1 << 16):
                pass
    if cache == "reused heap":
        load(kind, Path(path))
    else:
        touch_memory()
    return seconds(lambda: load(kind, Path(path)))


def compare_loads(label: str, state: State, folder: Path, *caches: str, rounds: int = 5) -> None:
    for kind in KINDS.values():
        remove(folder / kind)
        save(kind, state, folder / kind)
    nbytes = size_of(state) if size_of(state) > GB / 2 else None
    for cache in caches:
        trials = {
            name: partial(in_new_process, time_load, kind, folder / kind, cache)
            for name, kind in KINDS.items()
        }
        compare(f"load, {label}, {cache}", medians(trials, rounds), nbytes)


def run(folder: Path) -> None:
    compare_loads("bf16", weights(GB, torch.bfloat16), folder, "warm", "cold", "reused heap")
    compare_loads("fp32", weights(GB, torch.float32), folder, "warm")
    compare_loads("100,000 tiny tensors", tiny_tensors(), folder, "warm", rounds=3)
