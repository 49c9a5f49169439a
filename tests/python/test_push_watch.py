import json
import signal
import subprocess

import pytest
import tensorcas
import torch
from drifting import Trainer, new_model
from s3_server import BUCKET, S3Server
from test_cli import PROGRAM


@pytest.fixture
def target(tmp_path):
    return tensorcas.Store(tmp_path / "target")


@pytest.fixture
def watch(folder, target):
    started = []

    def start(location=target.path):
        command = [PROGRAM, "push", folder, location, "run/", "--watch", "--json"]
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


def test_after_a_kill_it_goes_on_replacing_the_name_that_it_pushed(watch, store, target):
    store.save("run/last", 1)
    process = watch()
    assert pushed_by(process) == ["run/last"]
    process.kill()
    process.wait()
    store.save("run/last", 2)
    assert pushed_by(watch()) == ["run/last"] and target.load("run/last") == 2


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


def test_it_feeds_a_follower_of_a_bucket_through_an_outage_and_a_kill(
    watch, store, tmp_path_factory, monkeypatch
):
    url, trainer, model = f"s3://{BUCKET}/store", Trainer(store), new_model(seed=1)

    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        bucket = tensorcas.Store(url, storage_options=server.options)
        follower = bucket.follow("run/", model, key="model", poll_seconds=0.05)

        def catch_up():
            while (update := follower.fetch(timeout=120)).name != f"run/{trainer.step}":
                update.apply()
            update.apply()
            assert trainer.is_in(model)
            return update

        process = watch(url)
        trainer.save()
        catch_up()
        trainer.save()
        assert catch_up().read_bytes < trainer.size / 20

        server.kill()
        trainer.save()
        trainer.save()
        server.start()
        catch_up()
        assert process.poll() is None

        trainer.save()
        process.kill()
        process.wait()
        trainer.save()
        process = watch(url)
        catch_up()
        trainer.save()
        process.terminate()
        assert process.wait() == 0
        catch_up()
        assert bucket.names() == store.names() and bucket.check(deep=True).ok
