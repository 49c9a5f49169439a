"""What a guard adds to each step, with the optimizer inside the guarded function and outside."""

import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from faulty_gpt2 import SMALL_MODEL, gpt2
from harness import row, seconds
from tensorcas import capture

STEPS = 5
DEFAULT_INTERVAL = 200


class TimedGuard(capture.Guard):
    own_time = 0.0

    def _check(self, check: Callable[[], str | None]) -> None:
        run = super()._check
        self.own_time += seconds(lambda: run(check))


def measure(folder: Path, model: torch.nn.Module, is_inside: bool) -> None:
    batch = torch.arange(128)[None]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = model(batch, labels=batch).loss
        loss.backward()
        if is_inside:
            optimizer.step()
        return loss

    step()
    optimizer.step()
    state = {"model": model, "optimizer": optimizer}
    guard = TimedGuard(folder / "store", "bad", step, state, interval=STEPS)
    own, rest = [], []
    for _ in range(STEPS):
        guard.own_time = 0
        whole = seconds(lambda: (guard(), is_inside or optimizer.step()))
        own.append(guard.own_time)
        rest.append(whole - guard.own_time)
    # An interval's first step copies the state, and its last checks all of it.
    usual, plain = statistics.median(own[1:-1]), statistics.median(rest)
    cost = usual + (own[0] + own[-1] - 2 * usual) / DEFAULT_INTERVAL
    work = f"the guard's time for a step, optimizer {'inside' if is_inside else 'outside'}"
    row(work, f"{cost * 1000:.0f} ms", "the step", f"{plain * 1000:.0f} ms", f"{cost / plain:.1%}")


def run(folder: Path) -> None:
    model = gpt2(SMALL_MODEL).train()
    for is_inside in (True, False):
        measure(folder, model, is_inside)
