from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorcas
import torch
from formats import OURS, SAFETENSORS, TORCH, load, save
from harness import GB, State, compare, medians, remove, row, seconds, size_of, weights


def device_seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    return seconds(lambda: (work(), torch.cuda.synchronize()))


def kernel_seconds(work: Callable[[], object], kernel: str) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        device_seconds(work)
    times = [event.device_time_total for event in profile.events() if kernel in event.name]
    return sum(times) / 1e6 or float("nan")


def compare_hashing() -> None:
    nbytes = min(40 * GB, torch.cuda.mem_get_info()[0] * 3 // 5) // 16 * 16
    data = torch.empty(nbytes // 8, dtype=torch.int64, device="cuda").random_()
    for label, tensor in (("aligned", data), ("unaligned", data.view(torch.uint8)[1:])):
        work = {OURS: partial(tensorcas.digest, tensor), "`sum()`, which only reads": data.sum}
        times = medians({name: partial(device_seconds, each) for name, each in work.items()})
        times["its kernel alone"] = kernel_seconds(work[OURS], "hash_chunks_kernel")
        compare(f"GPU hash of {nbytes / GB:.0f} GB, {label}", times, nbytes)


def time_save(kind: str, state: State, path: Path, fresh: bool = True) -> float:
    if fresh:
        remove(path)
    return device_seconds(lambda: save(kind, state, path))


def run(folder: Path) -> None:
    if not torch.cuda.is_available():
        return row("GPU", "not run: there is no GPU")
    row("GPU", torch.cuda.get_device_name())
    compare_hashing()
    torch.cuda.empty_cache()

    state = weights(3 * GB // 2, torch.bfloat16, "cuda")
    kinds = (OURS, TORCH, SAFETENSORS)
    times = medians({kind: partial(time_save, kind, state, folder / kind) for kind in kinds}, 3)
    compare("GPU first save", times, size_of(state))
    again = medians({OURS: partial(time_save, OURS, state, folder / OURS, fresh=False)}, 3)
    compare("GPU unchanged save", times | again, size_of(state))
    loads = {
        kind: partial(device_seconds, partial(load, kind, folder / kind, "cuda")) for kind in kinds
    }
    return compare("GPU load", medians(loads, 3), size_of(state))
