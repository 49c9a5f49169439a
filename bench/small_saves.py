"""A save of 1 MB of new values into a store that exists."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorcas
import torch
from formats import OURS, SAFETENSORS, TORCH, save
from harness import State, compare, medians, seconds
from saving import PEERS


def run(folder: Path) -> None:
    def timed(work: Callable[[State], object]) -> float:
        state = {"w": torch.randn(250_000)}
        return seconds(lambda: work(state))

    store = tensorcas.Store(folder / "open")
    works: dict[str, Callable[[State], object]] = {
        "open": partial(store.save, "next"),
        **{kind: partial(save, kind, path=folder / kind) for kind in (OURS, TORCH, SAFETENSORS)},
    }
    times = medians({name: partial(timed, work) for name, work in works.items()}, 201)
    peers = {PEERS[kind]: times[kind] for kind in (TORCH, SAFETENSORS)}
    compare("a later save, 1 MB", {OURS: times["open"], **peers})
    compare("the same, with opening the store", {OURS: times[OURS], **peers})
