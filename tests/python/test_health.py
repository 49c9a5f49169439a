"""Finding damage, living with it and healing it. tests/cpp has the sweeps."""

import json
import shutil
import subprocess

import pytest
import tensorcas
import torch
from test_cli import PROGRAM


def noise(seed):
    return torch.randint(
        256, (5000,), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed)
    )


def state():
    return {"model": {"frozen": noise(1), "head": noise(2)}, "note": "a note that is not a tensor"}


def spoil(folder, needle):
    (pack,) = (path for path in (folder / "packs").iterdir() if needle in path.read_bytes())
    pack.write_bytes(pack.read_bytes().replace(needle, bytes(len(needle))))


@pytest.fixture
def store(folder):
    store = tensorcas.Store(folder, compression="none")
    store.save("run/1", state())
    store.save("run/2", {"shared": noise(1), "own": noise(3)})
    return store


@pytest.fixture
def hurt(store, folder):
    spoil(folder, noise(1)[:50].numpy().tobytes())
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
    spoil(folder, b"a note")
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


def test_snapshots_outlive_their_log(store, folder):
    for name in ("log", "spare-log", "index"):
        shutil.rmtree(folder / name)
    assert not store.check().ok
    assert store.repair(dry_run=True).actions
    assert store.names() == []
    repair = store.repair()
    assert repair.check.ok
    assert sorted(map(list, map(store.load, repair.found))) == [
        ["model", "note"],
        ["shared", "own"],
    ]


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
