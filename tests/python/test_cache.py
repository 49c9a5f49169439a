"""The cache for any artifact, and its Redis backend. tests/clients has its workings."""

import json
import multiprocessing
import os
import signal

import pytest
import tensorcas
from pack_files import packs_in
from redis_server import free_port
from tensorcas.cache import JSON, Cache
from tensorcas.compile_cache import _environment
from test_cli import run


def test_values_come_back_under_their_context(store):
    cache = Cache(store)
    cache.put("tuning", "matmul", {"warps": 4}, context="gpu: a", serializer=JSON, seconds=3)
    cache.put("tuning", "empty", b"")
    assert cache.get("tuning", "matmul", context="gpu: a", serializer=JSON) == {"warps": 4}
    assert cache.get("tuning", "matmul", context="gpu: b") is None
    assert "had     gpu: a\n  wanted  gpu: b" in cache.why("tuning", "matmul", context="gpu: b")
    assert cache.get("tuning", "empty") == b""
    with pytest.warns(tensorcas.CacheWarning, match="does not decode"):
        assert cache.get("tuning", "empty", serializer=JSON) is None
    assert vars(cache.stats()["tuning"].counters) == {
        "hits": 2,
        "remote_hits": 0,
        "misses": 2,
        "puts": 2,
        "errors": 1,
        "hit_bytes": 12,
        "put_bytes": 12,
        "seconds_saved": 3,
    }
    with pytest.raises(TypeError, match="give a serializer"):
        cache.put("tuning", "number", 5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_processes_that_write_one_key_leave_one_copy(store, redis_server):
    cache = Cache(store, remote=redis_server.url)
    assert cache.get("a", "key") is None
    fork = multiprocessing.get_context("fork")
    writers = [
        fork.Process(
            target=cache.put, args=("a", "key", os.urandom(50_000)), kwargs={"replace": False}
        )
        for _ in range(6)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len(cache.get("a", "key")) == 50_000
    assert (cache.stats()["a"].counters.puts, cache.stats()["a"].counters.errors) == (6, 0)
    assert sum(pack.stat().st_size for pack in packs_in(store.path)) < 55_000


def test_any_object_can_be_the_remote_tier(tmp_path):
    class Remote(dict):
        put = dict.__setitem__

    remote = Remote()
    Cache(tmp_path / "a", remote=remote).put("a", "key", b"value")
    assert Cache(tmp_path / "b", remote=remote).get("a", "key") == b"value"
    remote.get = lambda key: 1 / 0
    with pytest.warns(tensorcas.CacheWarning, match="ZeroDivisionError"):
        assert Cache(tmp_path / "c", remote=remote).get("a", "key") is None


def test_redis_serves_another_machine_also_after_dropping_its_connections(tmp_path, redis_server):
    large = os.urandom(5_000_000)
    writer = Cache(tmp_path / "a", remote=redis_server.url)
    writer.put("a", "key", large, variant="large")
    redis_server.client.client_kill_filter(_type="normal")
    writer.put("a", "key", b"small", variant="small")
    reader = Cache(tmp_path / "b", remote=redis_server.url)
    assert reader.get("a", "key", accept=lambda value, variant: variant == "large") == large
    assert (reader.counters()["a"].remote_hits, writer.counters()["a"].errors) == (1, 0)
    assert redis_server.client.dbsize() == 1


@pytest.mark.parametrize("cause", ["refused", "OOM", "timed out", "WRONGPASS", "checksum"])
def test_a_failing_server_costs_a_miss_an_error_and_one_warning(
    store, tmp_path, redis_server, cause
):
    url, client = redis_server.url, redis_server.client
    if cause == "refused":
        url = url.replace(str(redis_server.port), str(free_port()))
    elif cause == "OOM":
        client.config_set("maxmemory", 1)
    elif cause == "timed out":
        redis_server.process.send_signal(signal.SIGSTOP)
    elif cause == "WRONGPASS":
        client.config_set("requirepass", "another")
    else:
        Cache(tmp_path / "other", remote=url).put("a", "0", bytes(100))
        client.setrange(client.randomkey(), 150, b"x")

    cache = Cache(store, remote=url)
    with pytest.warns(tensorcas.CacheWarning, match=cause) as caught:
        for key in map(
            str, range(100 if cause == "timed out" else 3)
        ):  # Waiting each time would take minutes.
            assert cache.get("a", key) is None
            cache.put("a", key, b"value", defer=int(key) > 2)
            assert cache.get("a", key) == b"value"
    (warning,) = caught
    assert "dummy" not in str(warning.message)
    assert cache.counters()["a"].errors > 0


def test_the_command_line(store, folder, tmp_path):
    cache = Cache(store)
    for size in (1, 2, 3):
        cache.put(
            "fx-graph", f"f{size}", os.urandom(1000 * size), details=f"size: {size}", seconds=size
        )
    cache.get("fx-graph", "f1")
    cache.flush()
    assert run("cache", folder, "stats").splitlines()[1].split()[:5] == [
        "fx-graph",
        "3",
        "5.9",
        "KiB",
        "1",
    ]
    assert [each["key"] for each in json.loads(run("cache", folder, "ls", "--json"))] == [
        "f2",
        "f3",
        "f1",
    ]
    assert run("cache", folder, "why", "f2").endswith("had     size: 1\n  wanted  size: 2\n")
    assert "no key starts with" in run("cache", folder, "why", "g", status=1)

    assert run("cache", folder, "export", tmp_path / "blob") == "exported 3 of type inductor\n"
    assert "exists" in run("cache", folder, "export", tmp_path / "blob", status=1)
    assert (
        run("cache", tmp_path / "new", "import", tmp_path / "blob")
        == "imported 3 of type inductor\n"
    )
    assert "checksum" in run("cache", folder, "import", folder / "config", status=1)

    run("cache", folder, "evict", status=2)
    assert run("cache", folder, "evict", "--max-size=4K", "-n").startswith("would evict 1 entries")
    assert (
        json.loads(run("cache", folder, "evict", "--max-size=1K", "--json"))["freed_bytes"] > 4000
    )
    assert [entry.key for entry in cache.entries()] == ["f1"]
    assert run("cache", folder, "evict", "--max-size=0").startswith("evicted 1 entries")


def test_the_size_variable_is_written_like_any_other_size(folder, monkeypatch):
    monkeypatch.setenv("TENSORCAS_COMPILE_CACHE", str(folder))
    monkeypatch.setenv("TENSORCAS_COMPILE_CACHE_REMOTE", "none")
    for size, expected in ("1.5 GiB", 3 << 29), ("20G", 20 * 10**9), ("4096", 4096):
        monkeypatch.setenv("TENSORCAS_COMPILE_CACHE_SIZE", size)
        assert _environment.cache_from_variables()._settings[0] == expected
    monkeypatch.setenv("TENSORCAS_COMPILE_CACHE_SIZE", "big")
    with pytest.raises(tensorcas.InvalidArgumentError, match="CACHE_SIZE: 'big' is not a size"):
        _environment.cache_from_variables()
