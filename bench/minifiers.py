"""A wrong compiled op in GPT-2, found by tensorcas and by PyTorch's minifier, from cold caches."""

import os
import re
import subprocess
import sys
from pathlib import Path

import tensorcas
from faulty_gpt2 import BUG, tokens, with_a_relu
from harness import disk_usage, row, seconds
from tensorcas import capture


def ours(folder: Path) -> tuple[float, int, int]:
    store, model, batch = tensorcas.Store(folder / "store"), with_a_relu(), tokens()
    failure = capture.Compiled(options=BUG)

    def work() -> None:
        with capture.record(store, "forward") as recording:
            recording.output("hidden", model(batch).last_hidden_state)
        capture.load(store, "forward").minify(failure).write_repro(folder / "repro", failure)

    elapsed = seconds(work)
    return elapsed, len(capture.load(store, "forward/minified").ops), disk_usage(folder / "repro")


def pytorchs(folder: Path) -> tuple[float, int, int]:
    folder.mkdir()
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}

    def python(script: Path, *words: str, **settings: str) -> None:
        with (folder / "log").open("a") as log:
            command = [sys.executable, script, *words]
            subprocess.run(
                command, cwd=folder, env=environment | settings, stdout=log, stderr=log, check=False
            )

    def work() -> None:
        python(
            Path(__file__).with_name("faulty_gpt2.py"),
            TORCHDYNAMO_REPRO_AFTER="aot",
            TORCHDYNAMO_REPRO_LEVEL="4",
        )
        python(next(folder.rglob("minifier_launcher.py")), "minify", "--no-isolate")

    elapsed = seconds(work)
    script = (folder / "repro.py").read_text()
    storages = sum(map(int, re.findall(r"reader\.storage\('\w+', (\d+)", script)))
    return elapsed, len(re.findall(r"= torch\.ops\.", script)), storages + len(script)


def run(folder: Path) -> None:
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"), "CXX": "g++"}
    time, ops, size = ours(folder)
    their_time, their_ops, their_size = pytorchs(folder / "stock")
    peer = "PyTorch's minifier"
    row(
        "a wrong compiled op",
        f"{time:.0f} s",
        peer,
        f"{their_time:.0f} s",
        f"{their_time / time:.2f}x as fast",
    )
    row(
        "its script and tensors",
        f"{size / 1e3:.0f} kB, ops: {ops}",
        peer,
        f"{their_size / 1e3:.0f} kB, ops: {their_ops}",
        f"{size / their_size:.3f}",
    )
