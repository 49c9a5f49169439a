"""Run as each rank of a job, with a store and the scenarios to go through."""

import copy
import os
import sys
from pathlib import Path

import pytest
import tensorcas
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from pack_files import object_bytes
from tensorcas.dcp import Reader, Writer
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor


def new_model(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(130, 257), torch.nn.ReLU(), torch.nn.Linear(257, 3))


def grid():
    return torch.randn(2048, 1024, generator=torch.Generator().manual_seed(5))


def train(model, optimizer):
    model(torch.ones(4, 130)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def sharded(seed):
    model = fully_shard(new_model(seed), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return model, torch.optim.AdamW(model.parameters(), lr=1e-6 + seed)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def gathered(state):
    def whole(value):
        return value.full_tensor() if isinstance(value, DTensor) else copy.deepcopy(value)

    return torch.utils._pytree.tree_map(whole, state)


def assert_same(a, b):
    leaves = [dict(torch.utils._pytree.tree_leaves_with_path(each)) for each in (a, b)]
    assert leaves[0].keys() == leaves[1].keys()
    for path, value in leaves[0].items():
        other = leaves[1][path]
        assert torch.equal(value, other) if torch.is_tensor(value) else value == other, path


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def ddp(store):
    model = torch.nn.parallel.DistributedDataParallel(new_model(0))
    state = {"model": model.module.state_dict()}
    size = sum(tensor.nbytes for tensor in state["model"].values())
    writer = Writer(store, "ddp/sync", parent=None)
    dcp.save(state, storage_writer=writer)
    assert dist.get_rank() != 0 or writer.result.new_bytes == size

    train(model, torch.optim.SGD(model.parameters(), lr=0.1))
    expected = copy.deepcopy(state)
    before = object_bytes(Path(store.path))
    saving = dcp.async_save(state, storage_writer=writer, checkpoint_id="ddp/async")
    for tensor in state["model"].values():
        tensor.zero_()
    saving.result()
    assert object_bytes(Path(store.path)) - before < size  # Once, and not once for each rank.
    dist.barrier()
    assert_same(store.load("ddp/async"), expected)


def guard(store):
    """Only rank 0 has a bad loss. Running its step again would leave the ranks out of step."""
    model = torch.nn.parallel.DistributedDataParallel(new_model(0))
    optimizer, calls = torch.optim.SGD(model.parameters(), lr=1e-4), []

    def step(loss):
        calls.append(train(model, optimizer))
        return loss

    guarded = tensorcas.capture.Guard(store, "bad", step, {"model": model})
    with pytest.warns(tensorcas.CaptureWarning, match="other ranks"):
        guarded(torch.nan if dist.get_rank() == 0 else 1.0)
    assert len(calls) == 1


def fsdp(store):
    model, optimizer = sharded(0)
    train(model, optimizer)
    dcp.save(state_of(model, optimizer), storage_writer=Writer(store, "fsdp/1"))
    train(model, optimizer)
    expected = gathered(state_of(model, optimizer))
    saving = dcp.async_save(
        state_of(model, optimizer), storage_writer=Writer(store, "fsdp/2", meta={"step": 2})
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.to_local().zero_()
    saving.result()
    if dist.get_rank() == 0:
        store.save("expected", expected, parent=None)

    mesh = init_device_mesh("cpu", (2, 2))
    placements = {
        "blocks": [Shard(0), Shard(1)],
        "hybrid": [Replicate(), Shard(1)],
        "twice": [Shard(0), Shard(0)],
    }
    state = {key: distribute_tensor(grid(), mesh, each) for key, each in placements.items()}
    dcp.save(state, storage_writer=Writer(store, "grid"))


def reshard(store):
    model, optimizer = sharded(1)
    state = state_of(model, optimizer)
    dcp.load(state, storage_reader=Reader(store, "fsdp/2"))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    assert_same(gathered(state_of(model, optimizer)), store.load("expected"))

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for key, dimension in ("blocks", 0), ("hybrid", 0), ("twice", 0), ("blocks", 1):
        state = {key: distribute_tensor(torch.zeros(2048, 1024), mesh, [Shard(dimension)])}
        before = bytes_read()
        dcp.load(state, storage_reader=Reader(store, "grid"))
        if dimension == 0:
            assert bytes_read() - before < state[key].to_local().nbytes + 2**20
        assert torch.equal(state[key].full_tensor(), grid())


def one_rank_fails(store):
    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            assert dist.get_rank() != 1
            return super().resolve_data(item)

    state = {f"x{dist.get_rank()}": torch.randn(1000)}
    with pytest.raises(CheckpointException):
        dcp.save(state, storage_writer=Writer(store, "fsdp/2"), planner=Failing())
    # A failure in the call would leave the other ranks waiting.
    state["bad"] = (lambda: (yield))() if dist.get_rank() == 1 else 0
    with pytest.raises(CheckpointException, match="generator"):
        dcp.async_save(state, storage_writer=Writer(store, "fsdp/2")).result()
    own = tensorcas.Store(f"{store.path}-{dist.get_rank()}")
    with pytest.raises(CheckpointException, match="the same store"):
        dcp.save({f"y{dist.get_rank()}": torch.randn(9)}, storage_writer=Writer(own, "a"))


def one_rank_dies(store):
    class Dying(Writer):
        def write_data(self, plan, planner):
            results = super().write_data(plan, planner)
            dist.barrier()
            if dist.get_rank() == 1:
                print("dying", flush=True)
                os.kill(os.getpid(), 9)
            return results

    state = {f"z{dist.get_rank()}": torch.randn(100_000)}
    dcp.save(state, storage_writer=Dying(store, "fsdp/2"))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for scenario in sys.argv[2:]:
        globals()[scenario](tensorcas.Store(sys.argv[1]))
        dist.barrier()
    dist.destroy_process_group()
