"""Stores on SFTP, FTP and the hub, through the real libraries, and servers with no condition."""

import errno
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import tensorcas
import torch
from file_servers import PASSWORD, ftp_server, http_server, hub, only_loopback, sftp_server  # noqa: F401
from fsspec.implementations.local import LocalFileSystem
from tensorcas._urls._claims import create_by_agreement
from test_urls import assert_racing_hosts_lose_nothing, assert_same, weights

pytestmark = pytest.mark.usefixtures("only_loopback")
NO_KEYS = {"allow_agent": False, "look_for_keys": False}
SERVERS = pytest.mark.parametrize(("serve", "options"), [(sftp_server, NO_KEYS), (ftp_server, {})])


@SERVERS
def test_a_store_on_a_file_server_does_what_a_folder_does(serve, options, tmp_path):
    with serve(tmp_path) as server:
        url = f"{server}/deep/store"
        assert_racing_hosts_lose_nothing(url, tmp_path, storage_options=options)
        store = tensorcas.Store(url, storage_options=options, retry_seconds=0)
        store.save("large", weights(0))
        assert_same(store.load("large"), weights(0))
        assert store.check(deep=True).ok
        store.remove("large")
        assert store.gc().freed_bytes > 1_000_000
        assert PASSWORD not in repr(store)
    assert not list((tmp_path / "deep").rglob(".tmp-*"))
    assert tensorcas.Store(tmp_path / "deep/store").check(deep=True).ok


@SERVERS
def test_a_wrong_password_is_denied_and_not_tried_again(serve, options, tmp_path):
    with serve(tmp_path) as server, pytest.raises(tensorcas.IoError, match="credentials") as denied:
        tensorcas.Store(f"{server.replace(PASSWORD, 'dummy')}/store", storage_options=options)
    assert denied.value.errno == errno.EACCES


@pytest.mark.parametrize("chain", ["", "simplecache::", "zip://store::"])
@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("", "is unknown.*ssh -p"),
        ("[127.0.0.1]:1 {key}\n#{host} {key}\n@cert-authority * {key}", "is unknown"),
        ("*,!{host},!127.0.0.1 {key}", "is unknown"),
        ("{host} ecdsa-sha2-nistp384 AAAA\n127.0.0.1 {key}", "impostor.*ssh-keygen -R"),
        ("{host} {key}\n@revoked * {key}", "is revoked"),
    ],
)
def test_a_server_with_an_untrusted_key_gets_no_password(tmp_path, chain, lines, problem):
    with sftp_server(tmp_path, passwords := []) as server:
        known = tmp_path / ".ssh/known_hosts"
        host, key = known.read_text().strip().split(" ", 1)
        known.write_text(lines.format(host=host, key=key))
        with pytest.raises(tensorcas.IoError, match=problem) as denied:
            tensorcas.Store(f"{chain}{server}/store", storage_options={"sftp": NO_KEYS})
    assert (denied.value.errno, passwords) == (errno.EACCES, [])


@pytest.mark.parametrize("names", ["{hashed}", "other,[127.0.?.1]:*", "127.0.0.1"])
def test_known_hosts_is_read_as_ssh_reads_it(tmp_path, names):
    from paramiko import HostKeys

    with sftp_server(tmp_path) as server:
        known = (tmp_path / ".ssh/known_hosts").rename(tmp_path / "hosts")
        host, key = known.read_text().split(" ", 1)
        known.write_text(f"|1|bad a b\n\n{names.format(hashed=HostKeys.hash_host(host))}\t{key}")
        options = {**NO_KEYS, "known_hosts": known}
        assert tensorcas.Store(f"{server}/store", storage_options=options).names() == []


def test_a_file_that_ftp_forbids_is_not_taken_for_absent(store, tmp_path):
    store.save("a", 1)
    with ftp_server(tmp_path, "el") as server, pytest.raises(tensorcas.IoError) as denied:
        tensorcas.Store(f"{server}/store")
    assert denied.value.errno == errno.EACCES


def test_the_hubs_cached_listings_hide_no_other_writer(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with http_server(hub(files := {"README.md": b""})) as endpoint:
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        downloads = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        options = {"storage_options": {"endpoint": endpoint, "token": "dummy"}, "retry_seconds": 0}
        one, two = (
            tensorcas.Store("hf://me/repo/store", index_dir=tmp_path / host, **options)
            for host in "ab"
        )
        for step, store in enumerate([one, two, one]):
            store.save(str(step), torch.tensor(step))
        assert two.names() == ["0", "1", "2"]
        assert two.load("2") == 2
    assert not [name for name in files if ".tmp-" in name]


def test_abfss_writes_with_azures_condition():
    conditions = []

    def answer(method, path, headers, body):
        if method == "PUT":
            conditions.append(headers["If-None-Match"])
            return 403, b""
        return (
            (200, b"<EnumerationResults><Blobs/></EnumerationResults>")
            if "comp=list" in path
            else (404, b"")
        )

    with (
        http_server(answer) as endpoint,
        pytest.raises(tensorcas.IoError, match="credentials") as denied,
    ):
        tensorcas.Store(
            "abfss://container/store", storage_options=azure_options(endpoint), retry_seconds=0
        )
    assert (conditions, denied.value.errno) == (["*"], errno.EACCES)


def azure_options(endpoint):
    return {"connection_string": f"AccountName=dummy;AccountKey=ZHVtbXk=;BlobEndpoint={endpoint}/x"}


def test_a_server_whose_listings_lag_is_read_and_never_written(store, folder):
    class Lagging(LocalFileSystem):
        protocol = "lagging"

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).removeprefix("lagging://")

        def ls(self, path, detail=False):
            return [each for each in before if each.rpartition("/")[0] == path]

    store.save("a", 1)
    before = [str(path) for path in folder.rglob("*")]
    fsspec.register_implementation("lagging", Lagging, clobber=True)
    lagging = tensorcas.Store(f"lagging://{folder}")
    with pytest.raises(tensorcas.IoError, match="listings are out of date"):
        lagging.save("b", 2)
    assert (lagging.load("a"), store.names()) == (1, ["a"])


def test_an_archive_is_read_and_never_written(store, folder, tmp_path):
    store.save("a", weights(0))
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path, folder.name)
    packed = tensorcas.Store(f"zip://store::file://{archive}")
    assert_same(packed.load("a"), weights(0))
    with pytest.raises(tensorcas.IoError, match="can only be read"):
        packed.save("b", 2)


class Schedule:
    """A server in memory that lets one writer at a time make a request, and kills some writers."""

    def __init__(self, seed, writers):
        self.files, self.written = {}, set()
        self.random, self.changed = random.Random(seed), threading.Condition()
        self.running, self.turn = list(range(writers)), 0
        self.own = threading.local()

    def run(self, writer):
        self.own.number = writer
        with self.changed:
            self.changed.wait_for(lambda: self.turn == writer)
            try:
                return create_by_agreement(self, "log/1", bytes([writer]))
            except InterruptedError:
                return None
            finally:
                self.running.remove(writer)
                self.pass_on()

    def pass_on(self):
        self.turn = self.running and self.random.choice(self.running)
        self.changed.notify_all()

    def step(self):
        if self.random.random() < 0.02:
            raise InterruptedError
        if self.random.random() < 0.4:
            self.pass_on()
            self.changed.wait_for(lambda: self.turn == self.own.number)

    def get(self, name):
        self.step()
        return self.files.get(name)

    def size(self, name):
        return None if (data := self.get(name)) is None else len(data)

    def put(self, name, data):
        self.step()
        self.files[name] = data
        if name == "log/1":
            self.written.add(data)

    def list(self, folder):
        self.step()
        names = list(self.files)
        self.step()
        return [name for name in names if name in self.files]

    def remove(self, name):
        self.step()
        self.files.pop(name, None)


def test_writers_agree_on_one_record_however_they_interleave_or_die(monkeypatch):
    monkeypatch.setattr(random.SystemRandom, "uniform", lambda *limits: 0)
    with ThreadPoolExecutor(3) as pool:
        for seed in range(500):
            server = Schedule(seed, 3)
            results = list(pool.map(server.run, range(3)))
            assert len(server.written) <= 1, seed
            assert server.written or results == [None] * 3, seed
            assert all({bytes([i])} == server.written for i in range(3) if results[i]), seed
