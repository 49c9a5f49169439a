"""Measures tensorcas beside its peers, and prints a Markdown table."""

import argparse
import importlib
import os
import re
import tempfile
from pathlib import Path

import harness
import torch
from harness import row

# Modules, imported only when they run: a GPU node may lack what the others need.
SUITES = [
    "hashing",
    "saving",
    "small_saves",
    "parity",
    "loading",
    "memory",
    "stall",
    "series",
    "compressors",
    "following",
    "importing",
    "trainers",
    "afterwards",
    "scale",
    "growth",
    "aging",
    "ranks",
    "objects",
    "round_trips",
    "sizing",
    "compiling",
    "capturing",
    "guarding",
    "fingerprints",
    "diverging",
    "minifiers",
    "gpu_codec",
    "gpu_hashing",
    "gpu_stall",
    "gpu_transfers",
]
QUICK_SUITES = ["hashing", "saving", "small_saves", "loading", "stall"]
QUICK_SECONDS_PER_COMPARISON = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--folder", default="/var/tmp", help="a folder on the disk to measure")
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"time slow work only once, and by default run only {', '.join(QUICK_SUITES)}",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")

    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    print(
        f"{cpu[0]} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}\n"
    )
    if arguments.quick:
        harness.seconds_per_comparison = QUICK_SECONDS_PER_COMPARISON
        print("This is a quick run. Most times are of a single round, so they are rough.\n")
    row("work", "tensorcas", "peer", "its figure", "ratio")
    row(*["---"] * 5)
    for name in arguments.suites or (QUICK_SUITES if arguments.quick else SUITES):
        if name.startswith("gpu"):
            if not torch.cuda.is_available():
                row(name, "not run: there is no GPU")
                continue
            row("GPU", torch.cuda.get_device_name())
        with tempfile.TemporaryDirectory(prefix="tensorcas-bench-", dir=arguments.folder) as folder:
            importlib.import_module(name).run(Path(folder).resolve())


if __name__ == "__main__":
    main()
