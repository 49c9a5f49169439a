"""Fine-tunes the last block of DistilGPT2, checkpoints it with tensorcas and with torch.save, and
resumes it in a new process."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorcas
import torch
import transformers
from torch.utils._pytree import tree_leaves

TEXT = (
    "A checkpoint is a promise that the work so far will not be lost. "
    "Most of a fine-tuned model never changes, so most of it need not be written twice."
)


class Training:
    """A GPT-2 with all but its last block frozen. Its dropout makes the random state matter."""

    def __init__(self, model: str, device: torch.device) -> None:
        torch.manual_seed(0)
        if model == "tiny":
            sizes = {"vocab_size": 256, "n_positions": 256, "n_embd": 64, "n_layer": 4, "n_head": 4}
            config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
            self.model, tokens = transformers.GPT2LMHeadModel(config), list(TEXT.encode())
        else:
            self.model = transformers.AutoModelForCausalLM.from_pretrained(model)
            tokens = transformers.AutoTokenizer.from_pretrained(model)(TEXT).input_ids
        self.device, self.tokens = device, torch.tensor([tokens], device=device)
        self.model.to(device).train().requires_grad_(False)
        last_block = self.model.transformer.h[-1].requires_grad_(True)
        self.optimizer = torch.optim.AdamW(last_block.parameters(), lr=1e-4)
        self.generator = (
            torch.cuda.default_generators[self.tokens.device.index]
            if device.type == "cuda"
            else torch.default_generator
        )
        self.step = 0

    def train_until(self, step: int) -> torch.Tensor:
        for self.step in range(self.step + 1, step + 1):  # noqa: B020
            self.optimizer.zero_grad()
            loss = self.model(self.tokens, labels=self.tokens).loss
            loss.backward()
            self.optimizer.step()
        return loss.detach()

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": self.generator.get_state(),
            "step": self.step,
        }

    def resume(self, store: tensorcas.Store, name: str) -> None:
        store.load_into(name, self.model, key="model")
        rest = store.load(name, keys=["optimizer", "random", "step"])
        self.optimizer.load_state_dict(rest["optimizer"])
        self.generator.set_state(rest["random"])
        self.step = rest["step"]

    def fingerprint(self) -> str:
        """A hash of every tensor of the state that owes nothing to tensorcas."""
        hasher = hashlib.sha256()
        for tensor in filter(torch.is_tensor, tree_leaves(self.state())):
            hasher.update(tensor.cpu().numpy().tobytes())
        return hasher.hexdigest()


def pause(device: torch.device, work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the work's result, and how long it keeps the next training step waiting."""
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    if stream:
        stream.synchronize()
    start = time.perf_counter()
    result = work(*arguments)
    if stream:
        stream.synchronize()
    return result, time.perf_counter() - start


def torch_save(state: object, path: Path) -> int:
    """With fsync, because a tensorcas checkpoint is durable too."""
    with path.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    return path.stat().st_size


def print_table(rows: dict[str, tuple[float, ...]], on_gpu: bool) -> None:
    def print_row(label: str, *cells: str) -> None:
        print(f"{label:<13}" + "".join(f"{cell:>13}" for cell in cells[: 4 + on_gpu]))

    print_row("", "torch.save", "", "tensorcas")
    print_row("checkpoint", "pause", "written", "pause", "written", "left the GPU")
    total = tuple(map(sum, zip(*rows.values(), strict=True)))
    for label, (theirs, size, ours, *sizes) in (rows | {"total": total}).items():
        megabytes = [f"{each / 1e6:.2f} MB" for each in (size, *sizes)]
        print_row(label, f"{theirs:.3f} s", megabytes[0], f"{ours:.3f} s", *megabytes[1:])


def run(training: Training, folder: Path, checkpoints: int, steps: int) -> None:
    store, device = tensorcas.Store(folder / "store"), training.device
    saves = {}
    for step in range(steps, checkpoints * steps + 1, steps):
        training.train_until(step)  # The last checkpoint is being written meanwhile.
        name, state = f"run/step-{step}", training.state()
        size, theirs = pause(device, torch_save, state, folder / "checkpoint.pt")
        future, ours = pause(device, store.save_async, name, state)
        saves[name] = theirs, size, ours, future
    training.train_until((checkpoints + 1) * steps)

    rows = {
        name: (*figures, future.result().stored_bytes, future.result().downloaded_bytes)
        for name, (*figures, future) in saves.items()
    }
    print_table(rows, device.type == "cuda")
    if device.type == "cuda":
        frozen = sum(each.nbytes for each in training.model.parameters() if not each.requires_grad)
        first, *later = (row[-1] for row in rows.values())
        print(
            f"\nThe frozen base has {frozen:,} bytes. The first checkpoint took {first:,} bytes "
            f"from the GPU, and no later one took more than {max(later, default=0):,}."
        )

    middle = list(saves)[(checkpoints - 1) // 2]
    command = [sys.executable, *sys.argv, "--resume", store.path, middle]
    if subprocess.check_output(command, text=True).split()[-1] != training.fingerprint():
        raise SystemExit(f"The run that resumed from {middle} ended with other values.")
    print(
        f"\nA new process resumed from {middle} and trained to step {training.step}. "
        "Its model and optimizer match bit for bit."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, help="by default a GPU, if there is one")
    parser.add_argument(
        "--model",
        default="distilbert/distilgpt2",
        help='a GPT-2 on the Hugging Face Hub, or "tiny" for one that needs no download',
    )
    parser.add_argument("--checkpoints", type=int, default=5)
    parser.add_argument("--steps", type=int, default=2, help="between checkpoints")
    parser.add_argument("--resume", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    device = arguments.device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        parser.error(f"PyTorch finds no {device}; run `tensorcas doctor`, or pass --device cpu")
    if min(arguments.checkpoints, arguments.steps) < 1:
        parser.error("--checkpoints and --steps must be at least 1")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Without these, a GPU gives slightly different results in every run, resumed or not.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    os.environ["USE_HUB_KERNELS"] = "0"  # On a GPU, transformers would download code to run.
    training = Training(arguments.model, device)

    if arguments.resume:
        training.resume(tensorcas.Store(arguments.resume[0]), arguments.resume[1])
        training.train_until((arguments.checkpoints + 1) * arguments.steps)
        print(training.fingerprint())
        return
    place = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"Fine-tuning the last block of {arguments.model} on {place}\n")
    # Not in /tmp, which is often memory rather than a disk.
    with tempfile.TemporaryDirectory(prefix="tensorcas-demo-", dir="/var/tmp") as folder:
        run(training, Path(folder), arguments.checkpoints, arguments.steps)


if __name__ == "__main__":
    main()
