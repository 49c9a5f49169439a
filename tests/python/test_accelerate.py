"""Accelerate's save_state and load_state, with the tensors in a store."""

import shutil

import fork_server
import kills
import pytest
import tensorcas
import torch
from broken_store import HeldSaves, fail_saves
from forked_ranks import run_ranks
from pack_files import ruin_text

accelerate = pytest.importorskip("accelerate", reason="Accelerate is not installed")
import accelerate_job  # noqa: E402
import safetensors.torch  # noqa: E402
from accelerate_job import Loop  # noqa: E402
from tensorcas.accelerate import use_store  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("error:tensorcas[^ ]:RuntimeWarning"),
]
JOB = accelerate_job.__file__
PRELOAD = (*fork_server.COMPILER, "accelerate")


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "out"
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def checkpoints(store):
    return sorted({name.split("/")[1] for name in store.names()})


def step_in(folder, store):
    loop = Loop(store)
    loop.accelerator.load_state(folder)
    return loop.step


@pytest.mark.parametrize("safe_serialization", [True, False])
def test_it_resumes_and_so_does_stock_from_an_export(
    tmp_path, out, store, safe_serialization, device
):
    cpu = device.type == "cpu"
    first = Loop(store, cpu=cpu)
    first.train(2)
    assert first.accelerator.save_state(out / "step_2", safe_serialization) == out / "step_2"
    unbroken = first.train(4)
    first.accelerator.end_training()
    assert not {"model.safetensors", "pytorch_model.bin", "optimizer.bin"} & {
        f.name for f in out.glob("*/*")
    }
    assert store.info("run/step_2").tensors[0].device == str(device)
    store.export("run/step_2", tmp_path / "exported")
    for where, folder in [
        (store, out / "step_2"),
        (None, tmp_path / "exported"),
        (store, tmp_path / "exported"),
    ]:
        loop = Loop(where, cpu=cpu)
        loop.accelerator.load_state(folder)
        assert (loop.train(4), loop.steps_taken) == (unbroken, 2)


@pytest.mark.parametrize("naming", ["fixed", "by step", *["automatic"] * kills.THOROUGH])
def test_it_survives_kills(tmp_path, out, store, naming):
    def start():
        return fork_server.run(JOB, "killed", tmp_path, naming, preload=PRELOAD)

    steps, weights = kills.survive(start, 3, 70)[-1].stdout.split()
    assert int(steps) < 8
    assert weights == Loop().train(8)
    if naming == "automatic" and int(steps) == 0:  # Only a save applies the limit, as in stock.
        assert step_in(out / "checkpoints/checkpoint_7", store) == 8
    else:
        assert len(store.names()) == 3 * (8 if naming == "by step" else 1)


@pytest.mark.skipif(not kills.THOROUGH, reason="each run has two ranks; set TENSORCAS_THOROUGH")
def test_it_survives_kills_with_fsdp(tmp_path, monkeypatch):
    def start(folder="killed"):
        return run_ranks(2, JOB, "killed", tmp_path / folder, "fixed", preload=PRELOAD)

    steps, weights = kills.survive(start, 2, 40)[-1].stdout.split()
    monkeypatch.setenv("KILL_AT", "0")
    assert int(steps) < 8
    assert start("unbroken").stdout.split() == ["8", weights]


def test_total_limit_keeps_the_old_checkpoint_until_the_new_is_safe(out, store, monkeypatch):
    loop = Loop(store, project_dir=out, automatic_checkpoint_naming=True, total_limit=1)
    loop.accelerator.save_state()
    held = HeldSaves(monkeypatch)
    loop.accelerator.save_state()
    assert "run/checkpoint_0" in store and (out / "checkpoints/checkpoint_0").exists()
    held.release()
    loop.accelerator.end_training()
    assert checkpoints(store) == [each.name for each in out.glob("*/*")] == ["checkpoint_1"]
    loop.accelerator.project_configuration.iteration = 1
    with pytest.raises(ValueError, match="exists already"):
        loop.accelerator.save_state()


def test_folders_that_are_copied_or_renamed_at_once_keep_their_checkpoints(out, store, monkeypatch):
    loop = Loop(store)
    for step, keep in enumerate([shutil.copytree, shutil.move, shutil.move], 1):
        loop.train(step)
        held = HeldSaves(monkeypatch)
        loop.accelerator.save_state(out / "draft")
        keep(out / "draft", out / f"kept_{step}")
        held.release()
    loop.train(5, lambda step: out / f"{step}/state")
    loop.accelerator.end_training()
    folders = ["kept_1", "kept_2", "kept_3", "4/state", "5/state"]
    assert [step_in(out / folder, store) for folder in folders] == [1, 2, 3, 4, 5]


def test_a_copy_elsewhere_never_loads_a_later_save(tmp_path, out, store):
    loop = Loop(store)
    loop.train(1, lambda step: out / "latest")
    shutil.copytree(out / "latest", tmp_path / "far/away/latest")
    loop.train(2, lambda step: out / "latest")
    loop.accelerator.end_training()
    with pytest.raises(tensorcas.NotFoundError):
        step_in(tmp_path / "far/away/latest", store)


def test_a_folder_that_stock_has_saved_over_loads_what_stock_saved(out, store):
    loop = Loop(store)
    loop.train(1, lambda step: out)
    loop.accelerator.end_training()
    Loop().train(2, lambda step: out)
    assert step_in(out, store) == 2


def test_hooks_work_and_other_files_in_the_folder_are_left_alone(tmp_path, out):
    def save(models, weights, folder):
        safetensors.torch.save_file({"ema": torch.ones(3)}, f"{folder}/ema.safetensors")

    def load(models, folder):
        loaded.append(safetensors.torch.load_file(f"{folder}/ema.safetensors")["ema"].sum())
        loaded.append(torch.load(f"{folder}/later.pt"))

    store, loaded = tensorcas.Store(out / "store"), []
    torch.save(torch.zeros(1 << 20), out / "data.pt")
    loop = Loop(store)
    loop.accelerator.register_save_state_pre_hook(save)
    loop.accelerator.register_load_state_pre_hook(load)
    loop.train(2, lambda step: out)
    torch.save(7, out / "later.pt")
    loop.accelerator.load_state(out)
    assert loaded == [3, 7]
    store.export("run/out", tmp_path / "exported")
    assert (tmp_path / "exported/ema.safetensors").exists() and (out / "data.pt").exists()
    assert not {"data.pt", "store"} & {each.name for each in (tmp_path / "exported").iterdir()}


def test_a_failed_save_leaves_the_one_before(out, store, monkeypatch):
    loop = Loop(store)
    loop.train(1, lambda step: out)
    fail_saves(monkeypatch, lambda name: "optimizer" in name)
    with pytest.warns(RuntimeWarning, match="no room"), pytest.raises(tensorcas.IoError):
        loop.train(2, lambda step: out)
        loop.accelerator.end_training()
    assert (step_in(out, store), len(store.names())) == (1, 3)
    loop.train(3, lambda step: out)
    assert (step_in(out, store), store.names()) == (3, ["run/out"])


def test_a_save_replaces_a_checkpoint_whose_list_of_files_is_damaged(out, store, folder):
    loop = Loop(store)
    loop.train(1, lambda step: out)
    loop.accelerator.end_training()
    ruin_text(folder, b"random_states_0.pkl")
    with pytest.raises(tensorcas.CorruptError):
        store.files("run/out")
    loop.train(2, lambda step: out)
    loop.accelerator.end_training()
    assert step_in(out, store) == 2


def test_a_failed_save_spares_a_model_that_the_script_wrote_beside_it(out, store, monkeypatch):
    loop, held = Loop(store), HeldSaves(monkeypatch)
    loop.train(1, lambda step: out / "final")
    safetensors.torch.save_file({"w": torch.ones(2)}, out / "final/own.safetensors")
    with pytest.warns(RuntimeWarning), pytest.raises(tensorcas.IoError):
        held.release(tensorcas.IoError("no room"))
        loop.accelerator.end_training()
    assert [file.parent.name for file in out.glob("*/own*")] == ["_unfinished-checkpoint"]
    assert not store.names("run/final/")


def test_what_is_refused_at_the_start(out, store, monkeypatch):
    with pytest.raises(TypeError, match="Accelerator"):
        use_store(object(), store, "run/")
    with pytest.raises(tensorcas.InvalidArgumentError, match="already"):
        use_store(Loop(store).accelerator, store, "run/")
    accelerator = Loop().accelerator
    accelerator.state.distributed_type = accelerate.DistributedType.DEEPSPEED
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"DEEPSPEED.*import_path"):
        use_store(accelerator, store, "run/")
    monkeypatch.delattr(accelerate.Accelerator, "end_training")
    with pytest.raises(tensorcas.InvalidArgumentError, match="does not support this version"):
        use_store(Loop().accelerator, store, "run/")


def test_two_ranks_with_ddp_and_with_fsdp(tmp_path, store):
    job = run_ranks(2, JOB, "two_ranks", tmp_path, preload=PRELOAD)
    assert job.returncode == 0, job.stderr[-5000:]
    assert checkpoints(store) == ["alone", "ddp", "fsdp"]
    assert not list(tmp_path.glob("fsdp/**/*.distcp"))
