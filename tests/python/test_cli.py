import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorcas
import torch

PROGRAM = shutil.which("tensorcas", path=Path(sys.executable).parent) or "tensorcas"


def run(*arguments, status=0):
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


@pytest.fixture(autouse=True)
def snapshots(store):
    weight = torch.ones(1024, 512, dtype=torch.bfloat16)
    store.save("run/1", {"model": {"embed": weight, "head": weight}}, meta={"loss": 2.5})
    store.save("bell\a\x1b[2J", {"key\n\x9b": weight})


def test_ls(store, folder):
    header, first, second = run("ls", folder).splitlines()
    assert header.split() == ["NAME", "SAVED", "SIZE", "ADDED", "META"]
    assert first.startswith("run/1") and "1.0 MiB" in first and first.endswith('{"loss":2.5}')
    assert second.startswith(r"bell\x07\x1b[2J")
    (listed,) = json.loads(run("ls", folder, "run/", "--json"))
    assert (listed["address"], listed["meta"]) == (store.info("run/1").address, {"loss": 2.5})


def test_show(store, folder):
    assert run("show", folder, "run/1").splitlines()[-1].split() == (
        ["model/head", "bfloat16[1024,", "512]", "cpu", "1.0", "MiB", "model/embed"]
    )
    assert r"key\x0a\u009b" in run("show", folder, store.latest())
    tensor = json.loads(run("show", "--json", folder, "run/1"))["tensors"][0]
    assert (tensor["key"], tensor["shape"]) == (["model", "embed"], [1024, 512])


def test_stats(store, folder):
    assert json.loads(run("stats", folder, "--json")) == vars(store.stats())
    assert "2.0 MiB" in run("stats", folder)


def test_failures_exit_1_and_wrong_usage_2(folder, tmp_path):
    assert "did you mean 'run/1'?" in run("show", folder, "run/2", status=1)
    assert "no store" in run("ls", tmp_path / "typo", status=1)
    assert not (tmp_path / "typo").exists()
    for arguments in ([], ["list"], ["show", folder], ["ls", folder, "--long"]):
        assert "--help" in run(*arguments, status=2)


def test_rm_removes_all_or_nothing(store, folder):
    assert run("rm", folder, "run/1", "--dry-run") == "would remove run/1\n"
    assert "did you mean" in run("rm", folder, "run/1", "run/2", status=1)
    assert "run/1" in store
    assert json.loads(run("rm", folder, "run/1", "run/1", "--json"))["removed"] == ["run/1"]
    assert "run/1" not in store


def test_prune_and_gc(store, folder):
    for step in (2, 3, 4):
        store.save(f"run/{step}", torch.randn(100_000), meta={"loss": step + 1})
    rules = ["--keep-last=1", "--keep-best=loss"]
    assert run("prune", folder, "run/", *rules, "-n").splitlines() == (
        ["would keep run/1", "would keep run/4", "would remove run/2", "would remove run/3"]
    )
    best = ["--keep-best=loss", "--best-count=2", "--highest", "--json"]
    assert json.loads(run("prune", folder, "run/", *best))["kept"] == ["run/3", "run/4"]
    assert store.names("run/") == ["run/3", "run/4"]

    before = store.stats().stored_bytes
    assert run("gc", folder, "--dry-run").startswith("would free")
    assert store.stats().stored_bytes == before
    freed = json.loads(run("gc", folder, "--json"))["freed_bytes"]
    assert store.stats().stored_bytes == before - freed < before - 300_000


def test_prune_needs_a_sensible_rule(store, folder):
    for rules in ([], ["--keep-last=0"], ["--keep-last=-1"], ["--keep-last=1", "--highest"]):
        run("prune", folder, "", *rules, status=2)
    assert len(store.names()) == 2


def test_a_terminal_sees_the_rate_and_the_time_left(folder, tmp_path):
    torch.save(torch.randn(1_000_000), tmp_path / "a.pt")
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "wb") as terminal:
        subprocess.run([PROGRAM, "import", folder, tmp_path / "a.pt"], stderr=terminal, check=True)
        assert re.search(rb"of 3\.8 MiB, .*B/s, \d+:\d\d left", screen.read(4096))


def test_slips_are_named(store, folder, tmp_path):
    new = tmp_path / "new"
    assert "'typo.pt': it does not exist" in run("import", new, "typo.pt", status=1)
    assert "belongs to 'rnu/'" in run("push", folder, new, "rnu/", status=1)
    assert not new.exists()

    with tensorcas.capture.record(folder, "trace"):
        torch.ones(1).neg()
    assert "add --traces" in run("rm", folder, "trace", status=1)
    assert "Traces were left out" in run("push", folder, new)


def test_json_escapes_the_bytes_of_a_path_that_are_not_utf8(folder, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "notes.txt").write_text("sound")
    (source / os.fsdecode(b"empty\xff.pt")).touch()
    result = subprocess.run([PROGRAM, "import", folder, source, "--json"], capture_output=True)
    (failure,) = json.loads(result.stdout)["failures"]
    assert failure["path"].endswith("empty\\xff.pt")
