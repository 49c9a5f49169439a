"""What each shard costs in a job of 1,024 ranks. One process plays them all, on tiny shards."""

from pathlib import Path

import tensorcas
import torch
from harness import disk_usage, row, seconds
from tensorcas import _core, _memory
from tensorcas._filling import Filling

RANKS = 1024
TENSORS = 200
WIDTH = 512
SHARDS = RANKS * TENSORS


def box_of(rank: int) -> _core.Box:
    return _core.Box([rank, 0], [1, WIDTH])


def part(store: tensorcas.Store, name: str, rank: int) -> _core.Part:
    values = torch.randn(TENSORS, WIDTH)
    shards = [
        _core.ShardToSave(
            (key,), _memory.layout_of(each), [RANKS, WIDTH], box_of(rank), _memory.extent_of(each)
        )
        for key, each in enumerate(values)
    ]
    return _core.Part(store._core, name, shards, None, False, False)


def load_one_rank(store: tensorcas.Store) -> None:
    values = torch.empty(TENSORS, WIDTH)
    with store._open("1") as snapshot:
        filling = Filling(snapshot, strict=False, converts=True)
        for key, source in enumerate(snapshot.tensors(range(TENSORS))):
            number = filling.add((key,), values[key : key + 1])
            filling.plan.set_source(number, source.layout, source.storage, box_of(7))
        filling.run()


def run(folder: Path) -> None:
    def each_shard(work: str, elapsed: float) -> None:
        row(work, f"{elapsed / SHARDS * 1e6:.2f} µs for each shard of the job")

    store = tensorcas.Store(folder / "store")
    parts = [part(store, "1", rank) for rank in range(RANKS)]
    receipts = [each.receipt() for each in parts]
    row("receipts", f"{sum(map(len, receipts)) / SHARDS:.0f} bytes for each shard")
    join = seconds(lambda: _core.join(store._core, "1", receipts, [], [], b"", "{}", False))
    each_shard("the join, and its host's index catching up", join)

    other = tensorcas.Store(folder / "store", index_dir=folder / "other")
    objects = 2 * SHARDS  # A chunk and a storage.
    row(
        "another host's index catching up",
        f"{seconds(other.names) / objects * 1e6:.1f} µs an object",
    )
    row("the index", f"{disk_usage(folder / 'other') / objects:.0f} bytes an object")
    each_shard(
        "one rank finding its parents", min(seconds(lambda: part(store, "2", 7)) for _ in "123")
    )
    each_shard(
        "one rank finding what to load", min(seconds(lambda: load_one_rank(store)) for _ in "123")
    )
    row(
        "gc deciding", f"{seconds(lambda: store.gc(dry_run=True)) / objects * 1e6:.1f} µs an object"
    )
