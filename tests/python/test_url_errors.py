"""A server's errors are denied, absent or passing, and never damage. They show no secret."""

import errno
import socket
import time

import pytest
import tensorcas
from file_servers import http_server, only_loopback  # noqa: F401
from redis_server import free_port
from test_url_kinds import azure_options
from test_urls import assert_same, weights

pytestmark = pytest.mark.usefixtures("only_loopback")


def s3_options(endpoint):
    once = {"retries": {"total_max_attempts": 1}}
    return {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy", "config_kwargs": once}


def gcs_options(endpoint):
    return {"endpoint_url": endpoint, "token": "anon", "project": "dummy"}


def files_in(folder, status_of=lambda path: None):
    def answer(method, path, headers, body):
        if status := status_of(path):
            return status, b""
        file = folder / path.lstrip("/")
        return (200, file.read_bytes()) if file.is_file() else (404, b"")

    return answer


@pytest.mark.parametrize(
    ("scheme", "options"), [("s3", s3_options), ("gs", gcs_options), ("abfss", azure_options)]
)
def test_a_403_is_denied_at_once(scheme, options):
    with http_server(lambda *request: (403, b"")) as endpoint:
        with pytest.raises(tensorcas.IoError, match="check the credentials") as denied:
            tensorcas.Store(f"{scheme}://bucket/x", storage_options=options(endpoint))
        assert denied.value.errno == errno.EACCES


def test_opening_outlasts_an_outage(store, tmp_path):
    def status_of(path):
        asked.append(time.monotonic())
        return 503 if asked[-1] < asked[0] + 2 else None

    asked = []
    store.save("a", 1)
    with http_server(files_in(tmp_path, status_of)) as endpoint:
        opened = tensorcas.Store("s3://store", storage_options=s3_options(endpoint), readonly=True)
    assert opened.path == "s3://store"


@pytest.mark.parametrize(
    ("status", "code"), [(503, errno.ETIMEDOUT), (429, errno.ETIMEDOUT), (403, errno.EACCES)]
)
def test_a_web_servers_error_is_no_damage(store, tmp_path, status, code):
    store.save("a", weights(0))
    statuses = {}
    with http_server(files_in(tmp_path, lambda path: statuses.get(path.split("/")[2]))) as endpoint:
        web = tensorcas.Store(f"{endpoint}/store", retry_seconds=0.1)
        assert_same(web.load("a"), weights(0))
        statuses["packs"] = status
        for call in lambda: web.load("a"), lambda: web.check(deep=True):
            with pytest.raises(tensorcas.IoError) as failure:
                call()
            assert failure.value.errno == code
        statuses["packs"] = 404
        with pytest.raises(tensorcas.CorruptError):
            web.load("a")
        with pytest.raises(tensorcas.IoError, match="can only be read"):
            web.save("b", 1)


def test_a_misspelt_host_is_reported_at_once(monkeypatch):
    def unknown(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(tensorcas.IoError, match="check the host's name"):
        tensorcas.Store(
            "s3://bucket", storage_options=s3_options(f"http://localhost:{free_port()}")
        )


@pytest.mark.parametrize(
    "login",
    [
        "me@example.org:HUSH",
        "me:HUSH@HUSH",
        "me:HUSH/HUSH",
        "me:HUSH?HUSH#HUSH",
        "me:HUSH%2FHUSH",
        "me:HUSH\\'\"HUSH",
        ":HUSH:HUSH",
    ],
)
def test_no_password_is_shown(login, tmp_path):
    host = f"127.0.0.1:{free_port()}"
    memory = tensorcas.Store(f"simplecache::memory://{login}@{tmp_path.name}")
    assert "HUSH" not in repr(memory)
    assert memory.path.startswith("simplecache::memory://")
    with pytest.raises(tensorcas.InvalidArgumentError) as failure:
        tensorcas.Store(f"nonesuch://{login}@{host}/x")
    assert "HUSH" not in str(failure.value)
    # Where the password ends the host early, its start is taken for a port, and nothing is tried.
    with pytest.raises(tensorcas.Error) as failure:
        tensorcas.Store(f"ftp://{login}@{host}/x", retry_seconds=0)
    assert "HUSH" not in str(failure.value).upper()


def test_no_token_or_signature_is_shown():
    with http_server(lambda *request: (403, b"")) as endpoint:
        url = endpoint.replace("://", "://HUSH@") + "/store?signature=HUSH"
        with pytest.raises(tensorcas.IoError, match="check the credentials") as denied:
            tensorcas.Store(url)
    assert "HUSH" not in str(denied.value)


def test_a_mistyped_option_is_no_outage():
    options = s3_options(f"http://127.0.0.1:{free_port()}") | {"region": "dummy"}
    with pytest.raises(tensorcas.IoError, match=r"'region'; check the URL and storage_options"):
        tensorcas.Store("s3://bucket/store", storage_options=options, retry_seconds=1)
