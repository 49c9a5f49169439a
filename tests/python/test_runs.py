"""Runs and checkpoints: what `latest`, `prune`, `push`, listing and the default parent go by."""

import itertools
import json
import os
import random

import pytest
import tensorcas
import torch
from safetensors.torch import save_file
from test_cli import run as cli
from test_retention import drifting, share

_values = itertools.count()


def save(store, *names, **meta):
    for name in names:
        store.save(name, {"w": torch.tensor(next(_values))}, meta=meta)


RUNS = ["run1", "run10", "run1-retry", "run1.5", "gpt2", "gpt2-large", "lr0.1", "lr0.01", "exp_7"]
SPELLINGS = [
    "{run}/{step}",
    "{run}/step-{step}",
    "{run}/{step:08d}.pt",
    "{run}/step{step}_fp16",
    "{run}/model_{step}_bf16.safetensors",
    "{run}/llama-7b-{step}",
    "{run}/checkpoints/epoch={epoch}-step={step}-val_loss={loss:.2f}.ckpt",
    "{run}/iter_{step:07d}-2026-03-{day:02d}T12-30-00",
    "{run}/checkpoint-{step}/{file}",
    "{run}/global_step{step}/{file}",
    "{run}/{step}/{file}",
    "{run}-step{step}",
    "{run}_ckpt_{step}.pt",
    "{run}-checkpoint-{step}/{file}",
]
FILES = ["model.safetensors", "optimizer.bin", "random_states_0.pkl", "rng_state_1.pth"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_retention_matches_a_model_however_names_are_spelt(store, spelling):
    """Runs with similar names take turns, and each prune must touch only its own."""
    chance = random.Random(spelling)
    history = {run: [] for run in RUNS}  # Of (step, loss, names).
    for turn in range(32):
        run = RUNS[turn] if turn < len(RUNS) else chance.choice(RUNS[:4] + RUNS[-3:-1])
        step, loss = 50 * (turn + 1), chance.random()
        fields = {"run": run, "step": step, "loss": loss, "epoch": turn // 9, "day": turn // 2 + 1}
        names = list(dict.fromkeys(spelling.format(**fields, file=file) for file in FILES))
        save(store, *names, loss=loss)
        history[run].append((step, loss, names))
        if turn % 4 == 3:
            last, every, best = (
                chance.choice([0, 1, 2]),
                chance.choice([0, 200]),
                chance.random() < 0.5,
            )
            last = last if every or best else 3
            prefix = chance.choice([run, run, ""])
            rules = {"keep_last": last or None, "keep_every": every or None}
            store.prune(prefix, **rules, keep_best="loss" if best else None)
            for each in [run] if prefix else RUNS:
                all_ = history[each]
                kept = all_[-max(last, 1) :] + sorted(all_, key=lambda c: c[1])[:best]
                history[each] = [c for c in all_ if c in kept or (every and c[0] % every == 0)]
            for each, checkpoints in history.items():
                assert store.names(each) == [name for *_, names in checkpoints for name in names]
        newest = history[run][-1][2][0]
        assert store.latest(run) == (newest.rsplit("/", 1)[0] if "{file}" in spelling else newest)


@pytest.mark.parametrize(
    ("prefix", "covered"),
    [
        ("ckpt-", ["ckpt-7", "ckpt-70"]),
        ("ckpt", ["ckpt-7", "ckpt-70"]),
        ("ckpt-7", ["ckpt-7"]),
        ("run", []),
        ("run1", ["run1/5", "run1-last.pt"]),
        ("run1-", ["run1-retry/2", "run1-last.pt"]),
        ("model", ["model_100"]),
    ],
)
def test_what_a_prefix_covers(store, prefix, covered):
    save(store, "ckpt-7", "ckpt-70", "run1/5", "run10/1", "run1-retry/2", "run1-last.pt")
    save(store, "model_100", "model_ema_100")
    assert store.names(prefix) == covered
    assert store.latest(prefix) == (covered[-1] if covered else None)


def test_series_in_one_folder_are_counted_apart(store):
    kinds = ["model-{}", "optimizer-{}", "rank0-step{}", "rank1-step{}", "seeds/3/step-{}"]
    save(store, "run/best", *(f"run/{kind.format(step)}" for step in (1, 2) for kind in kinds))
    assert store.prune("run/", keep_last=1).removed == [f"run/{kind.format(1)}" for kind in kinds]


def test_folders_that_were_cut_short_do_not_evict_the_whole_one(store):
    save(store, *(f"run/step-{step}/{part}" for step in (1, 2) for part in ("model", "optimizer")))
    save(store, "run/step-3/model", "run/step-4/optimizer")
    kept = ["run/step-2/model", "run/step-2/optimizer", "run/step-4/optimizer"]
    assert store.prune("run/", keep_last=1).kept == kept
    assert store.load("run/step-2") == store.load("run/step-2/model")
    with pytest.raises(tensorcas.NotFoundError, match="name one"):
        store.load("run/step-4")


@pytest.mark.parametrize(
    "names",
    [
        "teacher student out/ckpt.pt out/ema.pt",
        "r/model-1/model r/model-1/optim r/model-2/model r/model-2/optim",
        "resnet18 resnet50 pythia-70m pythia-160m version_0 version_1 best_0.pt best_1.pt",
        "multirun/0/model.pt multirun/1/model.pt r/seed/1/model r/seed/2/model",
        "ep10/model_100.pt ep20/model_100.pt bert_epoch3/best bert_epoch5/best",
        "consolidated.00.pth consolidated.01.pth step100_ema0.999 step100_ema0.9999",
    ],
)
def test_what_is_no_series_is_never_pruned(store, names):
    save(store, *names.split())
    assert store.prune("", keep_last=1).removed == []


@pytest.mark.parametrize(
    "spelling",
    [
        "model{}.h5",
        "ckpt_20260101_103{}",
        "step={0}00-consumed_samples={0}200.ckpt",
        "checkpoint-{0}0/global_step{0}/states.pt",
        "weights.0{0}-0.{0}5.keras",
    ],
)
def test_more_spellings_of_a_series(store, spelling):
    save(store, spelling.format(1), spelling.format(2))
    assert store.prune("", keep_last=1).removed == [spelling.format(1)]


def test_the_meta_tells_the_step_where_the_name_does_not(store):
    for step, digest in enumerate(["ffa", "c0de", "bad"]):
        save(store, f"hashes/{digest}", f"ranks/m_{step}_0", f"ranks/m_{step}_1", step=step)
    assert store.prune("hashes", keep_last=1).kept == ["hashes/bad"]
    assert store.prune("ranks", keep_last=1).kept == ["ranks/m_2_0", "ranks/m_2_1"]


def test_only_new_tensors_move_a_checkpoint(store, folder):
    save(store, "run/500", "run/600", "run/1000")
    store.save("run/500", store.load("run/500"), meta={"bleu": 31})
    store.save("run/600", {**store.load("run/600"), "note": "evaluated"})
    assert store.info("run/500").meta == {"bleu": 31}
    assert store.load("run/600")["note"] == "evaluated"
    for opened in store, tensorcas.Store(folder, index_dir=folder.parent / "fresh"):
        assert opened.names() == ["run/500", "run/600", "run/1000"]
    save(store, "run/600")  # A rollback.
    assert store.latest("run/") == "run/600"
    assert store.prune("run/", keep_last=1).kept == ["run/600"]


def test_a_late_file_does_not_move_its_folder(store):
    save(store, "run/step-1/rank0", "run/step-2/rank0", "run/step-2/rank1", "run/step-1/rank1")
    assert store.latest("run/") == "run/step-2"
    assert sorted(store.prune("run/", keep_last=1).kept) == ["run/step-2/rank0", "run/step-2/rank1"]
    with pytest.raises(tensorcas.NotFoundError, match=r"folder of snapshots.*'run/step-2/rank1'"):
        store.load("run/step-2")
    store.remove("run/step-2")
    assert store.names() == []


def test_a_push_keeps_the_order_of_the_source(store, tmp_path):
    backup = tensorcas.Store(tmp_path / "backup")
    order = ["run/100", "run/500", "run/1000", "run/600"]
    save(store, *order)
    for name in "run/1000", "run/100", "run/600", "run/500":
        store.push(backup, name)
    assert backup.names() == order
    backup.prune("run/", keep_last=2)
    store.remove("run/600")  # Now only the backup has the newest.
    store.push(backup)
    assert backup.names() == order


def test_another_runs_names_do_not_confuse_a_push(store, tmp_path):
    backup = tensorcas.Store(tmp_path / "backup")
    save(store, "b-step5", "a-step100", "a-step200")
    store.push(backup, "a-step200")
    save(backup, "c-step1")
    store.push(backup)
    assert backup.names() == ["b-step5", "a-step100", "a-step200", "c-step1"]


@pytest.mark.parametrize(
    ("names", "meta", "rules", "advice"),
    [
        (["a/3-1000", "a/3-1500"], {}, {"keep_every": 1000}, "save the step in its meta"),
        (["a/ckpt_0_100", "a/ckpt_1_100"], {}, {"keep_last": 1}, "save the step in its meta"),
        (["a/4812347/model", "a/4812391/model"], {}, {"keep_last": 1}, "save the step in its meta"),
        (["a/1", "a/2"], {"score": 1}, {"keep_best": "score"}, "'max'"),
        (["a/1", "a/2"], {"neg_loss": 1}, {"keep_best": "neg_loss"}, "'max'"),
        (["a/1", "a/2"], {"loss": "0.5"}, {"keep_best": "loss"}, "is not a number"),
    ],
)
def test_doubt_is_refused(store, names, meta, rules, advice):
    save(store, *names, **meta)
    with pytest.raises(tensorcas.InvalidArgumentError, match=advice):
        store.prune("a/", **rules)
    assert store.names() == names


def test_a_metrics_name_gives_its_direction(store, folder):
    for step, value in enumerate((0.1, 0.9, 0.5)):
        save(store, f"run/{step}", val_accuracy=value, top1_error=value, score=value)
    for rule, best in ("val_accuracy", 1), ("top1_error", 0), (("score", 1, "max"), 1):
        assert store.prune("run", keep_best=rule, dry_run=True).kept == [f"run/{best}", "run/2"]
    printed = cli("prune", folder, "run", "--keep-best", "score", "--lowest", "--json")
    assert json.loads(printed)["kept"] == ["run/0", "run/2"]


def test_the_default_parent_is_the_same_file_of_the_checkpoint_before(store):
    weights = drifting(4)
    for step in (1, 2):
        shares = [
            share(store.save(name.format(step), {"w": weights[step].roll(shift)}))
            for name, shift in (
                ("a/step-{}/model", 1),
                ("a/step-{}/ema", 3),
                ("b/x-{}", 5),
                ("b/y-{}", 7),
            )
        ]
    assert max(shares) < 0.4


@pytest.fixture
def imported(store, tmp_path):
    """What Accelerate writes."""
    for step, weights in enumerate(drifting(3), 1):
        folder = tmp_path / f"run/checkpoint_{step}"
        folder.mkdir(parents=True)
        save_file({"w": weights}, folder / "model.safetensors")
        torch.save({"step": step}, folder / "optimizer.bin")
        torch.save({"seed": torch.get_rng_state()}, folder / "random_states_0.pkl")
    store.import_path(tmp_path / "run", "run")
    return store


def test_an_imported_folder_is_one_checkpoint(imported, folder, tmp_path):
    assert imported.latest("run") == imported.latest() == "run/checkpoint_3"
    assert imported.diff("run/checkpoint_2", "run/checkpoint_3").changed[0].key == ("w",)
    assert "bfloat16" in cli("show", folder, "run/checkpoint_3")
    assert share(imported.info("run/checkpoint_3")) < 0.4
    assert imported.export("run/checkpoint_3", tmp_path / "part").files == 3

    imported.prune("run", keep_last=1)
    files = ["model.safetensors", "optimizer.bin", "random_states_0.pkl"]
    assert imported.names() == [*(f"run/checkpoint_3/{file}" for file in files), "run"]
    assert "add -r" in cli("rm", folder, "run/checkpoint_3", status=1)

    imported.import_path(tmp_path / "run", "run")  # The pruned ones come back, and are older.
    assert imported.latest("run") == "run/checkpoint_3"
    assert "run/checkpoint_3/model.safetensors" in imported.prune("run", keep_last=1).kept


def test_an_import_goes_by_the_step(store, tmp_path):
    (tmp_path / "run").mkdir()
    for name in "loss=0.9-step=100.ckpt", "loss=0.3-step=200.ckpt":
        torch.save(torch.randn(1), tmp_path / "run" / name)
    store.import_path(tmp_path / "run", "run")
    assert store.latest("run") == "run/loss=0.3-step=200.ckpt"


def test_a_checkpoint_folder_that_is_imported_alone_stands_for_its_weights(imported, tmp_path):
    source = tmp_path / "run/checkpoint_1"
    (source / "notes.txt").write_text("a file of the folder's own snapshot")
    (source / "model.safetensors").chmod(0o600)
    for _ in range(2):  # Importing it again replaces nothing.
        imported.import_path(source, "solo/checkpoint_1")
    weights = imported.load("solo/checkpoint_1/model.safetensors")["w"]
    assert torch.equal(imported.load(imported.latest("solo"))["w"], weights)
    assert imported.diff("solo/checkpoint_1", "run/checkpoint_1").unchanged == 1

    assert imported.export("solo/checkpoint_1", tmp_path / "back").files == 4
    imported.export("solo/checkpoint_1", tmp_path / "weights.pt")
    assert torch.equal(torch.load(tmp_path / "weights.pt")["w"], weights)
    assert (tmp_path / "weights.pt").stat().st_mode & 0o077 == 0

    backup = tensorcas.Store(tmp_path / "backup")
    imported.push(backup, "solo/checkpoint_1/")
    assert backup.export("solo/checkpoint_1", tmp_path / "pushed").files == 4


def test_a_subfolder_does_not_pass_for_weights_that_cannot_be_loaded(store, tmp_path):
    (tmp_path / "step-5/ema").mkdir(parents=True)
    for name in ".metadata", "__0_0.distcp", "ema/config.json":
        (tmp_path / "step-5" / name).write_text("{}")
    save_file({"w": torch.ones(1)}, tmp_path / "step-5/ema/model.safetensors")
    store.import_path(tmp_path / "step-5", "step-5")
    with pytest.raises(tensorcas.FormatError, match="it is a distributed checkpoint"):
        store.load("step-5")


def test_file_times_do_not_make_an_old_step_the_latest_but_importing_it_anew_does(store, tmp_path):
    (tmp_path / "run").mkdir()
    for hour, step in enumerate((500, 1000, 600)):  # A rollback, or a copy from a backup.
        torch.save(torch.randn(1), tmp_path / f"run/step-{step}.pt")
        os.utime(tmp_path / f"run/step-{step}.pt", (0, 1_700_000_000 + 3600 * hour))
    store.import_path(tmp_path / "run", "run")
    assert store.latest("run") == "run/step-1000.pt"

    store.remove("run/step-600.pt")
    store.import_path(tmp_path / "run/step-600.pt", "run/step-600.pt")
    assert store.latest("run") == "run/step-600.pt"
    assert store.export("run", tmp_path / "back").files == 3
