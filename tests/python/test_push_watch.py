import json
import signal
import subprocess

import pytest
import tensorcas
import torch
from test_cli import PROGRAM


@pytest.fixture
def target(tmp_path):
    return tensorcas.Store(tmp_path / "target")


@pytest.fixture
def watch(folder, target):
    command = [PROGRAM, "push", folder, target.path, "run/", "--watch", "--json"]
    started = []

    def start():
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def pushed_by(process):
    return json.loads(process.stdout.readline())["names"]


def test_it_pushes_each_save_and_the_last_one_when_it_is_stopped(watch, folder, target):
    process = watch()
    assert "waiting" in process.stderr.readline()
    store = tensorcas.Store(folder)
    for step, name in enumerate(["run/1", "run/last", "run/last"]):
        store.save(f"other/{step}", step)
        store.save(name, torch.tensor(step))
        assert pushed_by(process) == [name] and target.load(name) == step

    target.remove("run/1")  # That stays removed.
    store.remove("run/last")  # And that stays in the target.
    process.send_signal(signal.SIGSTOP)
    store.save("run/2", torch.tensor(2))
    process.terminate()
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert target.names() == ["run/last", "run/2"]


def test_it_replaces_nothing_that_somebody_else_saved(watch, store, target):
    store.save("run/1", 1)
    process = watch()
    assert pushed_by(process) == ["run/1"]
    target.save("run/2", "theirs")
    store.save("run/2", 2)
    assert "the target has another 'run/2'" in process.stderr.readline()
    store.save("run/3", 3)
    assert pushed_by(process) == ["run/3"]
    process.terminate()
    assert process.wait() == 1 and target.load("run/2") == "theirs"

    again = watch()
    assert again.wait() == 1 and "push with overwrite" in again.stderr.read()


def test_a_name_that_it_has_pushed_is_not_its_own_for_good(watch, store, target):
    store.save("run/last", 1)
    process = watch()
    assert pushed_by(process) == ["run/last"]
    target.update_meta("run/last", {"bleu": 31})
    store.update_meta("run/last", {"loss": 2})
    assert pushed_by(process) == ["run/last"]
    assert target.info("run/last").meta == {"bleu": 31, "loss": 2}

    target.save("run/last", "theirs")
    store.save("run/last", 2)
    assert "the target has another 'run/last'" in process.stderr.readline()
    assert target.load("run/last") == "theirs"
