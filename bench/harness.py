"""Data, timing and reporting that the benchmarks share."""

import ctypes
import json
import math
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

State = dict[str, torch.Tensor]
GB = 10**9
ROUNDS = 5

seconds_per_comparison = math.inf
"""Once a comparison has taken this long, it starts no further round. `run.py --quick` sets it."""


def weights(nbytes: int, dtype: torch.dtype, device: str = "cpu") -> State:
    """Normally distributed tensors with the shapes of a transformer of width 1024."""
    generator = torch.Generator(device).manual_seed(0)
    block = [(3072, 1024), (1024, 1024), (4096, 1024), (1024, 4096), (4096,), (1024,), (1024,)]
    state: State = {}
    shape: tuple[int, ...] = (32_000, 1024)
    while nbytes > 0:
        tensor = torch.empty(shape, dtype=dtype, device=device)
        state[f"weight{len(state)}"] = tensor.normal_(0, 0.02, generator=generator)
        nbytes -= tensor.nbytes
        shape = block[len(state) % len(block)]
    return state


def size_of(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())


def files_under(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def disk_usage(path: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in files_under(path))


def sync(path: Path) -> None:
    for file in files_under(path):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()


def touch_memory(nbytes: int = 5 * GB // 2) -> None:
    """A virtual machine's host faults in guest memory on first use, at a cost that would be
    charged to whoever happens to need new pages."""
    with mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as memory:
        half = nbytes // 2 // mmap.PAGESIZE * mmap.PAGESIZE
        memory.madvise(mmap.MADV_HUGEPAGE, 0, half)
        ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(memory)), 1, nbytes)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def medians(trials: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """Interleave the trials, so that a noisy minute hurts them all."""
    deadline = time.monotonic() + seconds_per_comparison
    results: list[dict[str, float]] = []
    while not results or (len(results) < rounds and time.monotonic() < deadline):
        results.append({name: trial() for name, trial in trials.items()})
    return {name: statistics.median(result[name] for result in results) for name in trials}


def in_new_process(function: Callable[..., float], *arguments: object) -> float:
    module = Path(function.__code__.co_filename)
    code = (
        "import importlib, json, sys; module, name, arguments = json.loads(sys.argv[1]); "
        "print(getattr(importlib.import_module(module), name)(*arguments))"
    )
    request = json.dumps([module.stem, function.__name__, arguments], default=str)
    output = subprocess.check_output([sys.executable, "-c", code, request], cwd=module.parent)
    return float(output.split()[-1])


def row(work: str, ours: str, peer: str = "", theirs: str = "", ratio: str = "") -> None:
    print(f"| {work} | {ours} | {peer} | {theirs} | {ratio} |", flush=True)


def compare(work: str, times: Mapping[str, float], nbytes: int | None = None) -> None:
    """Print the first time against each of the others."""

    def show(elapsed: float) -> str:
        return (
            f"{nbytes / elapsed / GB:.2f} GB/s"
            if nbytes
            else f"{elapsed * 1000:.{int(elapsed < 0.02)}f} ms"
        )

    (_, ours), *peers = times.items()
    for peer, theirs in peers:
        row(work, show(ours), peer, show(theirs), f"{theirs / ours:.2f}x as fast")
