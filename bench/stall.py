"""What an asynchronous save costs the training loop."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import tensorcas
import torch
from formats import DCP, OURS, TORCH, save
from harness import (
    GB,
    State,
    compare,
    in_new_process,
    medians,
    remove,
    row,
    seconds,
    touch_memory,
    weights,
)
from torch.distributed import checkpoint

Start = Callable[[], Future]
warnings.filterwarnings("ignore", module="torch.distributed")


def starters(state: State, folder: Path, **options: int) -> dict[str, Start]:
    """Each starts a save that replaces its previous one."""
    store = tensorcas.Store(folder / OURS, **options)
    return {
        OURS: partial(store.save_async, "a", state),
        DCP: partial(checkpoint.async_save, state, checkpoint_id=folder / DCP, no_dist=True),
    }


def change(state: State) -> None:
    for tensor in state.values():
        tensor.mul_(1.01)


def time_stall(start: Start, prepare: Callable[[], object], timer: Callable = seconds) -> float:
    prepare()
    started = []
    stall = timer(lambda: started.append(start()))
    started[0].result()
    return stall


def background_cpu_time(start: Start, prepare: Callable[[], object]) -> float:
    prepare()
    future = start()
    before = time.process_time()
    future.result()
    return time.process_time() - before


def compare_steps(
    state: State, starts: dict[str, Start], prepare: Callable[[], object], folder: Path
) -> None:
    """The steps use every core, so whatever the background does comes out of them."""
    layer, inputs, count = torch.nn.Linear(2048, 2048), torch.randn(512, 2048), 50

    def steps() -> None:
        for _ in range(count):
            layer(inputs).square().mean().backward()

    def after(start: Start) -> float:
        prepare()
        future = start()
        return seconds(lambda: (steps(), future.result()))

    def blocking() -> float:
        remove(folder / TORCH)
        touch_memory()
        return seconds(lambda: save(TORCH, state, folder / TORCH))

    trials = {kind: partial(after, starts[kind]) for kind in (OURS, DCP)}
    times = medians(trials | {"alone": partial(seconds, steps), TORCH: blocking})
    alone = times["alone"]
    ours, dcp = (
        f"{(times[kind] - alone) * 1000:+.0f} ms ({times[kind] / alone - 1:+.0%})"
        for kind in trials
    )
    work = f"the {count} steps after it, which take {alone:.1f} s alone"
    row(work, ours, DCP, dcp)
    row(work, ours, "`torch.save` + fsync blocks for", f"{times[TORCH] * 1000:.0f} ms")


def first_stall(kind: str, folder: str, touched: bool) -> float:
    """For a new process, whose staging memory is all fresh."""
    state = weights(GB, torch.bfloat16)
    start = starters(state, Path(folder))[kind]
    stall = time_stall(start, touch_memory if touched else lambda: None)
    remove(Path(folder, kind))
    return stall


def run(folder: Path) -> None:
    for touched, memory in (True, ""), (False, ", memory untouched"):
        first = {
            kind: partial(in_new_process, first_stall, kind, folder, touched)
            for kind in (OURS, DCP)
        }
        compare(f"`save_async` stall, 1 GB, first call{memory}", medians(first))

    state = weights(GB, torch.bfloat16)
    starts = starters(state, folder, host_budget=2 * GB)

    def prepare() -> None:
        change(state)
        touch_memory()

    trials = {kind: partial(time_stall, start, prepare) for kind, start in starts.items()}
    medians(trials, 1)
    compare("`save_async` stall, 1 GB", medians(trials))
    trials = {kind: partial(background_cpu_time, start, prepare) for kind, start in starts.items()}
    compare("the CPU time of the save after that", medians(trials))
    compare_steps(state, starts, prepare, folder)
