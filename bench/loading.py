import importlib.util
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from formats import DCP, OURS, OURS_RAW, RUNAI, SAFETENSORS, TORCH, load, save
from harness import (
    GB,
    ROUNDS,
    State,
    compare,
    files_under,
    in_new_process,
    medians,
    remove,
    row,
    seconds,
    size_of,
    touch_memory,
    weights,
)
from saving import tiny_tensors

PEERS = {
    TORCH: "`torch.load`",
    SAFETENSORS: "safetensors + clone",
    DCP: "DCP",
    RUNAI: "Run:ai's model streamer",
}
MODULES = {DCP: "torch.distributed.checkpoint", RUNAI: "runai_model_streamer"}


def time_load(kind: str, path: str, cache: str, name: str = "a") -> float:
    if kind in MODULES:
        importlib.import_module(MODULES[kind])  # That is no part of the load.
    for file in files_under(Path(path)):
        with file.open("rb") as opened:
            if cache == "cold":
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cache != "cold" and opened.read(1 << 16):
                pass
    if cache == "reused heap":
        load(kind, Path(path), name=name)
    else:
        touch_memory()
    return seconds(lambda: load(kind, Path(path), name=name))


def compare_loads(label: str, state: State, folder: Path, caches: Mapping[str, list[str]]) -> None:
    """`caches` has the kinds to time beside ours, for each state of the cache."""
    for kind in {OURS}.union(*caches.values()):
        remove(folder / kind)
        save(kind, state, folder / kind)
    nbytes = size_of(state) if size_of(state) > GB / 2 else None
    for cache, kinds in caches.items():
        trials = {
            kind: partial(in_new_process, time_load, kind, folder / kind, cache)
            for kind in (OURS, *kinds)
        }
        times = medians(trials, ROUNDS if nbytes else 3)
        peers = {PEERS[kind]: times[kind] for kind in kinds if kind in PEERS}
        compare(f"load, {label}, {cache}", {OURS: times[OURS], **peers}, nbytes)
        if OURS_RAW in kinds:
            pair = {OURS_RAW: times[OURS_RAW], PEERS[SAFETENSORS]: times[SAFETENSORS]}
            compare(f"load, {label}, {cache}, uncompressed", pair, nbytes)


def run(folder: Path) -> None:
    two, every = [TORCH, SAFETENSORS], [TORCH, SAFETENSORS, DCP, OURS_RAW]
    if importlib.util.find_spec(MODULES[RUNAI]):
        every.append(RUNAI)
    else:
        row("load", "", PEERS[RUNAI], "not installed")
    caches = {"warm": every, "cold": every, "reused heap": two}
    compare_loads("bf16", weights(GB, torch.bfloat16), folder, caches)
    compare_loads("fp32", weights(GB, torch.float32), folder, {"warm": two})
    compare_loads("100,000 tiny tensors", tiny_tensors(), folder, {"warm": two, "cold": two})
