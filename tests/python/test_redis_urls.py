"""Redis URLs mean what they mean to redis-py, and TLS checks the server."""

import os
import subprocess
from urllib.parse import quote

import pytest
import redis
import tensorcas
from redis_server import RedisServer, free_port
from tensorcas.cache import Cache


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    for name in ("server", "other"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
            f" -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    tls_port = free_port()
    with RedisServer(
        folder,
        unixsocket=folder / "socket",
        tls_port=tls_port,
        tls_cert_file="server.pem",
        tls_key_file="server.key",
        tls_ca_cert_file="other.pem",
        tls_auth_clients="optional",
    ) as running:
        running.client.execute_command("ACL", "SETUSER", "me@x", "on", ">a b/c", "~*", "+@all")
        running.client.execute_command("ACL", "SETUSER", "open", "on", "nopass", "~*", "+@all")
        running.fields = {
            "port": running.port,
            "tls": tls_port,
            "folder": folder,
            "pem": quote((folder / "server.pem").read_text()),
        }
        yield running


@pytest.mark.parametrize(
    "form",
    [
        "redis://me%40x:a%20b%2Fc@127.0.0.1:{port}/2/",
        "redis://me@x:a%20b%2Fc@127.0.0.1:{port}/%33#note",
        "redis://open@127.0.0.1:{port}/name",
        "REDIS://:dummy@127.0.0.1:{port}/2?db=4&db=5&password=other",
        "redis://127.0.0.1:{port}/2?db=&username=me%40x&password=a+b/c&socket_timeout=7.5",
        "redis://:dummy@?host=127.0.0.1&port={port}&socket_connect_timeout=3&protocol=2",
        "redis://:dummy@:{port}",
        "unix://:dummy@{folder}/socket?db=6",
        "rediss://:dummy@127.0.0.1:{tls}/7?ssl_ca_certs={folder}/server.pem",
        "rediss://:dummy@127.0.0.1:{tls}?ssl_ca_data={pem}&ssl_min_version=772",
        "rediss://:dummy@127.0.0.1:{tls}?ssl_cert_reqs=none",
        "rediss://:dummy@localhost:{tls}?ssl_ca_data={pem}&ssl_check_hostname=false",
    ],
)
def test_a_url_reaches_the_database_that_redis_py_reaches(server, form, tmp_path):
    url, value = form.format(**server.fields), os.urandom(300_000)
    server.client.flushall()
    Cache(tmp_path / "a", remote=url).put("a", "key", value)
    assert Cache(tmp_path / "b", remote=url).get("a", "key") == value
    with redis.Redis.from_url(url) as client:
        assert client.dbsize() == 1


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("127.0.0.1:{tls}", "not trusted"),
        ("127.0.0.1:{tls}?ssl_ca_certs={folder}/other.pem", "not trusted"),
        ("localhost:{tls}?ssl_ca_certs={folder}/server.pem", "hostname mismatch"),
        ("127.0.0.1:{tls}?ssl_ca_data={pem}&ssl_include_verify_flags=VERIFY_CRL_CHECK_LEAF", "CRL"),
        ("127.0.0.1:{tls}?ssl_ca_certs={folder}/none.pem", "cannot use ssl_ca_certs"),
    ],
)
def test_a_server_that_fails_a_check_gets_nothing(server, store, form, cause):
    server.client.flushall()
    cache = Cache(store, remote="rediss://:dummy@" + form.format(**server.fields))
    with pytest.warns(tensorcas.CacheWarning, match=cause):
        cache.put("a", "key", b"value")
    assert server.client.info("keyspace") == {}


def test_a_client_certificate_and_the_systems_authorities(server, tmp_path, monkeypatch):
    folder = server.fields["folder"]
    monkeypatch.setenv("SSL_CERT_FILE", f"{folder}/server.pem")
    url = f"rediss://:dummy@127.0.0.1:{server.fields['tls']}/1"
    own = f"?ssl_certfile={folder}/other.pem&ssl_keyfile={folder}/other.key"
    server.client.flushall()
    server.client.config_set("tls-auth-clients", "yes")
    try:
        with pytest.warns(tensorcas.CacheWarning):
            Cache(tmp_path / "a", remote=url).put("a", "without", b"value")
        Cache(tmp_path / "b", remote=url + own).put("a", "with", b"value")
    finally:
        server.client.config_set("tls-auth-clients", "optional")
    assert server.client.dbsize() == 1


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:HUSH@127.0.0.1?ssl_ca_certs=a", "not rediss"),
        ("rediss://:HUSH@127.0.0.1?ssl_validate_ocsp=1", "OCSP"),
        ("rediss://:HUSH@127.0.0.1?ssl_cert_reqs=no", "ssl_cert_reqs"),
        ("redis://:1/HUSH@127.0.0.1", "%2F"),
        ("redis://:HUSH@127.0.0.1?socket_timeout=soon", "socket_timeout"),
    ],
)
def test_a_url_that_would_do_less_than_it_says_is_refused(store, url, cause):
    with pytest.raises(tensorcas.InvalidArgumentError, match=cause) as refusal:
        Cache(store, remote=url)
    assert "HUSH" not in str(refusal.value)
