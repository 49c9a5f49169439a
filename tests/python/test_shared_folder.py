"""Two hosts, as two FUSE mounts of one folder whose kernel caches are a minute out of date."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorcas
import torch


@pytest.fixture
def mounts(tmp_path):
    if not shutil.which("bindfs"):
        pytest.skip("bindfs is not installed")
    (tmp_path / "server").mkdir()
    daemons = []
    points = [tmp_path / "a", tmp_path / "b"]
    try:
        for point in points:
            point.mkdir()
            stale = "negative_timeout=60,entry_timeout=60,attr_timeout=60"
            command = ["bindfs", "-f", "--no-allow-other", "-o", stale, tmp_path / "server", point]
            daemons.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            while daemons[-1].poll() is None and not point.is_mount():
                time.sleep(0.01)
            if not point.is_mount():
                pytest.skip("this user may not mount with FUSE")
        yield points
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def test_the_mounts_do_lag(mounts):
    here, there = (point / "file" for point in mounts)
    assert not there.exists()
    here.touch()
    assert not there.exists()


def test_hosts_see_each_others_work_at_once(mounts, tmp_path):
    a, b = (tensorcas.Store(point / "store") for point in mounts)
    for step in range(3):
        assert b.names() == [str(earlier) for earlier in range(step)]
        a.save(str(step), torch.full((100_000,), step))
        assert b.load(str(step))[0] == step
    assert not (tmp_path / "server/store/index").exists()
    assert len(list((tmp_path / "cache/tensorcas/index").iterdir())) == 2

    b.prune("", keep_last=1)
    assert b.gc().freed_bytes > 0
    assert a.save("again", torch.full((100_000,), 0)).new_bytes > 0
    assert b.check(deep=True).ok


def test_hosts_race_to_create_save_and_collect(mounts):
    def work(point):
        store = tensorcas.Store(point / "store")
        for step in range(10):
            store.save(f"{point.name}/{step}", torch.arange(5000) + step % 3)
            store.prune(f"{point.name}/", keep_last=2)
            store.gc()
        return store

    with ThreadPoolExecutor() as pool:
        stores = list(pool.map(work, mounts))
    for store in stores:
        assert sorted(store.names()) == ["a/8", "a/9", "b/8", "b/9"]
        assert store.check(deep=True).ok
