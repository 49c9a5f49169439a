"""What is done with a checkpoint after it was saved: organising, slices, casts and models."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
import tensorcas
import torch
import transformers
from harness import GB, State, compare, files_under, medians, row, seconds, size_of, weights
from tensorcas.transformers import from_pretrained

ROUNDS = 3


def race(work: str, trials: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> None:
    compare(work, medians({name: partial(seconds, each) for name, each in trials.items()}, rounds))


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
        race(work, {peer: partial(read, peer, parts) for peer in openers}, rounds=5)

    def converted_by_peer() -> State:
        return {key: each.half() for key, each in safetensors.torch.load_file(file).items()}

    ours = partial(store.load, "flat", dtype=torch.half)
    race("load bf16 as fp16", {"ours": ours, "safetensors + `half()`": converted_by_peer})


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

    race("`from_pretrained`, 0.33 GB", loaders)
    race("the same, to the first token", {k: partial(first_token, v) for k, v in loaders.items()})
    race("the same, as bf16", {k: partial(v, dtype=torch.bfloat16) for k, v in loaders.items()})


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
