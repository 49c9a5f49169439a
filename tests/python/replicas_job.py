"""Four ranks check their replicas, with and without planted faults. Each asserts the same."""

import sys
import warnings
from unittest import mock

import pytest
import tensorcas
import torch
import torch.distributed as dist
from tensorcas import capture
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

dist.init_process_group("gloo")
rank = dist.get_rank()
warnings.simplefilter("error", tensorcas.CaptureWarning)


def odd(*arguments, match="differ", **options):
    with pytest.warns(tensorcas.CaptureWarning, match=match):
        found = capture.check_replicas(*arguments, **options)
    return [(each.key, each.ranks, each.has_majority) for each in found]


def flip_on(odd_rank, tensor):
    tensor.detach().view(-1).view(torch.int32)[0] ^= rank == odd_rank


def a_real_model(path):
    model = nn.parallel.DistributedDataParallel(torch.load(path, weights_only=False))
    torch.manual_seed(rank)
    batch = torch.randint(256, (1, 8))
    with model.no_sync():
        model(batch, labels=batch).loss.backward()
    assert capture.check_replicas(model) == []
    model(batch, labels=batch).loss.backward()
    with (
        mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as reduce,
        mock.patch.object(dist, "all_gather_object", None),
    ):
        assert capture.check_replicas(model) == []
    assert [call.args[0].nbytes for call in reduce.call_args_list] == [24]
    key = "transformer.h.0.attn.c_proj.weight"
    flip_on(2, model.module.get_parameter(key).grad)
    message = f"rank 2 differs from the others in '{key}.grad'"
    assert odd(model, match=message) == [(f"{key}.grad", [2], True)]


def a_training_loop(store):
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    optimizer = torch.optim.Adam(model.parameters())
    state = {"model": model, "optimizer": optimizer}
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.randn(3, 4)).square().sum().backward()
        optimizer.step()
        assert capture.check_replicas(state) == []
    assert odd(model, buffers=True)[0] == ("1.running_mean", [0, 1, 2, 3], False)

    capture.fingerprint(store, "a/20", state)
    flip_on(3, optimizer.state[model.module[0].bias]["exp_avg"])
    capture.fingerprint(store, "b/20", state)
    assert odd(state) == [("model/0.bias.exp_avg", [3], True)]
    pairs = [dist.new_group(each) for each in ([0, 1], [2, 3])]
    if rank < 2:
        assert capture.check_replicas(state, pairs[0]) == []
    else:
        assert odd(state, pairs[1]) == [("model/0.bias.exp_avg", [2, 3], False)]
    if rank == 1:
        model.module[0].weight.grad = None
    assert odd(model) == [("0.weight.grad", [1], True)]


def dtensors():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))
    row, column = mesh.get_coordinate()
    kinds = {
        "everywhere": (0, [Replicate(), Replicate()]),
        "in columns": (column, [Replicate(), Shard(0)]),
        "in rows": (row, [Partial(), Replicate()]),
        "nowhere": (rank, [Shard(0), Partial()]),
    }
    state = {
        key: DTensor.from_local(torch.full((2,), float(value)), mesh, placements)
        for key, (value, placements) in kinds.items()
    }
    assert capture.check_replicas(state) == []
    assert odd(state["nowhere"], match="nothing was compared") == []
    for each in state.values():
        flip_on(3, each.to_local())
    assert odd(state) == [
        ("everywhere", [3], True),
        ("in columns", [1, 3], False),
        ("in rows", [2, 3], False),
    ]

    torch.manual_seed(0)
    model = fully_shard(nn.Linear(4, 4), mesh=mesh)
    model(torch.full((4,), float(rank))).square().sum().backward()
    assert capture.check_replicas(model) == []
    flip_on(0, model.weight.grad.to_local())
    assert odd(model) == [("weight.grad", [0, 2], False)]


a_real_model(sys.argv[2])
a_training_loop(tensorcas.Store(sys.argv[1]))
dtensors()
dist.barrier()
dist.destroy_process_group()
