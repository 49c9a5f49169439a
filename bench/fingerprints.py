"""What a fingerprint of a training state costs, beside hashing as many bytes in one piece."""

import itertools
from functools import partial
from pathlib import Path

import tensorcas
import torch
from faulty_gpt2 import SMALL_MODEL, gpt2
from harness import files_under, medians, row, seconds
from tensorcas import capture


def size_of(store: tensorcas.Store) -> int:
    return sum(each.stat().st_size for each in files_under(Path(store.path)))


def measure(store: tensorcas.Store, model: torch.nn.Module, label: str) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    optimizer.step()
    state = {"model": model, "optimizer": optimizer, "batch": torch.arange(128)}
    flat = torch.ones(4 * sum(each.numel() for each in model.parameters()))
    steps = itertools.count()

    def take(background: bool) -> float:
        state["batch"] = torch.arange(128) + (step := next(steps))
        name = f"{label}/{step}"
        elapsed = seconds(lambda: capture.fingerprint(store, name, state, background=background))
        store.wait()
        return elapsed

    take(background=False)
    before = size_of(store)
    times = medians(
        {
            "hash": partial(seconds, partial(tensorcas.digest, flat)),
            "until it is stored": partial(take, background=False),
            "in the background": partial(take, background=True),
        },
        rounds=7,
    )
    hashing = times.pop("hash")
    for how, elapsed in times.items():
        row(
            f"a fingerprint of {label}, {flat.nbytes / 1e6:,.0f} MB, {how}",
            f"{elapsed * 1000:.0f} ms",
            "`digest` of one such tensor",
            f"{hashing * 1000:.0f} ms",
            f"{elapsed / hashing:.2f}x the time",
        )
    # Each parameter has a gradient, two moments and a step count.
    tensors = 5 * len([*model.parameters()])
    added = (size_of(store) - before) / (next(steps) - 1)
    row(f"what it adds to the store, for each of {tensors} tensors", f"{added / tensors:.0f} bytes")


def run(folder: Path) -> None:
    store = tensorcas.Store(folder / "store", index_dir=folder / "index")
    model = gpt2(SMALL_MODEL)
    model(batch := torch.arange(8)[None], labels=batch).loss.backward()
    measure(store, model, "distilgpt2")
    measure(store, model.transformer.h[0], "one block")
