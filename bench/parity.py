"""The share of a large save that its parity takes. It cannot be turned off, so perf samples it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorcas
import torch
from harness import GB, ROUNDS, remove, row, touch_memory, weights

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from format_reader import body_size

PARITY = re.compile(r"libisal|add_to_raid6|add_and_fold|GroupParity|ParityEncoder")


def samples_in_parity(work: Callable[[], object], data: Path) -> Counter[bool]:
    record = ["perf", "record", "--quiet", "--no-buildid", "--event=cpu-clock", "--output", data]
    with subprocess.Popen([*record, f"--pid={os.getpid()}"]) as perf:
        while perf.poll() is None and not (data.exists() and data.stat().st_size):
            time.sleep(0.1)
        time.sleep(0.2)
        work()
        perf.send_signal(signal.SIGINT)
    samples = subprocess.check_output(["perf", "script", "-F", "ip,sym,dso", "-i", data], text=True)
    data.unlink()
    return Counter(bool(PARITY.search(line)) for line in samples.splitlines())


def run(folder: Path) -> None:
    if not shutil.which("perf"):
        row("parity", "not run: perf is not installed")
        return
    state, path, samples = weights(GB, torch.bfloat16), folder / "store", Counter[bool]()
    for _ in range(ROUNDS):
        remove(path)
        touch_memory(GB)
        save = partial(tensorcas.Store(path).save, "a", state)
        samples += samples_in_parity(save, folder / "perf.data")
    share = samples[True] / samples.total()
    row("computing parity and its checksums, bf16", f"{share:.1%} of the save's CPU time")
    sizes = [pack.stat().st_size for pack in (path / "packs").iterdir()]
    row(
        "parity and its checksums, bf16",
        f"{1 - sum(map(body_size, sizes)) / sum(sizes):.2%} of the packs",
    )
