"""A store on the tests' S3 server, on loopback."""

import io
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tensorcas
import torch
from harness import GB, State, compare, medians, row, seconds, size_of, touch_memory, weights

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


def count_requests(server: S3Server, label: str, state: State) -> None:
    store = tensorcas.Store(f"s3://{BUCKET}/{label}", storage_options=server.options)
    requests = Requests(server)
    first = requests.of(lambda: store.save("1", state))
    packs = store.stats().packs
    unchanged = requests.of(lambda: store.save("2", state))
    for tensor in state.values():
        tensor.view(-1)[::100] += 1
    changed = requests.of(lambda: store.save("3", state))
    load = requests.of(lambda: store.load("1"))
    work = f"requests: {len(state):,} tensors, {size_of(state) / GB:.2f} GB, {packs} packs"
    row(work, f"first save {first}, unchanged {unchanged}, deltas {changed}, load {load}")


def compare_speeds(server: S3Server, state: State) -> None:
    def timed(work: Callable[[], object]) -> float:
        touch_memory()
        return seconds(work)

    def store() -> tensorcas.Store:
        return tensorcas.Store(f"s3://{BUCKET}/speed{rounds}", storage_options=server.options)

    def save() -> float:
        nonlocal rounds
        rounds += 1
        return timed(lambda: store().save("a", state))

    def torch_save() -> None:
        with server.files.open(f"{BUCKET}/model.pt", "wb") as file:
            torch.save(state, file)

    def torch_load() -> State:
        return torch.load(io.BytesIO(server.files.cat_file(f"{BUCKET}/model.pt")))

    rounds = 0
    saves = {"ours": save, "`torch.save` through s3fs": lambda: timed(torch_save)}
    compare("first save, bf16", medians(saves, 3), size_of(state))
    loads = {
        "ours": lambda: timed(lambda: store().load("a")),
        "`torch.load` of a download": lambda: timed(torch_load),
    }
    compare("load, bf16", medians(loads, 3), size_of(state))


def run(folder: Path) -> None:
    with S3Server(folder) as server:
        for count, size in (10, 2**22), (10_000, 2**22 // 1000), (100, 2**22):
            state = {f"w{i}": torch.randn(size).bfloat16() for i in range(count)}
            count_requests(server, str(count), state)
        compare_speeds(server, weights(GB, torch.bfloat16))
