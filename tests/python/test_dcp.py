import argparse
import copy
import gc
import io
import pickle
import threading
from fractions import Fraction
from pathlib import Path

import dcp_job
import numpy as np
import pytest
import safetensors.torch
import tensorcas
import torch
import torch.distributed.checkpoint as dcp
from dcp_job import assert_same
from forked_ranks import run_ranks
from tensorcas.dcp import Reader, Writer
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torchrun import torchrun

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(scope="module")
def from_four(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dcp") / "store"
    job = run_ranks(4, dcp_job.__file__, folder, "ddp", "guard", "fsdp", "one_rank_fails")
    assert job.returncode == 0, job.stderr[-5000:]
    return tensorcas.Store(folder)


def test_three_ranks_load_what_four_saved(from_four):
    job = run_ranks(3, dcp_job.__file__, from_four.path, "reshard")
    assert job.returncode == 0, job.stderr[-5000:]


def test_two_ranks_load_it_and_a_death_leaves_only_garbage(from_four):
    from_four.gc()
    packs = set(Path(from_four.path, "packs").iterdir())
    job = run_ranks(2, dcp_job.__file__, from_four.path, "reshard", "one_rank_dies")
    assert "dying" in job.stdout, job.stderr[-5000:]
    orphans = set(Path(from_four.path, "packs").iterdir()) - packs
    assert len(orphans) == 2
    assert_same(from_four.load("fsdp/2"), from_four.load("expected"))
    from_four.gc()
    assert not any(orphan.exists() for orphan in orphans)
    assert from_four.check(deep=True).ok


@pytest.mark.gpu
def test_two_gpus_save_rows_and_load_columns(folder):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    job = torchrun(2, Path(__file__).with_name("gpu_dcp_job.py"), folder)
    assert job.returncode == 0, job.stderr[-5000:]


@pytest.mark.gpu
def test_pytorchs_own_stager_hands_over_pinned_copies(store):
    weights = torch.randn(1000, device="cuda")
    expected = weights.cpu()
    stager = DefaultStager(StagingOptions(use_shared_memory=False, use_async_staging=False))
    saving = dcp.async_save({"w": weights}, storage_writer=Writer(store, "a"), async_stager=stager)
    weights.zero_()
    saving.result()
    stager.close()
    assert torch.equal(store.load("a")["w"], expected)


def test_one_process_reads_shards_like_any_snapshot(from_four, tmp_path):
    expected = from_four.load("expected")
    assert_same(from_four.load("fsdp/2"), expected)
    assert list(from_four.load("fsdp/2")["model"]) == list(expected["model"])
    assert from_four.info("fsdp/2").meta == {"step": 2}
    assert from_four.info("fsdp/2").stored_bytes < 0.9 * from_four.info("fsdp/1").stored_bytes
    assert from_four.diff("expected", "fsdp/2").changed == []
    assert len(from_four.diff("fsdp/1", "fsdp/2").changed) > 4

    model = dcp_job.new_model(9)
    from_four.load_into("fsdp/2", {"model": model}, strict=False)
    assert_same(dict(model.state_dict()), expected["model"])
    from_four.export("fsdp/2", tmp_path / "all.pt")
    assert_same(torch.load(tmp_path / "all.pt"), expected)

    backup = tensorcas.Store(tmp_path / "backup")
    from_four.push(backup, "grid")
    backup.export("grid", tmp_path / "grid.safetensors")
    grids = safetensors.torch.load_file(tmp_path / "grid.safetensors")
    assert_same(grids, dict.fromkeys(["blocks", "hybrid", "twice"], dcp_job.grid()))


def odd_state(device):
    return {
        "layers": [torch.randn(3, 4, device=device).t(), {"scale": torch.tensor(2.5)}, 7],
        "conv": torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last),
        "conjugated": torch.randn(5, dtype=torch.complex64, device=device).conj(),
        "empty": torch.zeros(0, 3, device=device),
        "pair": (torch.ones(2), "text"),
        "groups": [{"lr": 0.1, "params": [0, 1]}],
    }


def blank(state):
    def zero(value):
        return torch.zeros_like(value) if torch.is_tensor(value) else value * 0

    return torch.utils._pytree.tree_map(zero, state)


@pytest.mark.parametrize("how", ["save", "async_save", "store.save", "not flattened"])
def test_round_trip(store, device, how):
    state = odd_state(device)
    expected = copy.deepcopy(state)
    options = {"flatten_state_dict": how != "not flattened"}
    if how == "store.save":
        store.save("a", state)
    elif how == "async_save":
        saving = dcp.async_save(state, storage_writer=Writer(store, "a"))
        state["conv"].zero_().untyped_storage().resize_(0)
        state["pair"][0].zero_()
        state["groups"][0]["params"].clear()
        saving.result()
    else:
        planner = dcp.DefaultSavePlanner(**options)
        dcp.save(state, storage_writer=Writer(store, "a"), planner=planner)
    target = blank(expected)
    if how == "not flattened":
        planner = dcp.DefaultLoadPlanner(**options)
        dcp.load(target, storage_reader=Reader(store, "a"), planner=planner)
        target = planner.state_dict
    else:
        dcp.load(target, storage_reader=Reader(store.path, "other"), checkpoint_id="a")
    on_cpu = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, [target, expected])
    assert_same(*on_cpu)
    assert_same(store.load("a", "cpu"), on_cpu[1])


@pytest.mark.parametrize("how", ["save", "async_save"])
def test_a_plain_load_gives_integer_keys_back(store, how):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    keys = {7: 1, "8": 2, -3: [{0: torch.ones(1)}]}
    saving = getattr(dcp, how)(
        {"optimizer": optimizer, "keys": keys}, storage_writer=Writer(store, "a")
    )
    if how == "async_save":
        saving.result()

    loaded = store.load("a")
    assert loaded["keys"] == keys
    resumed = torch.optim.Adam(model.parameters())
    resumed.load_state_dict(loaded["optimizer"])
    torch.testing.assert_close(resumed.state_dict()["state"], optimizer.state_dict()["state"])


def test_a_whole_tensor_is_stored_like_any_other(store):
    state = {"x": torch.randn(100_000), "rng": np.arange(5000)}
    dcp.save(state, storage_writer=Writer(store, "a"))
    assert store.save("b", state).new_bytes == 0
    assert store.info("a").tensors[0].address == tensorcas.digest(state["x"])
    target = {"x": torch.zeros(100_000, dtype=torch.float64), "rng": None}
    dcp.load(target, storage_reader=Reader(store, "a"))
    assert torch.equal(target["x"], state["x"].double())
    assert np.array_equal(target["rng"], state["rng"])


def test_loads_go_through_the_allow_list(store):
    with pytest.warns(tensorcas.UnsafeWarning):
        dcp.save({"x": torch.ones(2), "odd": Fraction(1, 3)}, storage_writer=Writer(store, "a"))
    target = {"x": torch.zeros(2), "odd": None}
    with pytest.raises(CheckpointException, match="weights_only=False"):
        dcp.load(target, storage_reader=Reader(store, "a"))
    assert not target["x"].any()
    dcp.load({"x": target["x"]}, storage_reader=Reader(store, "a"))
    dcp.load(target, storage_reader=Reader(store, "a", weights_only=False))
    assert target["odd"] == Fraction(1, 3)


def test_a_checked_object_is_never_pickled_again(store):
    class Trap:
        def __reduce__(self):
            state = {"__reduce_ex__": str, "__module__": "no_such_module"}
            return argparse.Namespace, (), state

    store.save("a", {"x": Trap()})
    target = {"x": None}
    dcp.load(target, storage_reader=Reader(store, "a"))
    assert vars(target["x"])["__module__"] == "no_such_module"


def test_saves_through_one_writer_may_overlap(store):
    class Slow(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            all_have_begun.wait()
            return super().create_local_plan()

    all_have_begun = threading.Barrier(3)
    writer, x, saves = Writer(store, "unused"), torch.zeros(3), []
    for name in "01":
        options = {"storage_writer": writer, "planner": Slow(), "checkpoint_id": name}
        saves.append(dcp.async_save({"x": x}, **options))
        x += 1
    all_have_begun.wait()
    for saving in saves:
        saving.result()
    assert [store.load(name)["x"][0] for name in "01"] == [0, 1]


def test_staging_for_another_writer_warns(store, tmp_path):
    with pytest.warns(RuntimeWarning, match="another kind of writer"):
        thread = threading.Thread(
            target=lambda: dcp.save(
                Writer(store, "a").stage({"x": torch.ones(3)}), checkpoint_id=tmp_path / "files"
            )
        )
        thread.start()
        thread.join()
        gc.collect()


class Doubling(dcp.DefaultSavePlanner):
    def transform_object(self, item, value):
        return value * 2


class Raw(dcp.DefaultSavePlanner):
    def transform_object(self, item, value):
        return io.BytesIO(pickle.dumps(value))


def test_what_cannot_be_made_safe_is_refused(store):
    state = {"nested": {"x": torch.ones(3)}}
    writer = Writer(store, "a")
    for planner in Doubling(), dcp.DefaultSavePlanner(flatten_state_dict=False):
        with pytest.raises(CheckpointException, match="may have changed"):
            dcp.async_save(state, storage_writer=writer, planner=planner).result()
    with pytest.raises(tensorcas.InvalidArgumentError, match="use_collectives"):
        dcp.save(state, storage_writer=writer, use_collectives=False)
    with pytest.raises(tensorcas.InvalidArgumentError, match="THREAD"):
        pickle.dumps(writer.stage(state))  # As AsyncCheckpointerType.PROCESS does.
    with pytest.raises(CheckpointException, match=r"not from torch\.save"):
        dcp.save({"step": 1}, storage_writer=writer, planner=Raw())
    with pytest.raises(CheckpointException, match="dense"):
        dcp.save({"x": torch.ones(3, device="meta")}, storage_writer=writer)
    assert store.names() == []

    # The ways out that the errors name. Nothing that was staged earlier gets into them.
    state["nested"]["x"] += 1
    dcp.save(state, storage_writer=writer)
    assert store.load("a")["nested"]["x"][0] == 2
    stager = DefaultStager(StagingOptions(False, False, False, False))
    copied = pickle.loads(pickle.dumps(writer))
    dcp.async_save(state, storage_writer=copied, planner=Doubling(), async_stager=stager).result()
    assert store.load("a")["nested"]["x"][0] == 4
