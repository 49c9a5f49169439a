import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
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
    assert r"key\x0a\x9b" in run("show", folder, store.latest())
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
