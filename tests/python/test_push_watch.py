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

    def start(*flags):
        pipe = subprocess.PIPE
        started.append(subprocess.Popen([*command, *flags], stdout=pipe, stderr=pipe, text=True))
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


def test_it_does_not_replace_a_snapshot_that_was_only_copied_from_the_target(watch, store, target):
    target.save("run/last", "theirs")
    target.push(store)
    store.save("run/last", "fine-tuned")
    refused = watch()
    assert refused.wait() == 1 and "push with overwrite" in refused.stderr.read()
    assert target.load("run/last") == "theirs"
    assert pushed_by(watch("--overwrite")) == ["run/last"]
    assert target.load("run/last") == "fine-tuned"


def test_a_name_that_the_target_has_pinned_does_not_hold_up_the_others(watch, store, target):
    store.save("run/best", 1)
    store.save("run/last", 1)
    process = watch()
    assert pushed_by(process) == ["run/best", "run/last"]
    target.pin("run/best")
    process.send_signal(signal.SIGSTOP)
    store.save("run/best", 2)
    store.save("run/last", 2)
    process.send_signal(signal.SIGCONT)
    assert "'run/best' is pinned" in process.stderr.readline()
    assert pushed_by(process) == ["run/last"]
    process.terminate()
    assert process.wait() == 1 and (target.load("run/best"), target.load("run/last")) == (1, 2)


def test_it_waits_for_a_target_that_has_been_unmounted(watch, store, target, tmp_path):
    store.save("run/1", 1)
    process = watch()
    assert pushed_by(process) == ["run/1"]
    away = (tmp_path / "target").rename(tmp_path / "away")
    store.save("run/2", 2)
    assert "is gone; put it back" in process.stderr.readline()
    away.rename(tmp_path / "target")
    assert pushed_by(process) == ["run/2"] and target.load("run/2") == 2

    (tmp_path / "target").rename(away)
    store.save("run/3", 3)
    process.terminate()
    assert process.wait() == 1 and "last snapshots were not pushed" in process.stderr.read()
