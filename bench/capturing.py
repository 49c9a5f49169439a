"""Faults that are planted in GPT-2 and minified, and what a trace costs."""

import warnings
from pathlib import Path

import tensorcas
import torch
from faulty_gpt2 import gpt2, tokens
from harness import row, seconds
from tensorcas import capture


class Magnitude(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x * (x > 0)).sqrt()  # Its slope at 0 is infinite.


class PlainSilu(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * x.exp() / (1 + x.exp())  # In fp16, this overflows from 9 on.


def shrink(folder: Path, fault: str, model: torch.nn.Module) -> None:
    store, batch = tensorcas.Store(folder / fault), tokens()

    def record() -> None:
        with capture.record(store, "step"):
            model(batch, labels=batch).loss.backward()

    recording_time = seconds(record)
    trace = capture.load(store, "step")
    minifying_time = seconds(trace.minify)
    small = capture.load(store, "step/minified")
    row(
        f"{fault}: {len(trace.ops)} ops, {trace.input_bytes / 1e6:.0f} MB",
        f"{len(small.ops)} op ({small.ops[0].name}), {small.input_bytes} bytes; "
        f"{recording_time:.0f} s to record, {minifying_time:.0f} s to minify",
    )


def costs(folder: Path) -> None:
    store, model, batch = tensorcas.Store(folder / "costs"), gpt2().train(), tokens()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(batch: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        return loss

    step(batch)
    size = store.save("state", [model.state_dict(), optimizer.state_dict()]).logical_bytes
    with capture.record(store, "step") as recording:
        step(batch)
    with warnings.catch_warnings(action="error"):
        capture.load(store, "step").replay()
    added = recording.stored_bytes
    row(
        "a step's trace",
        f"{added / 1e3:.0f} kB",
        "its checkpoint",
        f"{size / 1e6:.0f} MB",
        f"{added / size:.4%}",
    )


def run(folder: Path) -> None:
    model = gpt2()
    model.transformer.h[7].mlp.act = Magnitude()
    shrink(folder, "a NaN born in backward", model)
    model = gpt2().half()
    model.transformer.h[2].mlp.act = PlainSilu()
    shrink(folder, "an fp16 overflow", model)
    del model
    costs(folder)
