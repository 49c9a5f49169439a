"""A store of 10,000 snapshots and a million chunks, against one of a tenth of that."""

import itertools
from collections.abc import Callable
from pathlib import Path

import tensorcas
import torch
from harness import State, medians, row, seconds

SNAPSHOTS = 10_000
TENSORS_EACH = 100
MOST_TENSORS = 1_300_000

_numbers = itertools.count()


def new_tensors(count: int) -> State:
    return {f"tensor{i}": torch.tensor([next(_numbers)]) for i in range(count)}


def filled(path: Path, snapshots: int) -> tensorcas.Store:
    store = tensorcas.Store(path)
    for step in range(snapshots):
        store.save(f"run{step % 10}/{step}", new_tensors(TENSORS_EACH))
    return store


def run(folder: Path) -> None:
    stores = {
        "large": filled(folder / "large", SNAPSHOTS),
        "tenth": filled(folder / "tenth", SNAPSHOTS // 10),
    }

    def measure(work: str, act: Callable[[tensorcas.Store], object]) -> None:
        trials = {
            name: lambda each=each: seconds(lambda: act(each)) for name, each in stores.items()
        }
        large, tenth = medians(trials, 51).values()
        row(
            work,
            f"{large * 1000:.2f} ms",
            "a tenth of the store",
            f"{tenth * 1000:.2f} ms",
            f"{large / tenth:.2f}x the time",
        )

    state = stores["tenth"].load("run3/3")
    measure("open, and look up a name", lambda store: "run3/3" in tensorcas.Store(store.path))
    measure("`latest`", lambda store: store.latest("run3/"))
    measure("load one key", lambda store: store.load("run3/3", keys=["tensor50"]))
    measure("save a small change", lambda store: store.save("run3/new", state | new_tensors(1)))

    store, state = tensorcas.Store(folder / "wide"), new_tensors(MOST_TENSORS)
    row("save 1.3 million tensors", f"{seconds(lambda: store.save('a', state)):.0f} s")
    loaded: State = {}
    row("load them", f"{seconds(lambda: loaded.update(store.load('a'))):.0f} s")
    assert list(map(int, loaded.values())) == list(map(int, state.values()))
