"""The first step under torch.compile on a fresh machine, and the size of what makes it warm."""

import itertools
import json
import os
import subprocess
import sys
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


def run(folder: Path) -> None:
    store = folder / "store"
    machines = itertools.count()

    def on_a_fresh_machine(width: int, *bundle: object, **settings: object) -> dict[str, Any]:
        machine = folder / f"fresh{next(machines)}"
        result = step(machine, width, *bundle, **settings)
        remove(machine)
        return result

    def warm_store() -> float:
        warm = on_a_fresh_machine(WIDTHS[0], TENSORCAS_COMPILE_CACHE=store)
        assert (warm["runs"], warm["gradients"]) == (0, cold["gradients"])
        return warm["seconds"]

    cold = on_a_fresh_machine(WIDTHS[0], TENSORCAS_COMPILE_CACHE=store)
    row("files in a new store after one compile", str(len(files_under(store))))
    for width in WIDTHS[1:]:
        on_a_fresh_machine(width, TENSORCAS_COMPILE_CACHE=store)
    stock_cold = [
        step(folder / f"stock{width}", width, "save", folder / f"blob{width}") for width in WIDTHS
    ]
    blob = folder / f"blob{WIDTHS[0]}"
    stock = sum(disk_usage(folder / f"stock{width}/cache") for width in WIDTHS)
    for work, size in [
        ("with the log, index and reserve", disk_usage(store)),
        ("packs alone", disk_usage(store / "packs")),
    ]:
        row(
            f"five similar compiles, {work}",
            f"{size / 1e6:.2f} MB",
            "PyTorch's five folders",
            f"{stock / 1e6:.2f} MB",
            f"{size / stock:.3f}",
        )
    compare(
        "first step, cold (one round)", {"": cold["seconds"], "PyTorch": stock_cold[0]["seconds"]}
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
