"""A training loop on Accelerate that goes on from its newest folder, as such scripts do."""

import os
import sys
import threading
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import accelerate
import kills
import tensorcas
import torch
from accelerate.utils import ProjectConfiguration
from tensorcas.accelerate import use_store


class Loop:
    def __init__(self, store=None, *, cpu=True, fsdp=False, **project):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        self.accelerator = accelerate.Accelerator(
            cpu=cpu, project_config=ProjectConfiguration(**project)
        )
        if fsdp:  # Accelerate turns it on only for accelerators, though it works on a CPU too.
            state = self.accelerator.state
            for each in (accelerate.PartialState(), state):
                each.distributed_type = accelerate.DistributedType.FSDP
            state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(
                fsdp_version=2, state_dict_type="SHARDED_STATE_DICT"
            )
        if store:
            use_store(self.accelerator, store, "run/")
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
        optimizer = torch.optim.AdamW(model.parameters())
        self.model, self.optimizer = self.accelerator.prepare(model, optimizer)
        self.accelerator.register_for_checkpointing(self)
        torch.manual_seed(self.accelerator.process_index)
        self.step = self.steps_taken = 0

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]

    def train(self, steps, folder=lambda step: None):
        """Save after each step for which `folder` gives one, and return the weights' digest."""
        while self.step < steps:
            batch = torch.randn(4, 8).to(self.accelerator.device)
            self.accelerator.backward(self.model(batch).square().mean())
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.step += 1
            self.steps_taken += 1
            if target := folder(self.step):
                self.accelerator.save_state(target)
        whole = [getattr(each, "full_tensor", each.detach)() for each in self.model.parameters()]
        return tensorcas.digest(torch.nn.utils.parameters_to_vector(whole))


def killed(root, naming):
    out = root / "out"
    if os.environ.get("RANK", "0") == "0":
        kills.arm(out)
    project = {"project_dir": out, "automatic_checkpoint_naming": True, "total_limit": 1}
    loop = Loop(
        root / "store", fsdp="RANK" in os.environ, **(project if naming == "automatic" else {})
    )
    if found := [each for each in out.glob("**/[cls]*[0-9t]") if each.is_dir()]:
        newest = max(found, key=lambda folder: (len(folder.name), folder.name))
        loop.accelerator.load_state(None if naming == "automatic" else newest)
        loop.accelerator.project_configuration.iteration = loop.step
    weights = loop.train(8, lambda step: out / ("latest" if naming == "fixed" else f"step_{step}"))
    loop.accelerator.end_training()
    loop.accelerator.print(loop.steps_taken, weights)


def with_a_slow_and_failing_rank(root, store):
    """Rank 1 writes its shards only after the next step, and then fails to."""
    loop, stepped = Loop(store, fsdp=True), threading.Event()
    loop.train(1, lambda step: root / "fsdp")
    loop.accelerator.load_state(root / "fsdp")

    def receipt(part):
        assert stepped.wait(60)
        raise tensorcas.IoError("no room")

    is_main = loop.accelerator.is_main_process
    failing = mock.patch.object(tensorcas._core.Part, "receipt", receipt)
    with warnings.catch_warnings(record=True) as caught, nullcontext() if is_main else failing:
        loop.train(3, lambda step: step == 2 and root / "fsdp")
        stepped.set()
        loop.accelerator.load_state(root / "fsdp")
    assert loop.step == 1
    assert (
        any("rank 1 could not write its shards: no room" in str(w.message) for w in caught)
        == is_main
    )
    loop.train(3, lambda step: root / "fsdp")
    loop.accelerator.load_state(root / "fsdp")
    assert loop.step == 3


def two_ranks(root):
    store = tensorcas.Store(root / "store")
    for kind in ("ddp", "fsdp"):
        first = Loop(store, fsdp=kind == "fsdp")
        assert first.accelerator.num_processes == 2
        first.train(3, lambda step, kind=kind: root / kind)
        unbroken = first.train(5)
        first.accelerator.wait_for_everyone()
        first.accelerator.load_state(root / kind)
        assert (first.step, first.train(5)) == (3, unbroken)
        if first.accelerator.is_main_process:
            store.export(f"run/{kind}", root / f"{kind}-exported")
        first.accelerator.wait_for_everyone()
        stock = Loop(fsdp=kind == "fsdp")
        stock.accelerator.load_state(root / f"{kind}-exported")
        assert (stock.step, stock.train(5)) == (3, unbroken)

    with_a_slow_and_failing_rank(root, store)
    tensorcas.accelerate._SECONDS_FOR_RANKS = 0
    loop = Loop(store)
    if loop.accelerator.is_main_process:
        loop.accelerator.save_state(root / "alone")
        loop.accelerator.load_state(root / "alone")
    loop.accelerator.wait_for_everyone()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
