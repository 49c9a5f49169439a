from functools import partial
from pathlib import Path

import torch
from formats import DCP, OURS, OURS_RAW, SAFETENSORS, TORCH, save
from harness import (
    GB,
    State,
    compare,
    disk_usage,
    medians,
    remove,
    row,
    seconds,
    size_of,
    touch_memory,
    weights,
)

PEERS = {TORCH: "`torch.save` + fsync", SAFETENSORS: "safetensors + fsync", DCP: "DCP"}


def time_save(kind: str, state: State, path: Path, fresh: bool = True) -> float:
    if fresh:
        remove(path)
    touch_memory()
    return seconds(lambda: save(kind, state, path, "a" if fresh else "again"))


def compare_saves(label: str, state: State, folder: Path) -> None:
    nbytes, ours = size_of(state), folder / "store"
    times = medians(
        {
            OURS: partial(time_save, OURS, state, ours),
            "unchanged": partial(time_save, OURS, state, ours, fresh=False),
            OURS_RAW: partial(time_save, OURS_RAW, state, folder / "raw"),
            **{kind: partial(time_save, kind, state, folder / kind) for kind in PEERS},
        }
    )

    def against(first: str, *kinds: str) -> dict[str, float]:
        return {first: times[first]} | {PEERS[kind]: times[kind] for kind in kinds}

    compare(f"first save, {label}", against(OURS, *PEERS), nbytes)
    compare(f"first save, {label}, uncompressed", against(OURS_RAW, SAFETENSORS), nbytes)
    compare(f"unchanged save, {label}", against("unchanged", TORCH), nbytes)

    remove(ours)
    save(OURS, state, ours)
    size = disk_usage(ours)
    row(
        f"size with the index, {label}",
        f"{size / GB:.3f} GB",
        "raw",
        f"{nbytes / GB:.3f} GB",
        f"{size / nbytes:.3f}",
    )
    save(OURS, state, ours, "again")
    added = disk_usage(ours) - size
    row(
        f"added by an unchanged save, {label}",
        f"{added / 1000:.0f} kB",
        "raw",
        f"{nbytes / GB:.3f} GB",
        f"{added / nbytes:.4%}",
    )


def tiny_tensors() -> State:
    return {f"t{i}": torch.randn(16) for i in range(100_000)}


def run(folder: Path) -> None:
    compare_saves("bf16", weights(GB, torch.bfloat16), folder)
    compare_saves("fp32", weights(GB, torch.float32), folder)
    kinds = {OURS: OURS, PEERS[TORCH]: TORCH, PEERS[SAFETENSORS]: SAFETENSORS}
    for label, state in (
        ("100,000 tiny tensors", tiny_tensors()),
        ("1 MB", {"w": torch.randn(250_000)}),
    ):
        trials = {
            name: partial(time_save, kind, state, folder / kind) for name, kind in kinds.items()
        }
        compare(f"first save, {label}", medians(trials, 3))
