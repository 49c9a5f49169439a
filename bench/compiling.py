"""The first step under torch.compile on a fresh machine, and the size of what makes it warm."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from harness import compare, disk_usage, files_under, medians, remove, row

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from redis_server import RedisServer

WIDTHS = (128, 192, 256, 320, 384)


def step(machine: Path, width: int, *bundle: object, **settings: object) -> dict[str, Any]:
    (machine / "tmp").mkdir(parents=True, exist_ok=True)
    ours = ("TORCHINDUCTOR_", "TENSORCAS_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    settings = {
        "TORCHINDUCTOR_CACHE_DIR": machine / "cache",
        "TMPDIR": machine / "tmp",
        "CXX": "g++",
    } | settings
    environment |= {name: str(value) for name, value in settings.items()}
    command = [sys.executable, Path(__file__).with_name("compile_step.py"), str(width), *bundle]
    return json.loads(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL))


def step_on_a_fresh_machine(
    folder: Path, width: int, *bundle: object, **settings: object
) -> dict[str, Any]:
    result = step(folder / "fresh", width, *bundle, **settings)
    remove(folder / "fresh")
    return result


def compare_cold(folder: Path) -> None:
    def cold(**settings: object) -> float:
        remove(folder / "empty")
        return step_on_a_fresh_machine(folder, WIDTHS[0], **settings)["seconds"]

    trials = {"": partial(cold, TENSORCAS_COMPILE_CACHE=folder / "empty"), "PyTorch": cold}
    compare("first step, cold", medians(trials, 3))


def run(folder: Path) -> None:
    compare_cold(folder)
    store = folder / "store"
    on_a_fresh_machine = partial(step_on_a_fresh_machine, folder)

    def warm_store() -> float:
        warm = on_a_fresh_machine(WIDTHS[0], TENSORCAS_COMPILE_CACHE=store)
        assert (warm["runs"], warm["gradients"]) == (0, cold["gradients"])
        return warm["seconds"]

    cold = on_a_fresh_machine(WIDTHS[0], TENSORCAS_COMPILE_CACHE=store)
    row("files in a new store after one compile", str(len(files_under(store))))
    for width in WIDTHS[1:]:
        on_a_fresh_machine(width, TENSORCAS_COMPILE_CACHE=store)
    for width in WIDTHS:
        step(folder / f"stock{width}", width, "save", folder / f"blob{width}")
    blob = folder / f"blob{WIDTHS[0]}"
    size = disk_usage(store)
    stock = sum(disk_usage(folder / f"stock{width}/cache") for width in WIDTHS)
    row(
        "size of five similar compiles",
        f"{size / 1e6:.2f} MB",
        "PyTorch's five folders",
        f"{stock / 1e6:.2f} MB",
        f"{size / stock:.3f}",
    )

    with RedisServer(folder) as server:
        flags = ["TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE"]
        redis = dict.fromkeys(flags, 1) | {"TORCHINDUCTOR_REDIS_URL": server.url}
        on_a_fresh_machine(WIDTHS[0], **redis)
        assert server.client.dbsize() == 3
        trials = {
            "": warm_store,
            "PyTorch's warm local folder": lambda: step(folder / f"stock{WIDTHS[0]}", WIDTHS[0])[
                "seconds"
            ],
            "its warm Redis": lambda: on_a_fresh_machine(WIDTHS[0], **redis)["seconds"],
            "its mega-cache": lambda: on_a_fresh_machine(WIDTHS[0], "load", blob)["seconds"],
        }
        compare("first step, warm store, no compiler run", medians(trials, 3))
