"""A store on the tests' S3 server, on loopback."""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import tensorcas
import torch
from harness import GB, State, compare, medians, seconds, size_of, touch_memory, weights

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from s3_server import BUCKET, S3Server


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
        compare_speeds(server, weights(GB, torch.bfloat16))
