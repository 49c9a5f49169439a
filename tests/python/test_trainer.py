"""An interrupted Hugging Face run ends with the weights of an unbroken one, by either route."""

import functools
import os
import shutil
import socket
import tempfile
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import fork_server
import kills
import pytest
import tensorcas
import torch
from broken_store import HeldSaves, fail_saves
from forked_ranks import run_ranks, with_deepspeed

transformers = pytest.importorskip("transformers", reason="transformers is not installed")
peft = pytest.importorskip("peft", reason="PEFT is not installed")
import safetensors.torch  # noqa: E402
import trainer_job  # noqa: E402
from tensorcas.transformers import StoreCheckpoints, from_pretrained, use_store  # noqa: E402
from trainer_job import BEST, go_on, interrupt, make, train  # noqa: E402
from transformers.trainer_utils import get_last_checkpoint  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings(
        "ignore::UserWarning:(torch|peft|transformers)", "error:tensorcas[^ ]:RuntimeWarning"
    ),
]
both_routes = pytest.mark.parametrize("route", ["direct", "import"])
JOB = trainer_job.__file__
PRELOAD = (
    *fork_server.COMPILER,
    "transformers.trainer",
    "transformers.models.gpt2.modeling_gpt2",
    "peft",
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@functools.cache
def unbroken(**options):
    with tempfile.TemporaryDirectory() as folder:
        return train(make(folder, **options))[1]


def stop_at(step, *arguments, **options):
    with pytest.raises(InterruptedError):
        train(make(*arguments, at=(step, interrupt), **options))


def stored(store, prefix="run/"):
    names = (name.removeprefix(f"{prefix}checkpoint-") for name in store.names(prefix))
    return [int(name) for name in names if name.isdigit()]


def on_disk(folder):
    return sorted(int(each.name.split("-")[1]) for each in folder.glob("checkpoint-*"))


@both_routes
@pytest.mark.parametrize("lora", [False, True])
def test_it_resumes_and_so_does_stock_from_an_export(tmp_path, out, store, route, lora, device):
    options = {"lora": lora, "use_cpu": device.type == "cpu", "optim": "adamw_torch"}
    stop_at(5, out, store, route, **options)
    assert stored(store) == [2, 4]
    assert on_disk(out) == ([2, 4] if route == "direct" else [4])
    assert go_on(make(out, store, route, **options)) == (2, unbroken(**options))
    assert store.latest("run/") == "run/checkpoint-6"
    assert any("lora" in key for key in store.load("run/checkpoint-6")) == lora
    store.export("run/checkpoint-4", tmp_path / "exported")
    stock = make(tmp_path / "stock", **options)
    assert train(stock, str(tmp_path / "exported")) == (2, unbroken(**options))


@both_routes
def test_it_survives_kills(tmp_path, out, store, route):
    def start():
        return fork_server.run(JOB, "killed", tmp_path, route, preload=PRELOAD)

    events = 100 if route == "direct" else 30
    steps, weights = kills.survive(start, 3, events)[-1].stdout.split()
    assert int(steps) < 16
    assert weights == unbroken(max_steps=16)
    assert stored(store)[-1] == on_disk(out)[-1] == store.info("run/checkpoint-16").meta["step"]
    if int(steps) > 0:  # Only a save applies the limit, as in the stock Trainer.
        assert {name.split("/")[1] for name in store.names()} == {"checkpoint-16"}
        assert on_disk(out) == [16]


@both_routes
def test_a_pinned_checkpoint_outlasts_the_limit(out, store, route):
    stop_at(3, out, store, route, save_total_limit=1)
    store.pin("run/checkpoint-2")
    go_on(make(out, store, route, save_total_limit=1))
    assert stored(store) == [2, 6]


@pytest.mark.parametrize("kind", ["whole", "shards", "lora"])
def test_from_pretrained_builds_the_model_of_a_direct_save(tmp_path, out, store, monkeypatch, kind):
    trainer = make(out, store, lora=kind == "lora")
    base = {}
    if kind == "shards":
        save = functools.partial(trainer.model.save_pretrained, max_shard_size="6KB")
        monkeypatch.setattr(trainer.model, "save_pretrained", save)
    if kind == "lora":
        trainer_job.model().save_pretrained(tmp_path / "base")
        base["base"] = store.import_path(tmp_path / "base", "base").names[-1]
    train(trainer)
    store.copy("run/checkpoint-6", "kept")
    for name in ("run/checkpoint-6", "kept"):
        built = from_pretrained(transformers.AutoModelForCausalLM, store, name, **base)
        expected = trainer.model.eval()(trainer_job.ROWS).logits
        torch.testing.assert_close(built(trainer_job.ROWS).logits, expected)


def test_load_finds_the_weights_under_any_name_or_says_where_they_are(out, store, monkeypatch):
    def shard():
        in_shards = functools.partial(trainer.model.save_pretrained, max_shard_size="6KB")
        monkeypatch.setattr(trainer.model, "save_pretrained", in_shards)

    trainer = make(out, store, max_steps=4, at=(3, shard))
    train(trainer)
    weights = store.load("run/checkpoint-2/model.safetensors")
    store.copy("run/checkpoint-2", "kept")
    for name in ("run/checkpoint-2", "kept"):
        torch.testing.assert_close(store.load(name), weights, rtol=0, atol=0)
        store.save(f"{name}/model.safetensors~", {"of a save that is not whole yet": torch.ones(1)})
        torch.testing.assert_close(store.load(name), weights, rtol=0, atol=0)
    with pytest.raises(tensorcas.FormatError, match=r"below it, such as 'model-00001-of-"):
        store.load("run/checkpoint-4")


def test_peft_picks_the_tensors_anew_only_when_the_model_has_changed(tmp_path, store, monkeypatch):
    def train_with_a_change(folder, store):
        def change():
            trainer.model.peft_config["default"].bias = "all"

        trainer = make(folder, store, lora=True, at=(3, change), max_steps=5, save_steps=1)
        train(trainer)

    train_with_a_change(tmp_path / "stock", None)
    pick = mock.Mock(wraps=peft.peft_model.get_peft_model_state_dict)
    monkeypatch.setattr(peft.peft_model, "get_peft_model_state_dict", pick)
    train_with_a_change(tmp_path / "out", store)
    assert pick.call_count <= 3
    for step in range(1, 6):
        file = tmp_path / f"stock/checkpoint-{step}/adapter_model.safetensors"
        saved = store.load(f"run/checkpoint-{step}")
        torch.testing.assert_close(saved, safetensors.torch.load_file(file), rtol=0, atol=0)
        assert any(key.endswith(".bias") for key in saved) == (step > 3)


def test_no_tensor_is_written_and_an_export_has_all_of_stocks_files(
    tmp_path, out, store, monkeypatch
):
    def extra():
        return {"processing_class": trainer_job.tokenizer()}

    train(make(tmp_path / "stock", extra=extra()))
    monkeypatch.setattr(safetensors.torch, "serialize_file", None)
    train(make(out, store, extra=extra()))
    assert {"optimizer.pt", "tokenizer.json"}.isdisjoint(f.name for f in out.glob("checkpoint-6/*"))
    assert "run/checkpoint-6/optimizer.pt" in store
    store.export("run/checkpoint-6", tmp_path / "exported")
    ours, theirs = tmp_path / "exported", tmp_path / "stock/checkpoint-6"
    assert {f.name for f in ours.iterdir()} == {f.name for f in theirs.iterdir()}
    assert (ours / "tokenizer.json").read_bytes() == (theirs / "tokenizer.json").read_bytes()
    with pytest.raises(tensorcas.IncompleteError, match="holds no weights"):
        store.import_path(out, "backup")


@pytest.mark.parametrize("kind", ["whole", "shards", "lora"])
def test_a_resume_reads_the_weights_from_the_store(out, store, monkeypatch, kind):
    if kind == "shards":
        cls = transformers.PreTrainedModel
        in_shards = functools.partialmethod(cls.save_pretrained, max_shard_size="8KB")
        monkeypatch.setattr(cls, "save_pretrained", in_shards)
    stop_at(3, out, store, lora=kind == "lora")
    assert any("-of-" in name for name in store.names()) == (kind == "shards")
    monkeypatch.setattr(tensorcas.Store, "export", None)
    assert go_on(make(out, store, lora=kind == "lora")) == (4, unbroken(lora=kind == "lora"))


def test_a_tokenizer_that_has_changed_is_saved_again(tmp_path, out, store):
    tokenizer = trainer_job.tokenizer()
    at = 3, lambda: tokenizer.add_tokens(["new"])
    train(make(out, store, at=at, extra={"processing_class": tokenizer}))
    store.export("run/checkpoint-6", tmp_path / "exported")
    assert '"new"' in (tmp_path / "exported/tokenizer.json").read_text()


def test_training_goes_on_and_nothing_is_rotated_until_the_save_is_safe(out, store, monkeypatch):
    stop_at(3, out, store)
    held, seen = HeldSaves(monkeypatch), []

    def look():
        seen.extend([on_disk(out), stored(store)])
        held.release()

    go_on(make(out, store, at=(5, look), save_total_limit=1))
    assert seen == [[2, 4], [2]]
    assert on_disk(out) == stored(store) == [6]


@both_routes
def test_the_best_outlasts_a_limit_and_the_loss_of_the_folder(out, store, route):
    options = BEST | {"save_total_limit": 2, "max_steps": 8}
    stop_at(7, out, store, route, **options)
    shutil.rmtree(out)
    trainer = make(out, store, route, **options)
    assert train(trainer, True) == (2, unbroken(**options))
    assert trainer.state.best_model_checkpoint == str(out / "checkpoint-2")
    assert stored(store)[0] == 2 and stored(store)[-1] == 8 and 4 not in stored(store)
    meta = store.info("run/checkpoint-2").meta
    assert (meta["step"], meta["eval_loss"]) == (2, trainer.state.best_metric)
    assert (
        store.prune("run/", keep_best=("eval_loss", 1, "max"), dry_run=True)
        .kept[0]
        .startswith("run/checkpoint-2")
    )


def test_a_limit_of_one_leaves_only_the_best(out, store):
    train(make(out, store, save_total_limit=1, **BEST))
    assert on_disk(out) == stored(store) == [2]


def test_the_callback_restores_what_release_0_1_stored(tmp_path, out, store):
    callback = StoreCheckpoints(store, "run/")
    assert callback.restore(out) is None
    stop_at(5, tmp_path / "old")
    for step in (2, 4):
        store.import_path(tmp_path / f"old/checkpoint-{step}", f"run/checkpoint-{step}")
    assert callback.restore(out) == str(out / "checkpoint-4")
    for route in ("direct", "import"):
        store.push(tmp_path / route)
        assert go_on(make(tmp_path / f"{route}-out", tmp_path / route, route)) == (2, unbroken())


@pytest.mark.parametrize("routes", [("direct", "import"), ("import", "direct"), (None, "direct")])
def test_a_run_can_change_its_route(out, store, routes):
    stop_at(5, out, store, routes[0])
    assert go_on(make(out, store, routes[1], save_total_limit=1)) == (2, unbroken())
    assert on_disk(out) == stored(store) == [6]


@pytest.fixture(params=["all the same", "far apart"])
def folder_times(request, monkeypatch):
    """The Trainer orders its folders by their times, or by their steps if those are close."""
    scale = 0 if request.param == "all the same" else 1
    monkeypatch.setattr(os.path, "getmtime", lambda path: scale * Path(path).stat().st_mtime_ns)


@both_routes
@pytest.mark.usefixtures("folder_times")
def test_a_run_that_starts_over_by_mistake_evicts_no_progress(out, store, route):
    train(make(out, store, route, save_total_limit=1))
    shutil.rmtree(out)
    with pytest.warns(RuntimeWarning, match="starts from step 0"):
        stop_at(5, out, store, route, save_total_limit=1)
    assert (stored(store), on_disk(out)) == ([6, 4], [4])


@both_routes
@pytest.mark.usefixtures("folder_times")
def test_a_rollback_keeps_what_it_saves(out, store, route):
    train(make(out, max_steps=8))
    trainer = make(out, store, route, at=(5, interrupt), save_total_limit=1, learning_rate=0.1)
    with pytest.raises(InterruptedError):
        train(trainer, str(out / "checkpoint-2"))
    assert (stored(store)[-1], on_disk(out)) == (4, [4])


def test_the_limit_holds_on_disk_while_imports_fail(out, store, monkeypatch):
    def fail(*_, **__):
        raise tensorcas.IoError("no room")

    monkeypatch.setattr(tensorcas.Store, "import_path", fail)
    with pytest.warns(RuntimeWarning, match="no room"):
        train(make(out, store, "import", save_total_limit=2))
    assert on_disk(out) == [4, 6]


def test_a_moved_run_keeps_its_checkpoints(tmp_path, out, store):
    stop_at(5, out, store)
    out.rename(tmp_path / "moved")
    with pytest.warns(RuntimeWarning, match="starts from step 0"):
        stop_at(5, out, store, learning_rate=0.1)
    resumed = make(tmp_path / "elsewhere")
    use_store(resumed, store, "other/")
    assert train(resumed, str(tmp_path / "moved/checkpoint-4")) == (2, unbroken())


def test_a_folder_that_was_found_before_use_store_removed_it(out, store):
    stop_at(3, out, store)
    (out / "checkpoint-4").mkdir()
    last, trainer = get_last_checkpoint(out), make(out, store)
    with pytest.warns(RuntimeWarning, match="never finished"):
        assert train(trainer, last) == (4, unbroken())


@both_routes
def test_the_checkpoint_on_sigterm_reaches_the_store(out, store, route):
    def as_on_sigterm():
        (callback,) = (
            each for each in trainer.callback_handler.callbacks if hasattr(each, "jit_manager")
        )
        callback.jit_manager._enable_checkpoint()

    trainer = make(out, store, route, enable_jit_checkpoint=True)
    trainer.counter.on_optimizer_step = lambda args, state, control, **_: (
        as_on_sigterm() if state.global_step == 2 else None
    )
    train(trainer)
    assert stored(store) == [2, 3]
    shutil.rmtree(out)
    assert go_on(make(out, store, route)) == (3, unbroken())


def test_a_resume_adds_the_meta_that_a_kill_kept_from_an_import(out, store):
    kill = mock.patch.object(tensorcas._core, "set_meta", side_effect=KeyboardInterrupt)
    with kill, pytest.raises(KeyboardInterrupt):
        train(make(out, store, "import"))
    assert store.info("run/checkpoint-2").meta == {}
    StoreCheckpoints(store, "run/").restore(out)
    assert store.info("run/checkpoint-2").meta["step"] == 2


def test_restore_prefers_a_checkpoint_that_was_never_imported(out, store):
    stop_at(3, out, store, "import")
    with pytest.raises(InterruptedError):
        go_on(make(out, at=(5, interrupt)))
    assert StoreCheckpoints(store, "run/").restore(out) == str(out / "checkpoint-4")
    assert stored(store) == [2, 4]


@both_routes
def test_each_trial_of_a_search_is_a_run(out, store, route):
    pytest.importorskip("optuna", reason="Optuna is not installed")
    extra = {"model": None, "model_init": lambda: trainer_job.model()}
    trainer = make(out, store, route, extra=extra, max_steps=4, save_total_limit=1)
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1)},
        n_trials=2,
        backend="optuna",
    )
    assert stored(store, "run/run-0/") == stored(store, "run/run-1/") == [4]


def test_a_failing_store_costs_one_checkpoint_and_not_the_run(out, store, monkeypatch):
    fail_saves(monkeypatch, lambda name: "checkpoint-4" in name or "checkpoint-8" in name)
    with pytest.warns(RuntimeWarning, match="no room"):
        assert train(make(out, store, max_steps=8))[1] == unbroken(max_steps=8)
    assert on_disk(out) == stored(store) == [2, 6, 8]
    assert "transformer.wte.weight" in store.load("run/checkpoint-8")


def test_a_callback_that_reads_the_weights_gets_files(out, store):
    class Reads(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            safetensors.torch.load_file(folder / "model.safetensors")

    trainer = make(out, store)
    trainer.add_callback(Reads())
    with pytest.warns(RuntimeWarning, match=r"Reads\.on_save"):
        trainer.train()
    assert stored(store) == [2, 4, 6]


def test_a_subclass_that_opens_its_files_in_its_own_way(out, store):
    class Own(transformers.Trainer):
        def _save(self, output_dir, state_dict=None):
            super()._save(output_dir, state_dict)
            if self.state.global_step == 6:
                safetensors.safe_open(f"{output_dir}/model.safetensors", "pt")
            torch.save({"step": torch.tensor(self.state.global_step)}, f"{output_dir}/draft")
            Path(output_dir, "draft").rename(f"{output_dir}/own.pt")

        def _load_from_checkpoint(self, folder, model=None):
            safetensors.safe_open(f"{folder}/model.safetensors", "pt")
            assert torch.load(f"{folder}/own.pt")["step"] == 4
            super()._load_from_checkpoint(folder, model)

    stop_at(5, out, store, cls=Own)
    with pytest.warns(RuntimeWarning, match="as files from now on"):
        assert go_on(make(out, store, cls=Own)) == (2, unbroken())
    assert stored(store) == [2, 4, 6]


def test_hooks_that_have_moved_mean_the_import_route(out, store, monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "_load_best_model")
    with pytest.warns(RuntimeWarning, match="does not know"):
        train(make(out, store))
    assert stored(store) == [2, 4, 6]


def test_what_is_refused_at_the_start(out, store):
    with pytest.raises(TypeError, match="Trainer"):
        use_store(trainer_job.model(), store, "run/")
    with pytest.raises(tensorcas.InvalidArgumentError, match="read-only"):
        use_store(make(out), tensorcas.Store(store.path, readonly=True), "run/")
    for route in ("direct", "import"):
        with pytest.raises(tensorcas.InvalidArgumentError, match="already"):
            use_store(make(out, store, route), store, "run/")


def test_two_ranks_with_ddp_and_with_fsdp(tmp_path):
    job = run_ranks(2, JOB, "two_ranks", tmp_path, preload=PRELOAD)
    assert job.returncode == 0, job.stderr[-5000:]
    assert "RuntimeWarning: tensorcas" not in job.stderr
    assert len(list(tmp_path.glob("*-exported/rng_state_[01].pth"))) == 6
    assert not list(tmp_path.glob("fsdp-direct/**/*.distcp"))
    assert "run/checkpoint-6/optimizer_0" in tensorcas.Store(tmp_path / "fsdp-direct-store")


@with_deepspeed
def test_deepspeeds_zero_takes_the_import_route(tmp_path, store):
    """Without a GPU, Accelerate gives DeepSpeed only one rank."""
    job = run_ranks(1, JOB, "with_deepspeed", tmp_path, preload=(*PRELOAD, "deepspeed"))
    assert job.returncode == 0, job.stderr[-5000:]
    assert "DeepSpeed writes its own files" in job.stderr
    assert {name.split("/")[1] for name in store.names()} == {"checkpoint-6"}


def test_a_folder_stays_while_it_is_being_uploaded(out, store):
    upload, seen = Future(), []

    def finish():
        seen.extend(on_disk(out))
        upload.set_result(None)

    trainer = make(out, store, "import", at=(5, finish))
    trainer.push_in_progress = transformers.utils.hub.PushInProgress([upload])
    trainer.train()
    assert (seen, on_disk(out)) == ([2, 4], [6])


@pytest.mark.skipif(not kills.THOROUGH, reason="it imports all anew; set TENSORCAS_THOROUGH")
def test_uploads_to_the_hub_and_trl(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        endpoint = f"http://127.0.0.1:{unused.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_TOKEN": "dummy", "HF_HOME": str(tmp_path / "hf")}
        env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        # Without a preload, the hub's library is imported after these are set.
        job = fork_server.run(JOB, "with_the_hub_and_trl", tmp_path, env=env)
    assert job.returncode == 0, job.stderr[-5000:]
