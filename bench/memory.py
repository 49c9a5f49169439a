"""Peak resident memory beyond the tensors themselves."""

import os
import re
import shutil
from pathlib import Path

import torch
from formats import OURS, TORCH, load, save
from harness import GB, in_new_process, remove, row, size_of, weights


def status(field: str) -> int:
    text = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", text)[0]) * 1024


def reset_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return status("VmRSS")


def extra_in_save(kind: str, path: str, nbytes: int) -> float:
    state = weights(nbytes, torch.bfloat16)
    before = reset_peak()
    save(kind, state, Path(path))
    return status("VmHWM") - before


def extra_in_load(kind: str, path: str, nbytes: int) -> float:
    before = reset_peak()
    loaded = size_of(load(kind, Path(path)))
    assert loaded >= nbytes
    return status("VmHWM") - before - loaded


def run(folder: Path) -> None:
    room = min(
        shutil.disk_usage(folder).free, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    )
    for gigabytes in (1, 10):
        if 1.5 * gigabytes * GB > room:
            row(f"memory, {gigabytes} GB", "not run: too little memory or disk")
            continue
        extra = {}
        for kind in (OURS, TORCH):
            for measure in (extra_in_save, extra_in_load):
                nbytes = in_new_process(measure, kind, folder / kind, gigabytes * GB)
                extra[kind, measure] = f"{nbytes / 2**20:.0f} MiB"
            remove(folder / kind)
        for verb, measure in (("save", extra_in_save), ("load", extra_in_load)):
            work = f"extra memory in {verb}, {gigabytes} GB"
            row(work, extra[OURS, measure], f"`torch.{verb}`", extra[TORCH, measure])
