"""What is done with a checkpoint after it was saved: organising, slices, casts and models."""

import gc
import itertools
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
import tensorcas
import torch
import transformers
from harness import GB, State, compare, files_under, medians, row, seconds, size_of, weights
from tensorcas.transformers import from_pretrained

ROUNDS = 5


def race(work: str, trials: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> None:
    for each in trials.values():
        each()  # The first round would be a cold one.
    compare(work, medians({name: partial(seconds, each) for name, each in trials.items()}, rounds))


def from_the_disk(folder: Path, work: Callable[[], object]) -> float:
    gc.collect()  # The pages of a file stay while a model maps them.
    for file in files_under(folder):
        with file.open("rb") as opened:
            os.fdatasync(opened)
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return seconds(work)


def race_cold(work: str, trials: dict[str, Callable[[], object]], folder: Path) -> None:
    cold = {name: partial(from_the_disk, folder, each) for name, each in trials.items()}
    compare(f"{work}, cold", medians(cold, ROUNDS))


def organising(store: tensorcas.Store, state: State) -> None:
    """The peer is the same job on as many tensors of one element."""
    tiny = {key: torch.ones(1) for key in state}
    store.save("large/step-0", {"model": state, "optimizer": tiny})
    store.save("tiny/step-0", {"model": tiny, "optimizer": tiny})
    numbers = itertools.count(1)

    def there_and_back(run: str) -> None:
        store.rename(f"{run}/", f"{run}-moved/")
        store.rename(f"{run}-moved/", f"{run}/")

    jobs: dict[str, Callable[[str], object]] = {
        "two renames": there_and_back,
        "copy": lambda run: store.copy(f"{run}/step-0", f"copies/{next(numbers)}"),
        "copy of a part": lambda run: store.copy(
            f"{run}/step-0", f"copies/{next(numbers)}", keys=["model"]
        ),
        "update_meta": lambda run: store.update_meta(f"{run}/step-0", {"loss": next(numbers)}),
        "pin and unpin": lambda run: store.pin(f"{run}/") + store.unpin(f"{run}/"),
    }

    def stored() -> int:
        folders = (Path(store.path, part) for part in ("log", "packs"))
        return sum(file.stat().st_size for each in folders for file in files_under(each))

    for work, job in jobs.items():
        before = stored()
        job("large")
        row(f"bytes written by {work}", f"{stored() - before:,}")
        trials = {"ours": partial(job, "large"), "the same, tiny tensors": partial(job, "tiny")}
        race(f"{work}, {size_of(state) / GB:.2f} GB", trials, rounds=7)


def reading(store: tensorcas.Store, state: State, file: Path) -> None:
    """safetensors only maps a file, so the copy is what reads it."""
    store.save("flat", state)
    safetensors.torch.save_file(state, file)
    openers = {
        "ours": lambda: store.open("flat"),
        "`safe_open` + clone": lambda: safetensors.safe_open(file, "pt"),
    }

    def read(peer: str, parts: list[tuple[str, slice]]) -> list[torch.Tensor]:
        with openers[peer]() as opened:
            tensors = [opened.get_slice(key)[rows] for key, rows in parts]
            return tensors if peer == "ours" else [each.clone() for each in tensors]

    for work, parts in {
        "open, and read 10 rows": [("weight0", slice(1000, 1010))],
        "open, and read 4,000 rows": [("weight0", slice(4000, 8000))],
        "open, and read each tensor in turn": [(key, slice(None)) for key in state],
    }.items():
        trials = {peer: partial(read, peer, parts) for peer in openers}
        race(work, trials)
        race_cold("the same", trials, file.parent)
    rows = torch.randperm(32_000, generator=torch.Generator().manual_seed(0))[:1000].tolist()
    for order, each in ("in turn", range(1000)), ("at random", rows):
        parts = [("weight0", slice(at, at + 1)) for at in each]
        race(
            f"open, and read 1,000 single rows {order}",
            {p: partial(read, p, parts) for p in openers},
        )

    def converted_by_peer() -> State:
        return {key: each.half() for key, each in safetensors.torch.load_file(file).items()}

    ours = partial(store.load, "flat", dtype=torch.half)
    race("load bf16 as fp16", {"ours": ours, "safetensors + `half()`": converted_by_peer})


def read_into_new_memory(file: Path) -> object:
    """The least that a loader does which owns its weights. It decodes and builds nothing."""
    size, step = file.stat().st_size, 4 << 20
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    with file.open("rb") as opened, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:

        def read(at: int) -> int:
            return os.preadv(opened.fileno(), [memoryview(memory)[at : at + step]], at)

        assert sum(pool.map(read, range(0, size, step))) == size
    return memory


def pretrained(store: tensorcas.Store, folder: Path) -> None:
    """From a folder, weights are only mapped until a forward pass or a conversion reads them."""
    transformers.logging.disable_progress_bar()
    cls = transformers.AutoModelForCausalLM
    config = transformers.GPT2Config(n_layer=6)  # The shapes of distilgpt2.
    with torch.device("meta"):
        model = cls.from_config(config)
    model.to_empty(device="cpu").tie_weights()
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.02)
    model.save_pretrained(folder)
    store.import_path(folder, "gpt2")
    loaders = {
        "ours": partial(from_pretrained, cls, store, "gpt2"),
        "a local folder": partial(cls.from_pretrained, folder),
    }

    def first_token(load: Callable[[], torch.nn.Module]) -> object:
        with torch.no_grad():
            return (loaded := load()), loaded(torch.zeros(1, 1, dtype=torch.long))

    def first_step(load: Callable[[], torch.nn.Module]) -> object:
        loaded, tokens = load(), torch.zeros(1, 2, dtype=torch.long)
        loaded(tokens).logits.sum().backward()
        torch.optim.SGD(loaded.parameters()).step()
        return loaded

    def floor() -> object:
        with ThreadPoolExecutor(1) as beside:
            return beside.submit(read_into_new_memory, folder / "model.safetensors"), stock()

    stock = loaders["a local folder"]
    unmapped = {"the same, `disable_mmap=True`": partial(stock, disable_mmap=True)}
    least = {"the same, while its file is read into new memory": floor}
    race("`from_pretrained`, 0.33 GB", loaders | unmapped | least)
    for work, trials in {
        "`from_pretrained` to the first token": {
            k: partial(first_token, v) for k, v in loaders.items()
        },
        "`from_pretrained` to the first step of SGD": {
            k: partial(first_step, v) for k, v in loaders.items()
        },
        "`from_pretrained` of fp32 as bf16": {
            k: partial(v, dtype=torch.bfloat16) for k, v in loaders.items()
        },
    }.items():
        race(work, trials)
        race_cold("the same", trials, folder.parent)


def comparing(store: tensorcas.Store, state: State) -> None:
    store.save("moved", {key: each * 1.01 for key, each in state.items()}, parent=None)

    def by_hand() -> list[float]:
        before, after = store.load("flat"), store.load("moved")
        return [
            ((after[k].float() - v).norm() / v.float().norm()).item() for k, v in before.items()
        ]

    ours = partial(store.diff, "flat", "moved")
    race("relative change of each tensor", {"ours": ours, "two loads and `norm`": by_hand})


def run(folder: Path) -> None:
    store, state = tensorcas.Store(folder / "store"), weights(GB // 4, torch.bfloat16)
    organising(store, state)
    reading(store, state, folder / "flat.safetensors")
    pretrained(store, folder / "gpt2")
    comparing(store, state)
