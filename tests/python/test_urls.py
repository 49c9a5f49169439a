import contextlib
import errno
import json
import multiprocessing
import os
import pickle
import random
import select
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fork_server
import fsspec
import pytest
import tensorcas
import torch
from drifting import Trainer, new_model
from follow_job import steps_seen_by
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFile
from kills import THOROUGH
from relay import Relay
from s3_server import BUCKET, WEED, S3Server
from tensorcas._urls import Storage
from tensorcas.cache import Cache


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def url(server, tmp_path, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{tmp_path.name}"


@pytest.fixture
def remote(server, url):
    return tensorcas.Store(url, storage_options=server.options)


def weights(seed, count=4, size=100_000):
    generator = torch.Generator().manual_seed(seed)
    return {f"w{i}": torch.randn(size, generator=generator) for i in range(count)}


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def cli(*words):
    program = Path(sys.executable).with_name("tensorcas")
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True, check=False)


def assert_racing_hosts_lose_nothing(url, tmp_path, **options):
    def work(host):
        store = tensorcas.Store(url, index_dir=tmp_path / host, **options)
        for step in range(2):
            store.save(f"{host}/{step}", torch.tensor(step))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "abc"))
    assert len(tensorcas.Store(url, index_dir=tmp_path / "reader", **options).names()) == 6


def test_a_store_on_s3_does_what_a_folder_does(remote, server, url, tmp_path):
    first = weights(0)
    second = {key: value + 1e-6 for key, value in first.items()}
    whole = remote.save("run/1", first).stored_bytes
    assert remote.save_async("run/2", second).result().stored_bytes < whole / 2

    other = tensorcas.Store(url, storage_options=server.options, index_dir=tmp_path / "host")
    assert other.names() == ["run/1", "run/2"]
    assert_same(other.load("run/2"), second)
    other.export("run/1", tmp_path / "model.pt")
    assert_same(torch.load(tmp_path / "model.pt"), first)

    other.prune("run/", keep_last=1)
    assert other.gc().freed_bytes > 0
    assert_same(pickle.loads(pickle.dumps(remote)).load("run/2"), second)
    assert remote.check(deep=True).ok
    assert repr(remote) == f"tensorcas.Store({url!r})"


def test_racing_hosts_lose_no_commit(server, url, tmp_path):
    assert_racing_hosts_lose_nothing(url, tmp_path, storage_options=server.options)


def test_push_goes_both_ways_and_sends_only_changes(remote, store, tmp_path):
    state = weights(0)
    store.save("run/1", state)
    assert store.push(remote).names == ["run/1"]
    state["w0"][::100] += 1e-3
    saved = store.save("run/2", state)
    assert store.push(remote).sent_bytes < 0.04 * saved.logical_bytes
    back = tensorcas.Store(tmp_path / "back")
    remote.push(back)
    assert_same(back.load("run/2"), state)


def test_a_pack_that_is_cut_short_is_damage_and_heals(remote, server, url):
    remote.save("a", weights(0))
    (pack,) = server.files.ls(f"{url}/packs")
    server.files.pipe_file(pack, server.files.cat_file(pack)[:1000])
    with pytest.raises(tensorcas.CorruptError):
        remote.load("a")
    assert not remote.check().ok
    remote.save("b", weights(0))
    assert_same(remote.load("a"), weights(0))


def test_listings_come_in_pages(server, url):
    names = {f"{i:04}" for i in range(1010)}
    server.files.pipe({f"{url}/log/{name}": b"" for name in names}, batch_size=16)
    assert set(Storage(url, server.options, 1).list("log")) == names


def test_the_command_line_takes_urls(url, store, folder):
    store.save("a", weights(0))
    assert cli("push", folder, url).stdout.startswith("pushed a")
    assert [each["name"] for each in json.loads(cli("ls", url, "--json").stdout)] == ["a"]
    missing = cli("gc", f"{url}-not", "--grace", "10m")
    assert missing.returncode == 1
    assert "there is no store at" in missing.stderr


def test_saves_finish_at_exit(remote, server, url):
    # Each request looks its host up. That takes a thread pool, which Python stops early.
    options = {
        **server.options,
        "endpoint_url": server.endpoint.replace("127.0.0.1", "localhost"),
        "config_kwargs": {
            "connector_args": {
                "use_dns_cache": False,
                "force_close": True,
                "keepalive_timeout": None,
            }
        },
    }
    code = f"""
import atexit, torch
atexit.register(lambda: store.save_async("late", torch.ones(9)))
import tensorcas
store = tensorcas.Store({url!r}, storage_options={options!r}, retry_seconds=1)
store.save_async("pending", torch.ones(9))
cache = tensorcas.cache.Cache(store)
cache.put("c", "k", b"v", defer=True)
del cache
import torch.distributed.checkpoint as dcp
writer = tensorcas.dcp.Writer(store, "sharded")
dcp.async_save({{"x": torch.randn(100_000)}}, storage_writer=writer)
"""
    script = fork_server.run("-c", code, preload=["torch.distributed.checkpoint"])
    assert script.returncode == 0, script.stderr
    assert remote.names() == ["pending", "sharded", "late"]
    assert Cache(remote).get("c", "k") == b"v"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_connects_anew(remote):
    remote.save("a", torch.ones(3))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: remote.save("b", remote.load("a"))
    )
    child.start()
    child.join(60)
    child.kill()
    assert remote.names() == ["a", "b"]


def test_the_cache_has_a_url_as_its_remote_tier(url, tmp_path):
    Cache(tmp_path / "one", remote=url).put("graphs", "key", b"value")
    fresh = Cache(tmp_path / "two", remote=url)
    assert fresh.get("graphs", "key") == b"value"
    assert fresh.counters()["graphs"].remote_hits == 1


def test_a_wrong_address_is_reported_with_the_next_step(server, url):
    with pytest.raises(tensorcas.InvalidArgumentError, match="nonesuch"):
        tensorcas.Store("nonesuch://bucket/x")
    server.files.pipe_file(f"{url}/notes.txt", b"mine")
    with pytest.raises(tensorcas.FormatError, match=r"notes\.txt"):
        tensorcas.Store(url, storage_options=server.options)
    with pytest.raises(tensorcas.IoError) as wrong:
        tensorcas.Store("s3://dummy:hid/den@bucket/x", storage_options=server.options)
    assert "hid" not in str(wrong.value)
    if WEED.exists():  # moto takes any key.
        with pytest.raises(tensorcas.IoError, match="check the credentials") as refused:
            tensorcas.Store(url, storage_options={**server.options, "secret": "also-dummy"})
        assert refused.value.errno == errno.EACCES


def test_a_server_that_ignores_the_condition_loses_no_save(server, url, monkeypatch, tmp_path):
    files = type(server.files)
    original = files._pipe_file

    async def unconditional(self, path, data, **options):
        return await original(self, path, data)

    monkeypatch.setattr(files, "_pipe_file", unconditional)
    assert_racing_hosts_lose_nothing(url, tmp_path, storage_options=server.options)


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_chained_cache_hides_no_other_writer(server, url, tmp_path, cache):
    options = {"s3": server.options, cache: {"cache_storage": str(tmp_path / "copies")}}
    one, two = (
        tensorcas.Store(f"{cache}::{url}", storage_options=options, index_dir=tmp_path / host)
        for host in "ab"
    )
    for step, store in enumerate([one, two, one]):
        store.save(str(step), torch.tensor(step))
    assert tensorcas.Store(url, storage_options=server.options).names() == ["0", "1", "2"]
    assert two.load("2") == 2
    assert not (tmp_path / "copies").exists()


def test_an_expired_token_is_not_logged_as_damage(remote, server, url, monkeypatch):
    remote.save("a", weights(0))
    read, refusals = Storage.read, [tensorcas.IoError(errno.EACCES, "the token has expired")]

    def expiring(self, *arguments):
        if refusals:
            raise refusals.pop()
        return read(self, *arguments)

    monkeypatch.setattr(Storage, "read", expiring)
    assert_same(remote.load("a"), weights(0))
    assert len(server.files.ls(f"{url}/log")) == 1


def test_threads_lose_no_commit_in_memory(tmp_path, monkeypatch):
    def slow(self, *arguments, **options):
        time.sleep(0.001)  # Between fsspec's check and its write.
        make(self, *arguments, **options)

    make = MemoryFile.__init__
    monkeypatch.setattr(MemoryFile, "__init__", slow)
    stores = [tensorcas.Store(f"memory://{tmp_path.name}") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: stores[i % 4].save(str(i), i), range(40)))
    assert len(stores[0].names()) == 40


class Plain(LocalFileSystem):
    """Stands for SMB and its like: real folders, and no conditional write."""

    protocol = "plain"

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + str(path).removeprefix("plain://user:secret@host").lstrip("/")


def test_other_file_systems(tmp_path, folder):
    memory = tensorcas.Store(f"memory://{tmp_path.name}")
    memory.save("a", weights(0))
    fsspec.register_implementation("plain", Plain, clobber=True)
    plain = tensorcas.Store(f"plain://user:secret@host{folder}")
    memory.push(plain)
    assert "secret" not in repr(plain)
    assert_same(pickle.loads(pickle.dumps(plain)).load("a"), weights(0))
    assert tensorcas.Store(f"file://{folder}").path == os.fspath(folder)
    assert tensorcas.Store(f"simplecache::file://{folder}").path == os.fspath(folder)
    assert tensorcas.Store(folder).check(deep=True).ok


@pytest.mark.skipif(not WEED.exists(), reason="moto forgets everything when it is killed")
def test_a_server_that_dies_in_the_middle_of_a_save(remote, server, url, monkeypatch, tmp_path):
    remote.save("a", weights(0))
    cache = Cache(tmp_path / "local", remote=url)
    put = Storage.put

    def dying(self, name, data):
        if name.startswith("packs/") and not killed.is_set():
            killed.set()
            put(self, name, data)
            server.kill()
        put(self, name, data)

    killed = threading.Event()
    monkeypatch.setattr(Storage, "put", dying)
    impatient = tensorcas.Store(url, storage_options=server.options, retry_seconds=0.2)
    with pytest.raises(tensorcas.IoError, match="check the endpoint") as failure:
        impatient.save("a", weights(1))
    assert failure.value.errno == errno.ETIMEDOUT
    with pytest.warns(tensorcas.CacheWarning):
        assert [cache.get("graphs", str(key)) for key in range(100)] == [None] * 100

    # A patient save outlasts the outage.
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(remote.save, "b", weights(2))
        server.start()
        saving.result()
    assert_same(impatient.load("a"), weights(0))
    assert_same(impatient.load("b"), weights(2))
    assert impatient.gc().freed_bytes > 1_000_000
    assert impatient.check(deep=True).ok


def test_two_followers_keep_up_with_a_trainer_through_kills_and_gc(remote, server, url, tmp_path):
    steps, points = 200 if THOROUGH else 24, random.Random(0)
    requests = {"trainer": 80, "model": 40, "names": 20}  # Each makes at least so many.
    kills = dict.fromkeys(requests, 0)

    def start(role):
        kill_at = points.randint(requests[role] // 4, requests[role])
        if kills[role] >= steps // 12:
            kill_at = 0
        job = Path(__file__).with_name("follow_job.py")
        arguments = role, url, json.dumps(server.options), tmp_path, steps, kill_at
        return fork_server.Process(job, *arguments, preload=["s3fs"])

    running = {start(role): role for role in requests}
    try:
        while running:
            ended = select.select(list(running), [], [], 600)[0]
            assert ended, "the job hangs"
            role, result = running.pop(ended[0]), ended[0].wait()
            if result.returncode != 0:
                assert result.returncode == -signal.SIGKILL, result.stderr
                kills[role] += 1
                running[start(role)] = role
    finally:
        for process in running:
            process.kill()
            process.wait()

    assert all(kills.values())
    assert len(steps_seen_by("model", tmp_path)) >= steps // 2
    assert steps in steps_seen_by("names", tmp_path)
    assert len(remote.names()) < steps // 2 and remote.check(deep=True).ok


def test_push_watch_feeds_a_follower_through_an_outage_and_a_kill(remote, server, url, store):
    trainer, model = Trainer(store), new_model(seed=1)
    follower = remote.follow("run/", model, key="model", poll_seconds=0.05)

    def catch_up():
        while (update := follower.fetch(timeout=120)).name != f"run/{trainer.step}":
            update.apply()
        update.apply()
        assert trainer.is_in(model)
        return update.read_bytes

    def watch():
        program = Path(sys.executable).with_name("tensorcas")
        endpoints = dict.fromkeys(["AWS_ENDPOINT_URL", "FSSPEC_S3_ENDPOINT_URL"], network.endpoint)
        command = [program, "push", store.path, url, "run/", "--watch"]
        process = stack.enter_context(subprocess.Popen(command, env=os.environ | endpoints))
        stack.callback(process.kill)
        return process

    with Relay(server.ports["s3"]) as network, contextlib.ExitStack() as stack:
        process = watch()
        trainer.save()
        catch_up()
        stored = trainer.save()
        assert catch_up() <= 1.2 * stored

        network.is_cut = True
        trainer.save()
        trainer.save()
        assert all(network.drops.acquire(timeout=120) for _ in range(3))
        assert follower.fetch(timeout=0) is None
        network.is_cut = False
        catch_up()

        trainer.save()
        process.kill()
        trainer.save()
        process = watch()
        catch_up()
        trainer.save()
        process.terminate()
        assert process.wait() == 0
        catch_up()
    assert remote.names() == store.names() and remote.check(deep=True).ok
