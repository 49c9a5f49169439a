"""What a series of checkpoints of a real model takes on disk, before and after gc."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import tensorcas
import torch
import transformers
from formats import OURS, TORCH, save
from harness import (
    GB,
    State,
    compare,
    disk_usage,
    in_new_process,
    medians,
    remove,
    row,
    seconds,
    size_of,
)
from loading import time_load

MODEL = "distilbert/distilgpt2"


class LowRank(torch.nn.Module):
    def __init__(self, layer: torch.nn.Module, rank: int = 8) -> None:
        super().__init__()
        self.layer = layer
        self.down = torch.nn.Linear(layer.weight.shape[0], rank, bias=False)
        self.up = torch.nn.Linear(rank, layer.weight.shape[1], bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layer(inputs) + self.up(self.down(inputs))


def pretrained() -> torch.nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL).train()


def train(
    model: torch.nn.Module, rate: float, checkpoints: int, every: int
) -> Iterator[torch.optim.Optimizer]:
    """AdamW on fp32 weights, on Python's own manual. Yields when a checkpoint is due."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    text = torch.tensor(tokenizer(" ".join(" ".join(topics.values()).split())).input_ids)
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, rate, fused=True)
    for _ in range(checkpoints):
        for start in torch.randint(len(text) - 64, (every,)):
            batch = text[None, start : start + 64]
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        yield optimizer


def size_row(work: str, ours: int, peer: str, theirs: int) -> None:
    row(
        work,
        f"{ours / GB:.{3 + (ours < GB / 100)}f} GB",
        peer,
        f"{theirs / GB:.3f} GB",
        f"{ours / theirs:#.3g}",
    )


def lora(folder: Path) -> None:
    model = pretrained().requires_grad_(False)
    for block in model.transformer.h:
        block.attn.c_attn = LowRank(block.attn.c_attn)
    store, theirs = tensorcas.Store(folder / "lora"), 0
    for index, optimizer in enumerate(train(model, 2e-4, 10, 3)):
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        store.save(f"{index}", state)
        save(TORCH, state, folder / TORCH)
        theirs += disk_usage(folder / TORCH)
    size_row("ten LoRA checkpoints", disk_usage(folder / "lora"), "`torch.save`", theirs)


def compare_slowest_load(label: str, store: tensorcas.Store, folder: Path) -> None:
    def quickest(name: str) -> float:
        return min(seconds(partial(store.load, name)) for _ in range(2))

    name = max(store.names(), key=quickest)
    whole = tensorcas.Store(folder / "whole")
    whole.save("a", state := store.load(name), parent=None)
    save(TORCH, state, folder / TORCH)
    loads = {
        "ours": partial(store.load, name),
        "`torch.load`": partial(torch.load, folder / TORCH),
        "the same stored whole": partial(whole.load, "a"),
    }
    times = medians({kind: partial(seconds, load) for kind, load in loads.items()}, 9)
    compare(f"the slowest load, {label}, again and again", times)
    first_loads = {
        "ours": partial(in_new_process, time_load, OURS, store.path, "warm", name),
        "`torch.load`": partial(in_new_process, time_load, TORCH, folder / TORCH, "warm"),
    }
    compare(f"the slowest load, {label}, in a new process", medians(first_loads))
    remove(folder / "whole")


def move_some(state: State) -> None:
    """Moves 1% of the elements to the next value above or below."""
    for tensor in state.values():
        bits = tensor.view(-1).view(torch.int16)
        gaps = torch.empty(len(bits) // 90 + 20).geometric_(0.01)
        chosen = gaps.long().cumsum(0) - 1
        chosen = chosen[chosen < len(bits)]
        bits[chosen] += torch.randint(2, chosen.shape, dtype=torch.int16) * 2 - 1


def few_changes(state: State, folder: Path, saves: int = 64) -> None:
    store, raw = tensorcas.Store(folder / "few"), size_of(state)
    store.save("step-0", state)
    store.push(folder / "pushed")
    before, stored = disk_usage(folder / "few"), []
    for step in range(1, saves + 1):
        move_some(state)
        stored.append(store.save(f"step-{step}", state).stored_bytes)
        if step == 1:
            size_row("1% of elements moved by one step", stored[0], "raw", raw)
            size_row("the same, with the index", disk_usage(folder / "few") - before, "raw", raw)
            size_row("sent by a push of that", store.push(folder / "pushed").sent_bytes, "raw", raw)
    size_row(f"{saves} such saves, in which chains end twice", sum(stored), "raw", saves * raw)
    compare_slowest_load("1% moved", store, folder)


def after_gc(series: Path, folder: Path, **rules: int) -> None:
    shutil.copytree(series, folder / "pruned")
    store, fresh = tensorcas.Store(folder / "pruned"), tensorcas.Store(folder / "fresh")
    for name in store.prune("", **rules).kept:
        fresh.save(name, store.load(name))
    elapsed = seconds(store.gc)
    ((rule, count),) = rules.items()
    work = f"after `{rule}={count}` and gc, which took {elapsed:.1f} s"
    size_row(work, disk_usage(folder / "pruned"), "a fresh store", disk_usage(folder / "fresh"))
    remove(folder / "pruned")
    remove(folder / "fresh")


def save_and_wait(store: tensorcas.Store, name: str, state: State) -> None:
    """Unlike `save`, this keeps the bases of the next deltas in memory."""
    store.save_async(name, state).result()


def run(folder: Path) -> None:
    lora(folder)
    model, series = pretrained(), folder / "series"
    store, raw, times = tensorcas.Store(series), 0, defaultdict(float)
    kept, in_background = tensorcas.Store(folder / "kept"), 0.0
    for index, _ in enumerate(train(model, 2e-5, 20, 10), 1):
        state = {key: each.detach().bfloat16() for key, each in model.named_parameters()}
        raw += size_of(state)
        remove(folder / TORCH)
        times["delta"] += seconds(partial(store.save, f"step-{10 * index}", state))
        in_background += seconds(partial(save_and_wait, kept, f"step-{10 * index}", state))
        times["`torch.save` + fsync"] += seconds(partial(save, TORCH, state, folder / TORCH))
        times["only hashing them"] += seconds(partial(list, map(tensorcas.digest, state.values())))
    size_row("20 checkpoints of a full fine-tune, bf16", disk_usage(series), "raw", raw)
    compare("saving those", times, raw)
    peer = {"`torch.save` + fsync": times["`torch.save` + fsync"]}
    compare("the same with `save_async`, until it has ended", {"ours": in_background, **peer}, raw)
    remove(folder / "kept")
    compare_slowest_load("full fine-tune", store, folder)
    few_changes(state, folder)
    for rules in ({"keep_last": 1}, {"keep_last": 3}, {"keep_last": 10}, {"keep_every": 50}):
        after_gc(series, folder, **rules)
