"""A store after 20,000 small saves, of which it keeps three, against a new store of those three."""

import itertools
from functools import partial
from pathlib import Path

import tensorcas
import torch
from harness import compare, disk_usage, files_under, medians, row, seconds

SAVES = 20_000
SAVES_BETWEEN_GCS = 100


def run(folder: Path) -> None:
    old, new = folder / "old", folder / "new"
    store, most_files = tensorcas.Store(old), 0
    for step in range(1, SAVES + 1):
        store.save(f"run/{step}", {"w": torch.randn(100)})
        if step % SAVES_BETWEEN_GCS == 0:
            most_files = max(most_files, len(files_under(old)))
            store.prune("run/", keep_last=3)
            store.gc()
    store.push(new)
    work = f"after {SAVES:,} saves"
    row(f"files {work}", f"{len(files_under(old))}", "a new store", f"{len(files_under(new))}")
    row("the most files before a gc", f"{most_files}")
    sizes = [f"{disk_usage(each) / 1000:.0f} kB" for each in (old, new)]
    row(f"size {work}", sizes[0], "a new store", sizes[1])

    hosts = itertools.count()

    def open_on_a_new_host(path: Path) -> float:
        index = folder / f"host{next(hosts)}"
        return seconds(lambda: tensorcas.Store(path, index_dir=index).load(f"run/{SAVES}"))

    trials = {
        name: partial(open_on_a_new_host, path) for name, path in (("", old), ("a new store", new))
    }
    compare(f"open and load on a new host {work}", medians(trials, 51))
