"""How check and gc grow with ten times the data, and what gc holds for each object."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import tensorcas
from harness import in_new_process, medians, row, seconds
from memory import reset_peak, status
from scale import TENSORS_EACH, filled, new_tensors

SNAPSHOTS = 2000
OBJECTS = SNAPSHOTS * TENSORS_EACH * 3  # A chunk, a storage and a tensor.
LARGER = 5


def extra_in_gc(path: str) -> float:
    store = tensorcas.Store(path)
    before = reset_peak()
    store.gc()
    return status("VmHWM") - before


def pruned_copy(store: tensorcas.Store) -> tensorcas.Store:
    path = f"{store.path}-copy"
    shutil.rmtree(path, ignore_errors=True)
    copy = tensorcas.Store(shutil.copytree(store.path, path))
    copy.prune("run5/", keep_last=1)
    subprocess.run(["sync", "--file-system", path], check=True)
    return copy


def run(folder: Path) -> None:
    stores = filled(folder / "large", SNAPSHOTS), filled(folder / "tenth", SNAPSHOTS // 10)
    works = {
        "check": lambda store: seconds(store.check),
        "check, deep": lambda store: seconds(lambda: store.check(deep=True)),
        "gc of a tenth, which also merges the small packs": lambda store: seconds(
            pruned_copy(store).gc
        ),
    }
    for work, trial in works.items():
        large, tenth = medians({each.path: partial(trial, each) for each in stores}, 3).values()
        ratio = f"{large / tenth:.1f}x the time"
        row(work, f"{large:.2f} s", "a tenth of the store", f"{tenth:.3f} s", ratio)

    larger = tensorcas.Store(folder / "larger")
    for step in range(SNAPSHOTS):
        larger.save(f"run{step % 10}/{step}", new_tensors(LARGER * TENSORS_EACH))
    most, less = (
        in_new_process(extra_in_gc, pruned_copy(each).path) for each in (larger, stores[0])
    )
    each_object = f"{(most - less) / ((LARGER - 1) * OBJECTS):.0f} bytes for each further object"
    sizes = [f"{nbytes / 2**20:.0f} MiB" for nbytes in (most, less)]
    row(
        f"extra memory in that gc, {LARGER * OBJECTS:,} objects",
        sizes[0],
        f"{OBJECTS:,} objects",
        sizes[1],
        each_object,
    )
