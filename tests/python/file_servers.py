"""Servers for one folder on the loopback interface: SFTP, FTP, and HTTP in any dialect."""

import base64
import contextlib
import functools
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

PASSWORD = "dummy-password"


@pytest.fixture
def only_loopback(monkeypatch):
    """Keeps a library that has ignored its endpoint from reaching the real service."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise PermissionError(f"a test tried to reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv(
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false"
    )  # That does not use the endpoint.


@contextlib.contextmanager
def http_server(answer):
    """`answer(method, path, headers, body)` returns a status and a body. Yields the endpoint."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = answer(self.command, self.path, self.headers, body)
            if not isinstance(content, bytes):
                content = json.dumps(content).encode()
            if status == 200 and (wanted := self.headers.get("Range")):
                first, last = wanted.removeprefix("bytes=").split("-")
                status, content = 206, content[int(first) : int(last or len(content)) + 1]
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            if content.startswith(b"<"):
                self.send_header("Content-Type", "application/xml")
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")  # For the hub.
            self.end_headers()
            self.wfile.write(content if self.command != "HEAD" else b"")

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def hub(files):
    """Answers for the Hugging Face repository me/repo, whose files are in the dict."""

    def entry(path):
        if path not in files:
            return {"type": "directory", "path": path, "oid": "0"}
        return {"type": "file", "path": path, "oid": "0", "size": len(files[path])}

    def answer(method, url, headers, body):
        route, _, path = unquote(urlsplit(url).path).partition("/main")
        verb, path = route.rpartition("/")[2], path.strip("/")
        if verb == "resolve":
            return (200, files[path]) if path in files else (404, b"")
        if verb == "tree":
            start = f"{path}/" if path else ""
            within = (name.removeprefix(start) for name in files if name.startswith(start))
            found = [entry(start + each) for each in {name.partition("/")[0] for name in within}]
            return (200, found) if found else (404, b"")
        if verb == "paths-info":
            return 200, [entry(each) for each in parse_qs(body.decode())["paths"] if each in files]
        if verb == "preupload":
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [{**each, **plain} for each in json.loads(body)["files"]]}
        if verb == "commit":
            for change in map(json.loads, body.splitlines()):
                if change["key"] == "file":
                    files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
                elif change["key"] == "deletedFile":
                    files.pop(change["value"]["path"], None)
            return 200, {
                "commitUrl": f"http://{headers['Host']}/me/repo/commit/0",
                "commitOid": "0",
            }
        return 200, {"id": "me/repo", "sha": "0"}

    return answer


@contextlib.contextmanager
def ftp_server(folder, permissions="elradfmw"):
    """Yields the URL of the folder."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    Handler.authorizer.add_user("me", PASSWORD, str(folder), perm=permissions)
    server, stop = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()
    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield f"ftp://me:{PASSWORD}@127.0.0.1:{server.address[1]}"
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def sftp_server(folder, passwords=None):
    """Yields the URL of the folder, which is also the home whose known_hosts has the server's key.

    Each password that arrives is added to `passwords`.
    """
    import paramiko
    from paramiko import SFTPAttributes, SFTPServer

    def on_disk(call):
        @functools.wraps(call)
        def method(self, *arguments):
            paths = (f"{folder}{each}" if isinstance(each, str) else each for each in arguments)
            try:
                result = call(*paths)
            except OSError as error:
                return SFTPServer.convert_errno(error.errno)
            return paramiko.SFTP_OK if result is None else result

        return method

    def open_file(path, flags, attributes):
        handle = paramiko.SFTPHandle(flags)
        file = os.fdopen(os.open(path, flags), "wb" if flags & os.O_WRONLY else "rb", 0)
        handle.readfile = handle.writefile = file
        handle.stat = lambda: SFTPAttributes.from_stat(os.fstat(file.fileno()))
        return handle

    def list_names(path):
        return [SFTPAttributes.from_stat(os.stat(path), name) for name in os.listdir(path)]  # noqa: PTH116, PTH208

    class Files(paramiko.SFTPServerInterface):
        open = on_disk(open_file)
        list_folder = on_disk(list_names)
        stat = lstat = on_disk(lambda path: SFTPAttributes.from_stat(os.lstat(path)))
        mkdir = on_disk(lambda path, attributes: os.mkdir(path))  # noqa: PTH102
        remove = on_disk(os.remove)
        posix_rename = on_disk(os.rename)
        rename = on_disk(lambda old, new: os.link(old, new) or os.remove(old))  # noqa: PTH107

    class Logins(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            if passwords is not None:
                passwords.append(password)
            return paramiko.AUTH_SUCCESSFUL if password == PASSWORD else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, chanid):
            return paramiko.OPEN_SUCCEEDED

    def serve():
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(key)
                transport.add_server_key(unlisted)
                transport.set_subsystem_handler("sftp", SFTPServer, Files)
                transport.start_server(threading.Event(), Logins())

    # A client prefers the shorter key, unless it asks for the kind that it knows.
    key, unlisted = (paramiko.ECDSAKey.generate(bits=bits) for bits in (384, 256))
    transports = []
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        (folder / ".ssh").mkdir(exist_ok=True)
        (folder / ".ssh/known_hosts").write_text(
            f"[127.0.0.1]:{listener.getsockname()[1]} {key.get_name()} {key.get_base64()}\n"
        )
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"sftp://me:{PASSWORD}@127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for transport in transports:
                transport.close()
