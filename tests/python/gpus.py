"""What the GPU tests share. All of it works on hardware and on the stand-in."""

import contextlib
import gc
import os

import torch

MIB = 1 << 20
ON_STAND_IN = "STAND_IN_BUILD" in os.environ


def background_held():
    """On the stand-in no other thread can move a stream meanwhile. On a GPU it is a race."""
    if not ON_STAND_IN:
        return contextlib.nullcontext()
    import stand_in

    return stand_in.other_threads_held()


def side_stream():
    """Make a new stream current, after the work on the current one."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return torch.cuda.stream(stream)


def on_its_way(value, stream=None):
    """Return pinned zeros that a copy from the GPU will soon fill with the value."""
    pinned = torch.zeros(64, 32).pin_memory()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        pinned.copy_(torch.full((64, 32), float(value), device="cuda"), non_blocking=True)
    return pinned


@contextlib.contextmanager
def device_memory_limit(room):
    """Let PyTorch reserve only so many more bytes."""
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room + 1) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
