"""What one rank costs in jobs of up to 1,024. One process plays them all, on tiny shards, in a
bucket in memory."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import fsspec
import tensorcas
import torch
from harness import row, seconds
from tensorcas import _core, _memory
from tensorcas._filling import Filling
from tensorcas._urls import Storage

TENSORS = 100
WIDTH = 512
RANK = 7


def values_of(rank: int) -> torch.Tensor:
    return torch.randn(TENSORS, WIDTH, generator=torch.Generator().manual_seed(rank))


def box_of(rank: int) -> _core.Box:
    return _core.Box([rank, 0], [1, WIDTH])


def part(store: tensorcas.Store, step: int, rank: int, ranks: int) -> _core.Part:
    values = values_of(rank) * (1 + step * 1e-5)
    shards = [
        _core.ShardToSave(
            (key,), _memory.layout_of(each), [ranks, WIDTH], box_of(rank), _memory.extent_of(each)
        )
        for key, each in enumerate(values)
    ]
    return _core.Part(store._core, f"run/{step}", shards, None, False, False)


def load_one_rank(store: tensorcas.Store) -> None:
    values = torch.empty(TENSORS, WIDTH)
    with store._open("run/0") as snapshot:
        filling = Filling(snapshot, strict=False, converts=True)
        for key, source in enumerate(snapshot.tensors(range(TENSORS))):
            number = filling.add((key,), values[key : key + 1])
            filling.plan.set_source(number, source.layout, source.storage, box_of(RANK))
        filling.run()
    assert values.equal(values_of(RANK))


@contextlib.contextmanager
def counted(work: str) -> Iterator[None]:
    sizes: list[int] = []

    def counting(request: Callable[..., object]) -> Callable[..., object]:
        def send(*arguments: object) -> object:
            answer = request(*arguments)
            listed = "".join(answer) if isinstance(answer, list) else ""
            sizes.append(len(answer if isinstance(answer, bytes) else listed))
            return answer

        return send

    names = "size", "get", "read", "put", "put_if_absent", "list", "remove"
    with contextlib.ExitStack() as patches:
        for name in names:
            patches.enter_context(
                mock.patch.object(Storage, name, counting(getattr(Storage, name)))
            )
        yield
    row(work, f"{len(sizes)} requests, {sum(sizes) / 1000:,.0f} kB read")


def measure(folder: Path, ranks: int) -> None:
    url, hosts = f"memory://{folder.name}/{ranks}", itertools.count()

    def new_host() -> tensorcas.Store:
        return tensorcas.Store(url, index_dir=folder / f"{ranks}-{next(hosts)}")

    store, shards = new_host(), ranks * TENSORS
    parts = [part(store, 0, rank, ranks) for rank in range(ranks)]
    receipts = [each.receipt() for each in parts]
    rest = _core.TensorsToSave(), b"", "{}", False
    with counted(f"{ranks:,} ranks: the join"):
        join = seconds(lambda: _core.join(store._core, "run/0", receipts, [], *rest))
    row(
        f"{ranks:,} ranks: for each shard of the job",
        f"{sum(map(len, receipts)) / shards:.0f} bytes of receipts, "
        f"{join / shards * 1e6:.1f} µs in the join",
    )
    with counted(f"{ranks:,} ranks: one loads, on a new host"):
        load_one_rank(new_host())
    with counted(f"{ranks:,} ranks: one saves deltas, on a new host"):
        part(new_host(), 1, RANK, ranks).receipt()
    del parts
    fsspec.get_mapper(url).clear()


def run(folder: Path) -> None:
    for ranks in 64, 256, 1024:
        measure(folder, ranks)
