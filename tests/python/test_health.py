"""Finding damage, living with it and healing it. tests/cpp has the sweeps."""

import functools
import json
import shutil
import subprocess
import warnings

import fsspec
import pytest
import tensorcas
import torch
from pack_files import invert, packs_in, ruin_text
from test_cli import PROGRAM
from test_cli import run as cli


def noise(seed):
    return torch.randint(
        256, (5000,), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed)
    )


def state():
    return {"model": {"frozen": noise(1), "head": noise(2)}, "note": "a note that is not a tensor"}


@pytest.fixture
def store(folder):
    store = tensorcas.Store(folder, compression="none")
    store.save("run/1", state())
    store.save("run/2", {"shared": noise(1), "own": noise(3)})
    return store


@pytest.fixture
def hurt(store, folder):
    ruin_text(folder, noise(1)[:50].numpy().tobytes())
    return store


def test_only_a_deep_check_reads_tensors_and_then_every_check_knows(hurt, folder):
    assert hurt.check().ok
    check = hurt.check(deep=True)
    assert not check
    assert [(each.name, each.tensors) for each in check.hurt] == [
        ("run/1", [("model", "frozen")]),
        ("run/2", [("shared",)]),
    ]
    assert f"tensorcas repair {folder}" in check.advice
    assert hurt.check().hurt == check.hurt


def test_sound_tensors_still_load(hurt):
    with pytest.raises(tensorcas.CorruptError, match="check --deep"):
        hurt.load("run/1")
    assert hurt.load("run/1", keys=["model/head"])["model"]["head"].equal(noise(2))
    salvaged = hurt.salvage("run/1")
    assert (list(salvaged.tensors), salvaged.lost) == ([("model", "head")], [("model", "frozen")])
    assert salvaged.tensors["model", "head"].equal(noise(2))


def test_tensors_load_by_their_keys_when_the_structure_is_damaged(store, folder):
    ruin_text(folder, b"a note")
    assert store.check(deep=True).hurt[0].structure
    assert store.load("run/1", keys=["model/head"])["model"]["head"].equal(noise(2))
    for keys in (None, ["note"], ["model"]):
        with pytest.raises(tensorcas.CorruptError):
            store.load("run/1", keys=keys)


@pytest.mark.parametrize("found_by", ["load", "check", "save", "save_async"])
def test_saving_the_content_again_heals_every_snapshot(hurt, found_by):
    if found_by == "load":
        with pytest.raises(tensorcas.CorruptError):
            hurt.load("run/2")
    if found_by == "check":
        hurt.check(deep=True)
    save = hurt.save_async if found_by == "save_async" else hurt.save
    save("again", noise(1), verify=found_by.startswith("save"))
    assert hurt.load("again").equal(noise(1))
    assert hurt.load("run/1")["model"]["frozen"].equal(noise(1))
    hurt.gc()
    assert hurt.check(deep=True).damage == []


def test_snapshots_with_packs_of_their_own_outlive_the_log(store, folder):
    store.save("run/3", {"shared": noise(1), "large": torch.randn(500_000)})
    for name in ("log", "spare-log", "summaries", "index"):
        shutil.rmtree(folder / name)
    assert not store.check().ok
    assert store.repair(dry_run=True).actions
    assert store.names() == []
    repair = store.repair()
    assert repair.check.ok
    assert sorted(map(list, map(store.load, repair.found))) == [
        ["model", "note"],
        ["shared", "large"],
    ]


def test_a_small_inline_snapshot_outlives_one_of_its_two_folders(store, folder):
    for name in ("log", "index"):
        shutil.rmtree(folder / name)
    assert store.repair().check.ok
    assert store.load("run/2")["own"].equal(noise(3))


def test_the_command_line(hurt, folder):
    def run(verb, *options):
        result = subprocess.run(
            [PROGRAM, verb, folder, *options], capture_output=True, text=True, check=False
        )
        return result.returncode, result.stdout

    assert run("check")[0] == 0
    status, text = run("check", "--deep")
    assert status == 1
    assert "hurt run/1\n  tensor model/frozen\nhurt run/2\n  tensor shared\n" in text
    assert "would write off 1 lost object" in run("repair", "--dry-run")[1]
    status, text = run("repair", "--json")
    assert (status, json.loads(text)["check"]["hurt"][1]["tensors"]) == (1, [["shared"]])
    run("rm", "run/1", "run/2")
    run("gc")
    status, text = run("check", "--json")
    assert (status, json.loads(text)["damage"]) == (0, [])


@pytest.mark.parametrize("is_inline", [False, True])
@pytest.mark.parametrize(("size", "hole"), [(5000, 1), (500_000, 1), (500_000, 65_536)])
def test_a_load_survives_damage_and_warns_until_repair(tmp_path, is_inline, size, hole):
    store = tensorcas.Store(tmp_path / "own")
    if is_inline:
        store.save("first", 1)
    values = torch.randint(256, (size,), dtype=torch.uint8)
    store.save("a", {"x": values})
    pack = max(packs_in(store.path), key=lambda each: each.stat().st_size)
    assert pack.parent.name == ("log" if is_inline else "packs")
    invert(pack, 1001, hole)
    cli("export", store.path, "a", tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt")["x"].equal(values)
    with pytest.warns(tensorcas.DamageWarning, match="repair"):
        assert store.load("a")["x"].equal(values)
    assert store.check(deep=True).hurt == []
    assert store.repair().check.ok
    assert store.check(deep=True).damage == []
    with warnings.catch_warnings(action="error"):
        assert store.load("a")["x"].equal(values)


def test_a_plain_save_rewrites_the_damaged_chunk_that_it_would_reuse(hurt):
    hurt.save("run/3", state())
    for name in ("run/1", "run/3"):
        assert hurt.load(name)["model"]["frozen"].equal(noise(1))


@pytest.mark.parametrize("source", ["store", "path", "command line"])
def test_repair_fetches_what_is_lost_from_a_backup(store, folder, tmp_path, source):
    backup = tensorcas.Store(tmp_path / "backup")
    store.push(backup)
    ruin_text(folder, noise(1)[:50].numpy().tobytes())
    assert not store.repair().check.ok
    if source == "command line":
        assert "no store" in cli("repair", folder, "--from", tmp_path / "typo", status=1)
        cli("repair", folder, "--from", backup.path)
    else:
        with pytest.raises(tensorcas.NotFoundError):
            store.repair(source=tmp_path / "typo")
        assert store.repair(source=backup if source == "store" else backup.path).check.ok
    assert store.load("run/2")["shared"].equal(noise(1))
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("verb", ["check", "repair"])
def test_progress_is_reported_and_can_cancel(store, verb):
    def cancel(done, total):
        raise KeyboardInterrupt

    call = functools.partial(store.check, deep=True) if verb == "check" else store.repair
    reports = []
    call(progress=lambda done, total: reports.append((done, total)))
    assert reports
    assert all(done <= total for done, total in reports)
    with pytest.raises(KeyboardInterrupt):
        call(progress=cancel)
    assert store.check().ok


def test_stats_count_the_whole_folder(store, folder):
    stats = store.stats()
    usage = subprocess.check_output(["du", "--summarize", "--block-size=1", folder])
    assert stats.disk_bytes == pytest.approx(int(usage.split()[0]), abs=40_000)
    assert stats.disk_bytes > stats.stored_bytes
    assert stats.files == len([folder, *folder.rglob("*")])


@pytest.mark.parametrize("has_config", [True, False])
def test_an_unfinished_download_is_not_taken_for_a_purge(folder, tmp_path, has_config):
    url, state = f"memory://{tmp_path.name}", {"w": torch.randn(1 << 19)}
    tensorcas.Store(url).save("a", state)
    fsspec.filesystem("memory").get(url, str(folder), recursive=True)
    (folder / "packs").rename(tmp_path / "still to come")
    if not has_config:
        (folder / "config").unlink()
    copy = tensorcas.Store(folder)
    assert "restoring the damaged files" in copy.check().advice
    assert not copy.repair().check.ok
    (tmp_path / "still to come").rename(folder / "packs")
    assert copy.repair().check.ok
    assert torch.equal(copy.load("a")["w"], state["w"])
