"""Digests of every op beside the hashes of PyTorch's DebugMode: their cost, and what each finds."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tensorcas
import torch
from faulty_gpt2 import SMALL_MODEL, gpt2
from harness import compare, medians, row, seconds
from tensorcas import capture
from torch.utils._debug_mode import DebugMode

HASHES = ("norm", "hash_tensor")
VOCABULARY = 1024
fault = ""


@torch.library.custom_op("bench::kernel", mutates_args=())
def kernel(x: torch.Tensor) -> torch.Tensor:
    """A copy, which some faults spoil."""
    y = x.clone()
    if fault == "a kernel flips one bit":
        y.view(-1).view(torch.int32)[5] ^= 1
    elif fault == "a kernel flips two signs":
        y.view(-1)[:2] *= -1
    return y.flip(0) if fault == "a kernel swaps two rows" else y


kernel.register_autograd(lambda context, grad: grad)


def plant(module: torch.nn.Module, args: object, y: torch.Tensor) -> torch.Tensor:
    if "one op more" in fault:
        y.detach().mean()
    waves = [(y.detach() * (100 + k)).sin() for k in range(6)]  # One sum may agree by chance.
    threads = torch.get_num_threads()
    torch.set_num_threads(2 if "thread" in fault else 1)
    total = sum(each.sum() for each in waves)
    torch.set_num_threads(threads)
    result: torch.Tensor = kernel(y - total / 1000)
    return result


def step_of(model: Any) -> Callable[[], None]:
    """What the fault changes before the step is not part of it."""
    batch = torch.arange(64).reshape(2, 32)
    batch = batch.flip(0) if fault == "two rows of the batch swapped" else batch
    torch.manual_seed(fault == "another random state")
    model.zero_grad()
    return lambda: model(batch, labels=batch).loss.backward()


@contextlib.contextmanager
def debug_mode(hash_fn: str) -> Iterator[Any]:
    with DebugMode() as mode, DebugMode.log_tensor_hashes(hash_fn, hash_inputs=True):
        yield mode


def logs_of(model: Any, hash_fn: str) -> Any:
    step = step_of(model)
    with debug_mode(hash_fn) as mode:
        step()
    return mode.logs


def first_mismatch(healthy: Any, faulty: Any) -> str:
    try:
        found = DebugMode.check_hash_mismatches(healthy, faulty)
    except ValueError:
        return "an error"
    return f"`{found[0]['call']}`" if found else "nothing"


def findings(store: tensorcas.Store, model: Any) -> None:
    global fault
    model.transformer.h[0].mlp.act.register_forward_hook(plant)

    def record(name: str) -> None:
        step = step_of(model)
        with capture.record(store, name, digests=True):
            step()

    record("healthy")
    healthy = [logs_of(model, each) for each in HASHES]
    for name in (
        "another random state",
        "two rows of the batch swapped",
        "a kernel flips one bit",
        "a kernel flips two signs",
        "a kernel swaps two rows",
        "another thread count in a sum",
        "that thread count, and one op more",
    ):
        fault = name
        record("faulty")
        found: Any = capture.diverge(store, "healthy", "faulty")
        theirs = map(first_mismatch, healthy, (logs_of(model, each) for each in HASHES))
        ours = f"`{found.op.name}`, {found.cause}" if found else "nothing"
        row(name, ours, "`DebugMode`, norm; XOR", "; ".join(theirs))
    fault = ""


def costs(store: tensorcas.Store, model: Any) -> None:
    def timed(context: Callable[[], Any]) -> float:
        step = step_of(model)

        def work() -> None:
            with context():
                step()

        return seconds(work)

    trials = {
        "tensorcas": partial(capture.record, store, "costs", keep_data=False, digests=True),
        "`DebugMode`, norm": partial(debug_mode, "norm"),
        "`DebugMode`, XOR": partial(debug_mode, "hash_tensor"),
        "a recording without digests": partial(capture.record, store, "costs", keep_data=False),
    }
    times = medians({name: partial(timed, each) for name, each in trials.items()}, rounds=3)
    compare("a pass with a hash of each op's inputs and results", times)


def run(folder: Path) -> None:
    store, model = tensorcas.Store(folder / "store"), gpt2(SMALL_MODEL).train()
    del model.transformer.h[1:]
    model.resize_token_embeddings(VOCABULARY)
    costs(store, model)
    findings(store, model)
