"""The requests that a store makes to the tests' S3 server, on loopback."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tensorcas
import torch
from harness import GB, State, row, size_of

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from s3_server import BUCKET, S3Server


class Requests:
    """Counts what s3fs sends."""

    def __init__(self, server: S3Server) -> None:
        self.counts: Counter[str] = Counter()
        files = type(server.files)
        send = files._call_s3

        async def counted(client: object, method: str, *args: object, **kwargs: object) -> object:
            self.counts[method] += 1
            return await send(client, method, *args, **kwargs)

        files._call_s3 = counted

    def of(self, work: Callable[[], object]) -> int:
        self.counts.clear()
        work()
        return self.counts.total()


def count_requests(server: S3Server, requests: Requests, state: State) -> None:
    def host(name: str) -> tensorcas.Store:
        url, index = f"s3://{BUCKET}/{len(state)}", server.folder / f"{name}{len(state)}"
        return tensorcas.Store(url, storage_options=server.options, index_dir=index)

    store = host("writer")
    store.save("other", 0)  # A store's first save also sets up its log.
    before = store.stats().packs
    counts = {"first save": requests.of(lambda: store.save("run/1", state))}
    packs = store.stats().packs - before
    counts["unchanged"] = requests.of(lambda: store.save("run/2", state))
    for tensor in state.values():
        tensor.view(-1)[::100] += 1
    counts["deltas"] = requests.of(lambda: store.save("run/3", state))
    counts["load"] = requests.of(lambda: store.load("run/1"))
    counts["one key on a new machine"] = requests.of(lambda: host("new").load("run/3", keys=["w1"]))
    size = f"{size_of(state) / GB * 1000:.0f} MB in {packs} pack{'s' * (packs > 1)}"
    listed = ", ".join(f"{work} {count}" for work, count in counts.items())
    row(f"requests: {len(state):,} tensors, {size}", listed)


def run(folder: Path) -> None:
    with S3Server(folder) as server:
        requests = Requests(server)
        for count, size in (4, 2**17), (10, 2**22), (10_000, 2**22 // 1000), (100, 2**22):
            state = {f"w{i}": torch.randn(size).bfloat16() for i in range(count)}
            count_requests(server, requests, state)
