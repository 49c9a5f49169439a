"""Run by torchrun, with a store. Each rank has a GPU, and gloo carries DCP's own messages."""

import sys

import tensorcas
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tensorcas.dcp import Reader, Writer
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

dist.init_process_group("gloo")
rank, store = dist.get_rank(), tensorcas.Store(sys.argv[1])
torch.cuda.set_device(rank)
mesh = DeviceMesh.from_group(dist.group.WORLD, "cuda")
whole = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))


def sharded(values, dimension):
    local = values.chunk(2, dimension)[rank].contiguous().cuda()
    return DTensor.from_local(local, mesh, [Shard(dimension)])


state = {"frozen": sharded(whole, 0), "head": sharded(whole[:2] + 1, 0)}
for step, expected in (1, whole.nbytes + 4096), (2, 4096):
    writer = Writer(store, f"run/{step}")
    saving = dcp.async_save(state, storage_writer=writer)
    state["head"].to_local().add_(1)
    saving.result()
    assert rank != 0 or 0.8 * expected < writer.result.downloaded_bytes <= expected

columns = {"frozen": sharded(whole * 0, 1), "head": sharded(whole[:2] * 0, 1)}
dcp.load(columns, storage_reader=Reader(store, "run/2"))
assert torch.equal(columns["frozen"].to_local().cpu(), whole.chunk(2, 1)[rank])
assert torch.equal(columns["head"].to_local().cpu(), (whole[:2] + 1 + 1).chunk(2, 1)[rank])
assert not torch._C._cuda_hasPrimaryContext(1 - rank)
dist.destroy_process_group()
