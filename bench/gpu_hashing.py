"""How fast a GPU hashes, beside a kernel that only reads."""

from functools import partial
from pathlib import Path

import tensorcas
import torch
from formats import OURS
from gpu_harness import device_seconds, kernel_seconds, within_gpu
from harness import GB, compare, medians


def run(folder: Path) -> None:
    data = torch.empty(within_gpu(40 * GB, 0.6) // 8, dtype=torch.int64, device="cuda").random_()
    label = f"GPU hash of {data.nbytes / GB:.1f} GB"
    for alignment, tensor in (("aligned", data), ("unaligned", data.view(torch.uint8)[1:])):
        work = {OURS: partial(tensorcas.digest, tensor), "`sum()`, which only reads": data.sum}
        times = medians({name: partial(device_seconds, each) for name, each in work.items()})
        compare(f"{label}, {alignment}", times, data.nbytes)
    # Last, because some machines do not allow profiling.
    whole = partial(tensorcas.digest, data)
    times = {OURS: device_seconds(whole), "its kernel alone": kernel_seconds(whole, "hash_chunks")}
    compare(label, times, data.nbytes)
