"""Run as each rank, with a store. It compares load_into with load_state_dict on sharded models."""

import sys

import pytest
import tensorcas
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from dcp_job import assert_same, gathered, new_model, sharded, train
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.optim import ZeroRedundancyOptimizer


def output(model):
    with torch.no_grad():
        return model(torch.ones(1, 130))


def fsdp1(store, use_orig_params):
    model = FullyShardedDataParallel(
        new_model(1), device_id=torch.device("cpu"), use_orig_params=use_orig_params
    )
    before = output(model)
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"2\.bias"):
        store.load_into("partial", model)
    assert torch.equal(output(model), before)
    store.load_into("whole", model)
    assert torch.equal(output(model), output(new_model(0)))
    train(model, torch.optim.SGD(model.parameters(), lr=0.1))
    assert not torch.equal(output(model), output(new_model(0)))


def fsdp2(store):
    name = f"rank-{dist.get_rank()}"
    saved, (model, optimizer) = sharded(0), sharded(1)
    train(*saved)
    store.save(name, [each.state_dict() for each in saved])

    before = output(model)  # This leaves the root's parameters unsharded.
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"dcp\.Reader"):
        store.load_into("whole", model)
    assert torch.equal(output(model), before)
    store.load_into(name, [model, optimizer])
    train(*saved)
    train(model, optimizer)
    assert_same(gathered(model.state_dict()), gathered(saved[0].state_dict()))


def zero(store):
    def make(seed):
        model = torch.nn.parallel.DistributedDataParallel(new_model(seed))
        return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)

    saved, resumed = make(0), make(1)
    train(*saved)
    saved[1].consolidate_state_dict()
    if dist.get_rank() == 0:
        state = {"model": saved[0].state_dict(), "optimizer": saved[1].state_dict()}
        dcp.save(state, storage_writer=tensorcas.dcp.Writer(store, "zero"), no_dist=True)
    dist.barrier()
    store.load_into("zero", dict(zip(("model", "optimizer"), resumed, strict=True)))
    train(*saved)
    train(*resumed)
    assert_same(resumed[0].state_dict(), saved[0].state_dict())


if __name__ == "__main__":
    dist.init_process_group("gloo")
    store = tensorcas.Store(sys.argv[1])
    if dist.get_rank() == 0:
        state = new_model(0).state_dict()
        store.save("whole", state)
        store.save("partial", {key: value for key, value in state.items() if key != "2.bias"})
    dist.barrier()
    fsdp1(store, use_orig_params=False)
    fsdp1(store, use_orig_params=True)
    fsdp2(store)
    zero(store)
    dist.barrier()
    dist.destroy_process_group()
