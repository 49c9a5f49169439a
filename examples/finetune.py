"""Fine-tunes the last block of DistilGPT2, checkpointing with tensorcas and with torch.save."""

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorcas
import torch
from torch.utils._pytree import tree_flatten
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

MODEL = "distilbert/distilgpt2"
TEXT = [
    "A checkpoint is a promise that the work so far will not be lost.",
    "Most of a fine-tuned model never changes, so most of it need not be written twice.",
    "The address of a chunk is the hash of its bytes, wherever those bytes live.",
]


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def torch_save(state: object, path: Path) -> int:
    """With fsync, because a tensorcas save is durable when it returns."""
    with path.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    return path.stat().st_size


def identical(a: object, b: object) -> bool:
    def bits(leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        raw = leaf.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        return leaf.dtype, leaf.shape, leaf.device, raw

    (leaves_a, structure_a), (leaves_b, structure_b) = tree_flatten(a), tree_flatten(b)
    pairs = zip(leaves_a, leaves_b, strict=True)
    return structure_a == structure_b and all(bits(x) == bits(y) for x, y in pairs)


def print_row(label: str, loss: str, ours: float, our_size: int, theirs: float, size: int) -> None:
    print(
        f"{label:<14}{loss:>6}{ours:>11.3f} s{our_size / 1e6:>8.1f} MB"
        f"{theirs:>11.3f} s{size / 1e6:>8.1f} MB"
    )


def run(folder: Path, checkpoints: int, steps: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(" ".join(TEXT), return_tensors="pt").input_ids.to(device)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).train().requires_grad_(False)
    last_block = model.transformer.h[-1].requires_grad_(True)
    optimizer = torch.optim.AdamW(last_block.parameters(), lr=1e-4)

    store = tensorcas.Store(folder / "store")
    print(f"Fine-tuning the last block of {MODEL} on {device}\n")
    print(f"{'checkpoint':<14}{'loss':>6}{'tensorcas':>24}{'torch.save + fsync':>24}")
    rows = []
    for step in range(1, checkpoints * steps + 1):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        if step % steps:
            continue
        name, path = f"run/step-{step}", folder / f"step-{step}.pt"
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        result, ours = timed(store.save, name, state, meta={"loss": loss.item()})
        size, theirs = timed(torch_save, state, path)
        rows.append((ours, result.stored_bytes, theirs, size))
        print_row(name, f"{loss.item():.3f}", *rows[-1])
        if len(rows) == (checkpoints + 1) // 2:
            kept_name, kept_state = name, copy.deepcopy(state)
    print_row("total", "", *map(sum, zip(*rows, strict=True)))

    loaded, seconds = timed(store.load, kept_name)
    if not identical(loaded, kept_state):
        raise SystemExit(f"{kept_name} did not come back as it was saved")
    print(f"\nReloaded {kept_name} in {seconds:.3f} s: model and optimizer match bit for bit.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=int, default=5)
    parser.add_argument("--steps", type=int, default=2, help="between checkpoints")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.manual_seed(0)
    # Not in /tmp, which is often memory rather than a disk.
    with tempfile.TemporaryDirectory(prefix="tensorcas-demo-", dir="/var/tmp") as folder:
        run(Path(folder), arguments.checkpoints, arguments.steps)


if __name__ == "__main__":
    main()
