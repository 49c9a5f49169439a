"""Four ranks over gloo, sharded as FSDP2 does it, with a frozen base and small adapters."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import tensorcas
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import GB, compare, disk_usage, remove, row, touch_memory, weights
from tensorcas.dcp import Reader, Writer
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from torchrun import torchrun

RANKS = 4


def run(folder: Path) -> None:
    torchrun(RANKS, __file__, folder, check=True, capture_output=False, timeout=None)


def sharded_state(everywhere: bool) -> dict[str, dict[str, DTensor]]:
    mesh = init_device_mesh("cpu", (RANKS,))

    def shard(tensor: torch.Tensor) -> DTensor:
        return distribute_tensor(tensor, mesh, [Shard(0)], src_data_rank=None).clone()

    base = weights(GB, torch.bfloat16)
    adapters = {
        f"{key}.{side}.{role}": torch.randn(size, 8)
        for key, tensor in base.items()
        if tensor.shape == (3072, 1024) or (everywhere and tensor.ndim == 2)
        for side, size in enumerate(tensor.shape)
        for role in ("weight", "exp_avg", "exp_avg_sq")
    }
    parts = {"base": base, "adapters": adapters}
    return {
        name: {key: shard(value) for key, value in part.items()} for name, part in parts.items()
    }


class PlanningOnly(Writer):
    """Writes nothing, which leaves the time that DCP takes with any writer."""

    def write_data(self, plan: object, planner: object) -> torch.futures.Future:
        done = torch.futures.Future()
        done.set_result([])
        return done

    def finish(self, metadata: object, results: object) -> None:
        pass


def slowest_rank(work: Callable[[], object]) -> float:
    if dist.get_rank() == 0:
        touch_memory()
    dist.barrier()
    start = time.perf_counter()
    result = work()
    dist.barrier()
    elapsed = time.perf_counter() - start
    if hasattr(result, "result"):
        result.result()
    return elapsed


def one_round(state: dict, folder: Path) -> tuple[dict[str, tuple[float, float]], int]:
    """Return our time and the peer's for each kind of work, and the bytes of our later save."""
    store, files = tensorcas.Store(folder / "store"), folder / "files"

    def train() -> None:
        for adapter in state["adapters"].values():
            adapter.to_local().normal_()

    def save(how: Callable[..., object], step: str) -> tuple[float, float]:
        train()
        return (
            slowest_rank(lambda: how(state, storage_writer=Writer(store, step))),
            slowest_rank(lambda: how(state, storage_writer=dcp.FileSystemWriter(files / step))),
        )

    times = {"first save": save(dcp.save, "1")}
    before = disk_usage(folder / "store")
    times["a later save"] = save(dcp.save, "2")
    added = disk_usage(folder / "store") - before
    planning = slowest_rank(lambda: dcp.save(state, storage_writer=PlanningOnly(store, "0")))
    times["planning"] = planning, planning
    times["`async_save` stall"] = save(dcp.async_save, "3")
    readers = Reader(store, "2"), dcp.FileSystemReader(files / "2")
    for _ in range(2):  # The first time fills the page cache.
        ours, theirs = (
            slowest_rank(lambda reader=reader: dcp.load(state, storage_reader=reader))
            for reader in readers
        )
    return times | {"load, warm": (ours, theirs)}, added


def measure(label: str, state: dict, folder: Path) -> None:
    rounds = []
    for number in range(3):
        times, added = one_round(state, folder / f"{label}-{number}")
        rounds.append(times)
        if dist.get_rank() == 0:
            peer_size = disk_usage(folder / f"{label}-{number}/files/2")
            remove(folder / f"{label}-{number}")
    if dist.get_rank() != 0:
        return
    for work in times:
        ours, theirs = (statistics.median(each[work][side] for each in rounds) for side in (0, 1))
        if work == "planning":
            row(
                f"DCP's planning within that, {sum(map(len, state.values()))} tensors",
                f"{ours * 1000:.0f} ms",
            )
        else:
            compare(f"{work}, {label}", {"ours": ours, "DCP's own": theirs})
    sizes = (
        f"{added / GB:.3f} GB",
        "DCP's own",
        f"{peer_size / GB:.3f} GB",
        f"{added / peer_size:.3f}",
    )
    row(f"added by the later save, {label}", *sizes)


def main(folder: Path) -> None:
    dist.init_process_group("gloo")
    measure("attention", sharded_state(everywhere=False), folder)
    measure("every matrix", sharded_state(everywhere=True), folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
