"""A .ckpt loads exactly what was saved in it, or fails with the cause."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fork_server
import kills
import pytest
import tensorcas
import torch
from broken_store import HeldSaves, fail_saves
from forked_ranks import run_ranks, with_deepspeed

lightning = pytest.importorskip("lightning", reason="Lightning is not installed")
import lightning_job  # noqa: E402
from lightning.fabric.utilities.load import _lazy_load  # noqa: E402
from lightning.pytorch.callbacks import LambdaCallback  # noqa: E402
from lightning_job import Model, digest, fit  # noqa: E402
from tensorcas._trainers import shard_folders  # noqa: E402
from tensorcas.lightning import CheckpointIO  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning"),
]
JOB = lightning_job.__file__
PRELOAD = (*fork_server.COMPILER, "lightning")


@pytest.fixture
def files(tmp_path):
    return tmp_path / "files"


def listed(folder):
    return sorted(each.name for each in folder.iterdir())


@pytest.mark.parametrize("save_last", [True, "link"])
def test_it_resumes(tmp_path, files, store, save_last, device):
    options = {"saver": {"save_last": save_last}, "accelerator": device.type}
    with pytest.raises(InterruptedError):
        fit(files, CheckpointIO(store), fail_at=5, **options)
    assert store.info(store.latest()).tensors[0].device == str(device)
    on_cpu = Model.load_from_checkpoint(files / "last.ckpt", map_location="cpu")
    assert (on_cpu.device.type, Model.load_from_checkpoint(files / "last.ckpt").device) == (
        "cpu",
        device,
    )
    resumed = fit(files, CheckpointIO(store), "last", **options).model
    assert resumed.steps == 4
    assert digest(resumed) == digest(fit(tmp_path / "unbroken", None, **options).model)


def test_it_survives_kills(tmp_path, files, store):
    def each_stub_loads_its_own_step():
        for file in files.glob("epoch*.ckpt"):
            assert file.stem.split("-")[1] == f"step={torch.load(file)['global_step']}"

    def start():
        return fork_server.run(JOB, "killed", tmp_path, preload=PRELOAD)

    steps, weights = kills.survive(start, 4, 90, each_stub_loads_its_own_step)[-1].stdout.split()
    assert int(steps) < 24
    assert weights == digest(fit(tmp_path / "unbroken", None, max_epochs=12).model)
    assert len(store.names()) == len(list(files.glob("*.ckpt")))


def test_old_checkpoints_are_removed_and_freed(files, store):
    fit(files, CheckpointIO(store.path, gc_every=2), saver={"save_last": True})
    assert listed(files) == ["epoch=3-step=8.ckpt", "last.ckpt"]
    assert store.names() == [store.latest(str(files / name)) for name in listed(files)]
    assert store.info(store.latest()).meta == {"step": 8, "epoch": 3}
    assert store.gc(dry_run=True).freed_bytes < store.stats().stored_bytes / 4


def test_training_goes_on_while_a_new_file_is_saved(files, store, monkeypatch):
    held, seen = HeldSaves(monkeypatch), []

    class Watching(Model):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                seen.extend(files.glob("*.ckpt"))
                held.release()

    fit(files, CheckpointIO(store), cls=Watching, max_epochs=2, saver={"save_top_k": -1})
    assert (seen, listed(files)) == ([], ["epoch=0-step=2.ckpt", "epoch=1-step=4.ckpt"])


def test_a_copy_beside_it_keeps_its_weights_and_one_elsewhere_says_why_not(tmp_path, files, store):
    kept = []

    def copy(trainer, module):
        if trainer.current_epoch == 2:
            kept.append(digest(module))
            shutil.copy(files / "last.ckpt", files / "keep.ckpt")
            shutil.copy(trainer.checkpoint_callback.best_model_path, tmp_path / "far.ckpt")

    callbacks = [LambdaCallback(on_train_epoch_start=copy)]
    fit(files, CheckpointIO(store), callbacks=callbacks, saver={"save_last": True})
    assert [digest(Model.load_from_checkpoint(files / "keep.ckpt"))] == kept
    with pytest.raises(tensorcas.NotFoundError, match=r"has since been removed.*tensorcas export"):
        Model.load_from_checkpoint(tmp_path / "far.ckpt")


def test_a_moved_run_and_the_original_of_a_copied_one_keep_their_weights(tmp_path, files, store):
    saver = {"save_last": True, "enable_version_counter": False}
    first = digest(fit(files, CheckpointIO(store), saver=saver).model)
    files.rename(tmp_path / "moved")
    second = digest(fit(files, CheckpointIO(store), seed=1, saver=saver).model)
    shutil.copytree(files, tmp_path / "copy")
    fit(tmp_path / "copy", CheckpointIO(store), "last", max_epochs=5, saver=saver)
    for folder, weights in [(tmp_path / "moved", first), (files, second)]:
        assert [digest(Model.load_from_checkpoint(f)) for f in folder.iterdir()] == [weights] * 2


def test_a_process_that_never_imports_tensorcas_loads_a_stub_that_moved_with_its_store(tmp_path):
    CheckpointIO(tmp_path / "a/store").save_checkpoint({"w": torch.ones(2)}, tmp_path / "a/x.ckpt")
    (tmp_path / "a").rename(tmp_path / "b")
    code = "import sys, torch; print(torch.load(sys.argv[1], weights_only=True)['w'].tolist())"
    run = fork_server.run("-c", code, tmp_path / "b/x.ckpt")
    assert run.stdout == "[1.0, 1.0]\n", run.stderr


def test_a_stub_is_no_way_round_weights_only(files, store):
    with pytest.warns(tensorcas.UnsafeWarning):
        CheckpointIO(store).save_checkpoint({"call": os.getcwd}, files / "x.ckpt")
    with pytest.raises(tensorcas.UnsafeError):
        torch.load(files / "x.ckpt")
    assert torch.load(files / "x.ckpt", weights_only=False) == {"call": os.getcwd}
    assert _lazy_load(files / "x.ckpt") == {"call": os.getcwd}  # As the FSDP strategy loads.


def test_a_stub_finds_its_checkpoint_in_another_store_and_names_one_that_is_gone(tmp_path, files):
    CheckpointIO(tmp_path / "a").save_checkpoint({"step": 1}, files / "x.ckpt")
    tensorcas.Store(tmp_path / "a").push(tmp_path / "b")
    shutil.rmtree(tmp_path / "a")
    assert CheckpointIO(tmp_path / "b").load_checkpoint(files / "x.ckpt") == {"step": 1}
    run = fork_server.run("-c", "import sys, torch; torch.load(sys.argv[1])", files / "x.ckpt")
    assert "which is not there" in run.stderr
    assert not (tmp_path / "a").exists()


def test_it_resumes_from_an_ordinary_checkpoint_and_from_a_stub_of_release_0_1(tmp_path, store):
    unbroken = digest(fit(tmp_path / "unbroken", None).model)
    for kind in ("ordinary", "stub"):
        last = tmp_path / kind / "last.ckpt"
        fit(last.parent, None, max_epochs=2, saver={"save_last": True})
        if kind == "stub":
            store.save(str(last), torch.load(last))
            last.write_text(json.dumps({"tensorcas": str(last)}) + "\n")
        resumed = fit(last.parent, CheckpointIO(store), "last", saver={"save_last": True}).model
        assert (resumed.steps, digest(resumed)) == (4, unbroken)
        assert str(last) not in store


def test_a_link_of_release_0_1_to_a_save_that_never_committed_gives_the_one_before(tmp_path, store):
    store.save(str(tmp_path / "1.ckpt"), {"global_step": 1})
    (tmp_path / "2.ckpt").write_text(json.dumps({"tensorcas": str(tmp_path / "2.ckpt")}))
    (tmp_path / "last.ckpt").symlink_to("2.ckpt")
    assert CheckpointIO(store).load_checkpoint(tmp_path / "last.ckpt") == {"global_step": 1}
    with pytest.raises(tensorcas.NotFoundError):
        CheckpointIO(store).load_checkpoint(tmp_path / "2.ckpt")


def test_a_failed_save_loses_nothing_and_the_next_is_an_ordinary_file(files, store, monkeypatch):
    plugin = CheckpointIO(store)
    for name in ("1.ckpt", "last.ckpt"):
        plugin.save_checkpoint({"global_step": 1}, files / name)
    fail_saves(monkeypatch, lambda name: True)
    with pytest.warns(RuntimeWarning, match="no room"), pytest.raises(tensorcas.IoError):
        plugin.save_checkpoint({"global_step": 2}, files / "last.ckpt")
        plugin.remove_checkpoint(files / "1.ckpt")
        plugin.teardown()
    assert [torch.load(file) for file in files.iterdir()] == [{"global_step": 1}] * 2
    with pytest.warns(RuntimeWarning, match="no room"):
        plugin.save_checkpoint({"global_step": 3}, files / "3.ckpt")
    plugin.teardown()
    assert torch.load(files / "3.ckpt") == {"global_step": 3}
    assert len(store.names()) == 2


def test_an_import_refuses_stubs(tmp_path, files, store):
    CheckpointIO(store).save_checkpoint({"step": 1}, files / "new.ckpt")
    (files / "old.ckpt").write_text(json.dumps({"tensorcas": str(files / "old.ckpt")}))
    (files / "versions.json").write_text(json.dumps({"tensorcas": "0.1.0"}))
    with pytest.raises(tensorcas.IncompleteError, match=r"holds no weights.*push") as raised:
        tensorcas.Store(tmp_path / "backup").import_path(files, "files")
    assert {Path(path).name for path in raised.value.result.failures} == {"new.ckpt", "old.ckpt"}


def test_the_plugin_can_be_pickled_after_use(files, store):
    plugin = CheckpointIO(store)
    for step in (1, 2):
        plugin.save_checkpoint({"step": step}, files / "x.ckpt")
    plugin.remove_checkpoint(files / "other.ckpt")
    assert pickle.loads(pickle.dumps(plugin)).load_checkpoint(files / "x.ckpt") == {"step": 2}


def test_fabric(files, store):
    fabric = lightning.Fabric(accelerator="cpu", plugins=[CheckpointIO(store)])
    saved, loaded = Model(), Model()
    for model in (Model(), saved):
        fabric.save(files / "x.ckpt", {"model": model})
    fabric.load(files / "x.ckpt", {"model": loaded})
    assert (digest(loaded), len(store.names())) == (digest(saved), 1)


def test_two_ranks_with_ddp(tmp_path):
    job = run_ranks(2, JOB, "two_ranks", tmp_path, preload=PRELOAD)
    assert job.returncode == 0, job.stderr[-5000:]


def run_sharded(function, root, kind, *arguments):
    preload = (*PRELOAD, *["deepspeed"] * kind.startswith("zero"))
    return run_ranks(2, JOB, function, root, kind, *arguments, preload=preload)


def kinds_of_sharding(*always):
    def marks(kind):
        if kind.startswith("zero"):
            return with_deepspeed
        if kind == "fsdp-file" and torch.__version__ < "2.12":
            return pytest.mark.skip("this PyTorch crashes as FSDP gathers a state on the CPU")
        is_left_out = kind not in always and not kills.THOROUGH
        return pytest.mark.skipif(is_left_out, reason="it is slow; set TENSORCAS_THOROUGH")

    kinds = [pytest.param(kind, marks=marks(kind)) for kind in lightning_job.SHARDING]
    return pytest.mark.parametrize("kind", kinds)


@kinds_of_sharding("parallel-shards", "parallel-file", "fsdp-shards", "fsdp-file")
def test_a_sharding_strategy_resumes_and_its_old_checkpoints_go(tmp_path, kind):
    job = run_sharded("resumed_with_shards", tmp_path, kind)
    assert job.returncode == 0, job.stderr[-5000:]
    left = sorted((tmp_path / f"{kind}-resumed").iterdir())
    assert [each.name for each in left] == ["epoch=3-step=4.ckpt", "last.ckpt"]
    assert [each.is_dir() for each in left] == [kind.endswith("shards")] * 2
    # A file that a new version of the library adds would pass for the user's, and end the guard.
    assert all(shard_folders._can_replace(each) for each in left if each.is_dir())
    assert len(tensorcas.Store(tmp_path / f"{kind}-store").names()) == 2 * kind.endswith("file")


@kinds_of_sharding()
def test_a_sharding_strategy_survives_kills(tmp_path, monkeypatch, kind):
    def start(name="killed"):
        return run_sharded("killed_with_shards", tmp_path, kind, name)

    def ends(run):
        """The steps and the weights of both ranks."""
        return zip(*sorted(re.findall(r"^took (\d+) to (\w+)", run.stdout, re.M)), strict=True)

    steps, weights = ends(kills.survive(start, 3, 80)[-1])
    monkeypatch.setenv("KILL_AT", "0")
    assert int(steps[0]) < 12
    assert (("12", "12"), weights) == tuple(ends(start("unbroken")))


@pytest.mark.parametrize("foreign", [[], ["notes.txt"]])
def test_last_is_whole_wherever_a_save_of_shards_stops(files, monkeypatch, foreign):
    class Strategy:
        _state_dict_type, is_global_zero, local_rank = "sharded", True, 0
        checkpoint_io = CheckpointIO(files.parent / "store")
        broadcast, barrier = staticmethod(lambda value: value), staticmethod(lambda: None)

        def save_checkpoint(self, step, path):
            path.mkdir(parents=True, exist_ok=True)
            for name in ("__0_0.distcp", "meta.pt", "zero_to_torch.py"):
                (path / name).write_text(str(step))
                look()

    def look():
        for last in files.glob("last*.ckpt"):
            assert foreign or len({file.read_text() for file in last.iterdir()}) == 1
        seen.append(any(files.glob("last*.ckpt")))

    def rename(path, target, stock=Path.rename):
        look()
        return stock(path, target)

    seen = []
    shard_folders.guard(Strategy, CheckpointIO)
    Strategy().save_checkpoint(1, files / "last.ckpt")
    for name in foreign:
        (files / "last.ckpt" / name).touch()
    shutil.copytree(files / "last.ckpt", files / ".tensorcas-1-last.ckpt.shards")
    seen.clear()
    monkeypatch.setattr(Path, "rename", rename)
    Strategy().save_checkpoint(2, files / "last.ckpt")
    assert all(seen) and (foreign or listed(files) == ["last.ckpt"])
    assert listed(files / "last.ckpt") == ["__0_0.distcp", "meta.pt", *foreign, "zero_to_torch.py"]
    assert (files / "last.ckpt/meta.pt").read_text() == "2"


@pytest.mark.skipif(
    not kills.THOROUGH, reason="five processes import Lightning; set TENSORCAS_THOROUGH"
)
def test_it_tests_after_fit_with_ddp_spawn(tmp_path):
    subprocess.run([sys.executable, JOB, "spawned", tmp_path], check=True)
