"""copy, rename, update_meta, best and pin."""

import json
import math

import pytest
import tensorcas
import torch
from sameness import assert_same
from tensorcas import InvalidArgumentError, NotFoundError
from tensorcas._urls import Storage
from test_cli import run


def save_run(store, prefix="run/", steps=(1, 2, 3), members=("",)):
    for step in steps:
        for member in members:
            store.save(f"{prefix}step-{step}{member}", torch.randn(3), meta={"loss": 1 / step})


def files_of(folder, *parts):
    return {path: path.stat().st_size for part in parts for path in (folder / part).iterdir()}


def test_each_job_is_one_small_record_and_touches_no_tensor(store, folder):
    store.save("run/step-1", {"model": {"w": torch.randn(2**20)}, "opt": torch.randn(2**20)})
    (pack,) = (folder / "packs").iterdir()
    damaged = bytearray(pack.read_bytes())
    damaged[1000 : 6 * 10**6 : 1000] = bytes(5999)
    pack.write_bytes(damaged)
    for job in (
        lambda: store.copy("run/step-1", "a"),
        lambda: store.copy("run/step-1", "b", keys=["model"]),
        lambda: store.rename("run/", "other/"),
        lambda: store.update_meta("a", {"bleu": 31.0}),
        lambda: store.pin("a"),
        lambda: store.unpin("a"),
    ):
        records, before = len(files_of(folder, "log")), files_of(folder, "log", "packs")
        job()
        assert len(files_of(folder, "log")) == records + 1
        assert sum(files_of(folder, "log", "packs").values()) - sum(before.values()) < 2000
    with pytest.raises(tensorcas.CorruptError):
        store.load("b")


def test_a_part_is_what_a_load_of_its_keys_gives_and_outlives_its_source(store):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
    model[1].weight = model[0].weight
    shared = torch.randn(5)
    extras = {"sparse": torch.eye(3).to_sparse(), "a": shared, "b": shared, "step": 7}
    state = {"opt": torch.randn(500_000), "model": model.state_dict(), "extras": extras}
    store.save("run/step-1", state, meta={"loss": 2.0})
    cases = {"model": ["model", "extras"], "glob": ["model/1.*"], "second": ["extras/b"]}
    expected = {name: store.load("run/step-1", keys=keys) for name, keys in cases.items()}
    for name, keys in cases.items():
        assert store.copy("run/step-1", name, keys=keys) == [name]
    store.remove("run/step-1")
    assert store.gc().freed_bytes > 1_000_000
    assert store.check(deep=True)
    for name in cases:
        assert_same(expected[name], store.load(name))
    info = store.info("second")
    assert [tensor.key for tensor in info.tensors] == [("extras", "b")]
    assert (info.meta, info.logical_bytes) == ({"loss": 2.0}, 20)
    assert ("extras", "b") in [tensor.key for tensor in store.info("model").tensors]


def test_a_copy_is_the_newest_of_its_run_but_best_does_not_become_the_latest(store):
    save_run(store)
    store.copy("run/step-2", "run/best")
    store.copy("run/step-3", "run/twin")
    assert (store.latest("run/"), store.best("run/", "loss")) == ("run/step-3", "run/step-3")
    store.copy("run/step-1", "run/step-4")
    assert store.latest("run/") == "run/step-4"
    assert store.copy("run/", "fork/")[-1] == store.latest("fork/") == "fork/step-4"


def test_a_checkpoint_folder_is_replaced_whole(store):
    save_run(store, members=("/model", "/optimizer"))
    store.save("run/best/stale", torch.ones(1))
    with pytest.raises(InvalidArgumentError, match=r"'run/best/stale' exists.*overwrite"):
        store.copy("run/step-1", "run/best")
    store.copy("run/step-1", "run/best", overwrite=True)
    assert store.names("run/best/") == ["run/best/model", "run/best/optimizer"]


def test_a_rename_keeps_the_order_everywhere(store):
    save_run(store, "exp/a/", members=("/model", "/optimizer"))
    save_run(store, "exp/b/")
    store.save("exp/a/step-1/notes", torch.ones(1))
    store.save("last", torch.ones(1))
    before = store.info("exp/a/step-2")
    store.rename("exp/a/step-2", "exp/a/step-20")
    store.rename("exp/a/step-1/model", "exp/a/step-1/weights")
    store.rename("exp/a/", "exp/c/")
    assert store.names("exp/a/") == []
    assert [store.latest(each) for each in ("exp/c", "exp/", "")] == (
        ["exp/c/step-3", "exp/b/step-3", "last"]
    )
    after = store.info("exp/c/step-20")
    assert (after.address, after.saved_at, after.meta) == (
        (before.address, before.saved_at, before.meta)
    )
    assert store.names("exp/c/")[:3] == (
        ["exp/c/step-1/weights", "exp/c/step-1/optimizer", "exp/c/step-20/model"]
    )


def test_what_moves_into_an_old_checkpoint_does_not_make_it_the_latest(store):
    save_run(store, members=("/model",))
    store.save("ema", torch.ones(1))
    store.copy("ema", "run/step-1/ema")
    store.rename("ema", "run/step-2/ema")
    assert store.latest("run/") == "run/step-3"


def test_an_import_is_renamed_with_all_that_it_made(store, tmp_path):
    (tmp_path / "in").mkdir()
    torch.save(torch.ones(2), tmp_path / "in/a.pt")
    (tmp_path / "in/notes").write_text("x")
    store.import_path(tmp_path / "in", "one")
    assert store.rename("one", "two") == ["two/a.pt", "two"]
    assert store.copy("two/", "three/") == ["three/a.pt", "three"]
    assert store.export("three", tmp_path / "out").files == 2
    store.update_meta("two/a.pt", {"bleu": 3})
    store.import_path(tmp_path / "in", "two")
    assert store.info("two/a.pt").meta == {"bleu": 3}


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (lambda s: s.copy("run/stp-1", "a"), NotFoundError, "did you mean 'run/step-1'"),
        (lambda s: s.copy("run/step-1", "run/step-2"), InvalidArgumentError, "exists"),
        (lambda s: s.copy("run/step-1", "run/step-2", ["*"]), NotFoundError, "no key"),
        (lambda s: s.copy("run/step-1", "run/step-2", [()]), InvalidArgumentError, "exists"),
        (lambda s: s.copy("run/step-1", "a", keys=[]), InvalidArgumentError, "no key was given"),
        (lambda s: s.copy("run/step-1", "a/"), InvalidArgumentError, "whole new name"),
        (lambda s: s.rename("run/", "run", overwrite=True), InvalidArgumentError, "both"),
        (lambda s: s.rename("run/", "x" * 4095), InvalidArgumentError, "4096"),
        (lambda s: s.rename("run/", ""), tensorcas.Error, "name"),
        (lambda s: s.rename("", "a/"), InvalidArgumentError, "empty"),
        (lambda s: s.update_meta("run/step-9", {"a": 1}), NotFoundError, "step-9"),
        (lambda s: s.update_meta("run/step-1", {"a": "x" * 65525}), tensorcas.LimitError, "limit"),
        (lambda s: s.pin("nothing/"), NotFoundError, "nothing"),
        (lambda s: s.best("run/", "score"), InvalidArgumentError, "mode='max'"),
        (lambda s: s.best("run/", "loss", "low"), InvalidArgumentError, "'min' or 'max'"),
        (lambda s: tensorcas.Store(s.path, readonly=True).pin("run/"), ValueError, "read-only"),
    ],
)
def test_bad_input_changes_nothing(store, folder, job, error, message):
    save_run(store)
    before = files_of(folder, "log", "packs")
    with pytest.raises(error, match=message):
        job(store)
    assert files_of(folder, "log", "packs") == before


def test_a_late_score_counts_and_moves_nothing(store):
    odd = {"seed": 2**100, 'a",}': [{"b": "\\"}]}
    store.save("run/step-0", torch.ones(1), meta=odd | {"bleu": None})
    save_run(store)
    order = store.names()
    assert store.best("run/", "bleu", "max") is None
    store.update_meta("run/step-0", {"bleu": torch.tensor(31.0), "note": "x"})
    store.update_meta("run/step-1", {"bleu": 12, "loss": math.nan})
    assert store.info("run/step-0").meta == odd | {"bleu": 31.0, "note": "x"}
    assert store.names() == order
    assert store.best("run/", "bleu", mode="max") == "run/step-0"
    assert store.best("run/", "bleu", mode="min") == "run/step-1"
    assert store.prune("run/", keep_best=("bleu", 1, "max")).kept == ["run/step-0", "run/step-3"]
    with pytest.raises(InvalidArgumentError, match="'note' in the meta of 'run/step-0' is not a"):
        store.best("run/", "note", "min")


def test_a_score_for_a_folder_replaces_the_one_in_each_of_its_snapshots(store):
    save_run(store, members=("/model", "/optimizer"))
    order = store.names()
    store.update_meta("run/step-1", {"loss": 0.01})
    assert store.best("run", "loss") == "run/step-1"
    assert (store.info("run/step-1").meta, store.names()) == ({"loss": 0.01}, order)


def test_each_job_waits_for_a_pending_save(store):
    for number, job in enumerate((store.pin, lambda name: store.rename(name, "moved"))):
        store.save_async(f"{number}", torch.randn(2**21))
        assert job(f"{number}")


def test_no_writer_passes_a_pin(store, folder, tmp_path):
    save_run(store, members=("/model", "/optimizer"))
    name = "run/step-1/model"
    assert store.pin(name) == store.pinned("run") == [name]
    address = store.info(name).address
    torch.save(torch.ones(1), tmp_path / "a.pt")
    other = tensorcas.Store(tmp_path / "other")
    other.save(name, torch.ones(1))
    for attempt in (
        lambda: store.save(name, torch.ones(1)),
        lambda: store.save_async(name, torch.ones(1)).result(),
        lambda: store.remove(name),
        lambda: store.remove("run/step-1"),
        lambda: store.import_path(tmp_path / "a.pt", name, overwrite=True),
        lambda: other.push(store, overwrite=True),
        lambda: store.copy("run/step-2", "run/step-1", overwrite=True),
        lambda: store.rename("run/step-2/model", name, overwrite=True),
    ):
        with pytest.raises(InvalidArgumentError, match=r"is pinned.*unpin it"):
            attempt()
    assert "nothing was removed" in run("rm", folder, "-r", "run", status=1)
    assert store.prune("run", keep_last=1).removed == ["run/step-2/model", "run/step-2/optimizer"]
    store.update_meta(name, {"bleu": 1})
    store.gc()
    assert store.info(name).address == address and store.check(deep=True)

    store.rename("run/", "moved/")
    assert store.pinned() == store.unpin("moved/") == ["moved/step-1/model"]
    assert store.unpin("moved/") == []
    store.remove("moved/step-1")


def test_a_pin_can_be_removed_after_the_record_of_its_snapshot_was_lost(store, folder, tmp_path):
    save_run(store, steps=[1, 2])
    store.pin("run/step-2")
    for copy in folder.glob("*log/*02"):
        copy.unlink()
    store = tensorcas.Store(folder, index_dir=tmp_path / "new")
    store.repair()
    assert "run/step-2" not in store
    assert store.pinned() == store.unpin("run/step-2") == ["run/step-2"]
    save_run(store, steps=[2])


def test_a_part_is_copied_of_one_snapshot_and_not_of_a_run(store):
    save_run(store)
    with pytest.raises(InvalidArgumentError, match="keys choose within one snapshot"):
        store.copy("run/", "slim/", keys=["model"])


def test_each_job_decides_again_after_a_rival(tmp_path, monkeypatch):
    rivals, put_if_absent = [], Storage.put_if_absent

    def after_a_rival(self, name, data):
        if name.startswith("log/") and rivals:
            rivals.pop()()
        return put_if_absent(self, name, data)

    monkeypatch.setattr(Storage, "put_if_absent", after_a_rival)
    url = f"memory://{tmp_path.name}"
    store, rival = (tensorcas.Store(url, index_dir=tmp_path / host) for host in "ab")
    save_run(store)

    rivals.append(lambda: rival.update_meta("run/step-1", {"a": 1}))
    store.update_meta("run/step-1", {"b": 2})
    assert store.info("run/step-1").meta == {"loss": 1, "a": 1, "b": 2}
    rivals.append(lambda: rival.pin("run/step-1"))
    assert store.prune("run/", keep_last=1).removed == ["run/step-2"]
    rivals.append(lambda: rival.pin("run/step-3"))
    with pytest.raises(InvalidArgumentError, match="is pinned"):
        store.save("run/step-3", torch.ones(1))
    for keys, error in (None, NotFoundError), (["w"], tensorcas.ConflictError):
        store.save("doomed", {"w": torch.randn(9)})
        rivals.append(lambda: (rival.remove("doomed"), rival.gc()))
        with pytest.raises(error):
            store.copy("doomed", "copy", keys)
    assert "copy" not in store and store.check(deep=True)


def test_the_verbs(store, folder):
    save_run(store)
    store.save("full", {"model": torch.ones(1), "opt": torch.ones(2), "step": 1})
    assert run("cp", folder, "--key", "model", "--key", "st*", "full", "slim") == "made slim\n"
    assert list(store.load("slim")) == ["model", "step"]
    assert json.loads(run("mv", folder, "run/", "r/", "--json"))["names"] == store.names("r/")
    run("meta", folder, "r/step-1", "bleu=.5", "note=a b", "id=007", "loss=nan", "tags=[1]")
    assert store.info("r/step-1").meta == (
        {"loss": None, "bleu": 0.5, "note": "a b", "id": "007", "tags": [1]}
    )
    assert "KEY=VALUE" in run("meta", folder, "r/step-1", "bleu", status=1)
    assert run("best", folder, "r/", "loss", "--highest") == "r/step-2\n"
    assert "has a number" in run("best", folder, "r/", "val_loss", status=1)
    assert run("pin", folder, "r/step-2") == "pinned r/step-2\n"

    listing = run("ls", folder, "--meta", "note,bleu", "r/", "--sort", "loss").splitlines()
    assert listing[0].split()[-4:] == ["PINNED", "note", "bleu", "loss"]
    assert [line.split()[0] for line in listing[1:]] == ["r/step-3", "r/step-2", "r/step-1"]
    assert listing[2].split()[-4:] == ["yes", "-", "-", "0.5"]
    listed = json.loads(run("ls", folder, "r/", "--sort", "loss", "-r", "--json"))
    assert [(each["name"], each["pinned"]) for each in listed] == (
        [("r/step-2", True), ("r/step-3", False), ("r/step-1", False)]
    )
    assert "did you mean 'loss'" in run("ls", folder, "--sort", "los", status=1)
    assert run("unpin", folder, "r/") == "unpinned r/step-2\n"
