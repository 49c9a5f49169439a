"""Timing on a GPU, sizes that fit it, and changes to its tensors."""

import os
from collections.abc import Callable

import torch
from harness import State, seconds

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def nudge(state: State, share: float) -> None:
    """Move some of the elements by one unit in the last place."""
    for tensor in state.values():
        bits = tensor.view(INTEGERS[tensor.itemsize])
        bits.add_(torch.rand(bits.shape, device=bits.device) < share)


def within_gpu(nbytes: int, share: float) -> int:
    """A rehearsal on the stand-in only has to show that the code runs."""
    most = 80 << 20 if "STAND_IN_BUILD" in os.environ else torch.cuda.mem_get_info()[0] * share
    return min(nbytes, int(most))


def device_seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    return seconds(lambda: (work(), torch.cuda.synchronize()))


def stream_seconds(work: Callable[[], object]) -> float:
    """Until the caller's stream is free for the next step."""
    torch.cuda.synchronize()
    return seconds(lambda: (work(), torch.cuda.current_stream().synchronize()))


def kernel_seconds(work: Callable[[], object], kernel: str) -> float:
    if "STAND_IN_BUILD" in os.environ:  # The profiler needs a real driver.
        work()
        return float("nan")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        device_seconds(work)
    times = [event.device_time_total for event in profile.events() if kernel in event.name]
    return sum(times) / 1e6 or float("nan")
