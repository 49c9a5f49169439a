import os
import subprocess
from functools import partial
from pathlib import Path

import blake3
import tensorcas
import torch
from harness import GB, compare, medians, seconds


def run(folder: Path) -> None:
    data = torch.randint(256, (GB,), dtype=torch.uint8)
    path = folder / "bytes"
    data.numpy().tofile(path)
    cores = sorted(os.sched_getaffinity(0))
    for threads in sorted({1, min(len(cores), 16)}):
        os.sched_setaffinity(0, cores[:threads])
        command = ["b3sum", f"--num-threads={threads}", path]
        work = {
            "tensorcas": partial(tensorcas.digest, data),
            "`b3sum`, cached file": partial(subprocess.check_output, command),
            "`blake3` package": partial(blake3.blake3, data.numpy(), max_threads=threads),
        }
        times = medians({name: partial(seconds, each) for name, each in work.items()})
        compare(f"hash, {threads} thread{'s' * (threads > 1)}", times, data.nbytes)
    os.sched_setaffinity(0, cores)
