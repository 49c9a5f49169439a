from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorcas
import torch
from formats import DCP, OURS, SAFETENSORS, TORCH, load, save
from harness import GB, State, compare, medians, remove, row, seconds, size_of, weights
from stall import Start, change, starters, time_stall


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


def compare_stalls(folder: Path) -> None:
    """A stall lasts until the caller's stream is free for the next step."""
    state = weights(min(10 * GB, torch.cuda.mem_get_info()[0] // 3), torch.bfloat16, "cuda")
    nbytes = size_of(state)
    pinned = {key: torch.empty_like(each, device="cpu").pin_memory() for key, each in state.items()}

    def stream_seconds(work: Callable[[], object]) -> float:
        torch.cuda.synchronize()
        return seconds(lambda: (work(), torch.cuda.current_stream().synchronize()))

    def copy() -> None:
        for key, tensor in state.items():
            pinned[key].copy_(tensor, non_blocking=True)

    def stall(start: Start, changed: bool = True) -> float:
        prepare = partial(change, state) if changed else lambda: None
        time_stall(start, prepare)  # Fills the pools.
        return time_stall(start, prepare, stream_seconds)

    direct = starters(state, folder, host_budget=2 * nbytes)
    staged = starters(state, folder, host_budget=2 * nbytes, device_budget=nbytes + GB // 10)
    dcp = {DCP: stall(direct[DCP])}
    remove(folder / DCP)
    label = f"GPU `save_async` stall, {nbytes / GB:.0f} GB"
    compare(f"{label}, changed, staged on the device", {OURS: stall(staged[OURS])} | dcp)
    compare(f"{label}, unchanged", {OURS: stall(direct[OURS], changed=False)} | dcp)
    one_copy = medians({"one pinned copy": partial(stream_seconds, copy)}, 3)
    compare(f"{label}, changed, straight to the host", {OURS: stall(direct[OURS])} | one_copy)
    remove(folder)


def run(folder: Path) -> None:
    if not torch.cuda.is_available():
        return row("GPU", "not run: there is no GPU")
    row("GPU", torch.cuda.get_device_name())
    compare_hashing()
    torch.cuda.empty_cache()
    compare_stalls(folder / "stalls")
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
