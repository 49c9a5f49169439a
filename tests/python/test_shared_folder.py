"""Two hosts, as two FUSE mounts of one folder whose kernel caches are a minute out of date."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorcas
import torch


@pytest.fixture
def mounts(tmp_path, request):
    if not shutil.which("bindfs"):
        pytest.skip("bindfs is not installed")
    (tmp_path / "server").mkdir()
    daemons = []
    points = [tmp_path / "a", tmp_path / "b"]
    try:
        for point in points:
            point.mkdir()
            stale = "negative_timeout=60,entry_timeout=60,attr_timeout=60" + getattr(
                request, "param", ""
            )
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


def test_an_export_fills_a_folder_that_is_a_mount_point(mounts, store, tmp_path):
    source, target = tmp_path / "model", mounts[0]
    (source / "notes").mkdir(parents=True)
    (source / "notes/a.txt").write_text("a note")
    torch.save(torch.ones(3), source / "weights.pt")
    store.import_path(source, "model")
    left_by_a_kill = target / ".tensorcas-abcdef"
    (left_by_a_kill / "new").mkdir(parents=True)
    (left_by_a_kill / "lock").write_text(Path("/proc/sys/kernel/random/boot_id").read_text())

    store.export("model", target)
    assert sorted(each.name for each in target.iterdir()) == ["notes", "weights.pt"]
    assert (target / "weights.pt").read_bytes() == (source / "weights.pt").read_bytes()

    (target / "notes/a.txt").write_text("changed")
    with pytest.raises(tensorcas.IoError, match="exists"):
        store.export("model", target)
    assert (target / "notes/a.txt").read_text() == "changed"
    store.export("model", target, overwrite=True)
    assert (target / "notes/a.txt").read_text() == "a note"
    assert sorted(each.name for each in target.iterdir()) == ["notes", "weights.pt"]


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


@pytest.mark.parametrize("mounts", [",subtype=s3fs", ",subtype=rclone"], indirect=True)
def test_a_mount_on_which_hosts_overwrite_each_other_is_only_read(mounts, tmp_path):
    tensorcas.Store(tmp_path / "server/store").save("a", 1)
    store = tensorcas.Store(mounts[0] / "store")
    assert store.load("a") == 1
    with pytest.raises(tensorcas.IoError, match="give the store's URL"):
        store.save("b", 2)


FAILED_UPLOAD = """
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Loses what was written to the files whose path holds $LOST, and says so at close. */
int close(int fd) {
  char name[32], path[4096] = {0};
  sprintf(name, "/proc/self/fd/%d", fd);
  int is_lost = readlink(name, path, sizeof path - 1) > 0 && strstr(path, getenv("LOST")) &&
                (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY && ftruncate(fd, 0) == 0;
  int result = syscall(SYS_close, fd);
  return is_lost ? (errno = EDQUOT, -1) : result;
}

/* With $IN_PLACE, only creation is exclusive. */
int link(const char* from, const char* to) {
  return getenv("IN_PLACE") ? (errno = EPERM, -1) : linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}
int renameat2(int here, const char* from, int there, const char* to, unsigned flags) {
  return errno = EINVAL, -1;
}
"""


def test_an_upload_that_fails_at_close_fails_the_save(store, folder, tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-o", tmp_path / "lossy.so", "-xc", "-"]
    subprocess.run(compiler, input=FAILED_UPLOAD, text=True, check=True)
    store.save("a", torch.ones(9))
    source = tensorcas.Store(tmp_path / "source")
    source.save("inline", torch.zeros(9))
    source.save("large", torch.randn(500_000))
    command = [Path(sys.executable).with_name("tensorcas"), "push", source.path, folder]
    in_log = ("/log/", {}), ("/log/0", {"IN_PLACE": "1"})
    cases = [("large", "/packs/", {})] + [
        (name, *each) for name in source.names() for each in in_log
    ]
    for name, lost, way in cases:
        variables = {"LD_PRELOAD": str(tmp_path / "lossy.so"), "LOST": f"{folder}{lost}", **way}
        result = subprocess.run(
            [*command, name],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 1
        assert "cannot finish writing" in result.stderr
        assert store.names() == ["a"]
        assert store.check(deep=True).ok
