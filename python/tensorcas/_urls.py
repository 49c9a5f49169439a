"""Stores at URLs. This makes single requests through fsspec; the core merges and retries them."""

import asyncio
import atexit
import contextlib
import errno
import functools
import os
import re
import secrets
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from . import _core
from .errors import InvalidArgumentError, IoError, SingleWriterWarning

_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "abfs", "az", "memory"})
"""Where a write appears whole, and mode="create" is one atomic step."""

_UNFINISHED = ".tmp-"
_LASTING = frozenset({errno.EDQUOT, errno.EINVAL, errno.ENOSPC, errno.ENOSYS, errno.EROFS})


def place_of(
    location: bytes, options: Mapping[str, Any] | None = None, retry_seconds: float = 60
) -> "bytes | Storage":
    """Return a folder's path, or what reaches a URL."""
    for scheme in (b"file://", b"local://"):
        location = location.removeprefix(scheme)
    if _core.is_url(location):
        return Storage(os.fsdecode(location), options or {}, retry_seconds)
    if options:
        raise InvalidArgumentError("storage_options are for a URL, and this store is a folder")
    return location


class Storage:
    """The ObjectStorage of object_storage.h."""

    def __init__(self, url: str, options: Mapping[str, Any], retry_seconds: float) -> None:
        self._secrets = [*re.findall(r"://[^/:@]*(:.+)@", url), *re.findall(r"\?.+", url)]
        self.location = self._without_secrets(url).rstrip("/")
        self.retry_seconds = retry_seconds
        self._url, self._options = url, options
        self._clients: dict[int, _Client] = {}
        try:
            self._clients[os.getpid()] = _Client(url, options)
        except Exception as error:
            message = self._without_secrets(f"cannot open {url!r}: {error}")
            if isinstance(error, ImportError | ValueError | TypeError):
                raise InvalidArgumentError(message) from None
            raise IoError(errno.EIO, message) from None
        _finish_saves_before_exit()

    def size(self, name: str) -> int | None:
        with self._request("open", name) as client, contextlib.suppress(FileNotFoundError):
            return int(client.files.size(client.path(name)))
        return None

    def get(self, name: str) -> bytes | None:
        with self._request("read", name) as client, contextlib.suppress(FileNotFoundError):
            return client.get(name)
        return None

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._request("read", name) as client, contextlib.suppress(FileNotFoundError):
            return client.read(name, offset, size)
        return b""

    def put(self, name: str, data: bytes) -> None:
        with self._request("write", name) as client:
            client.put(name, data)

    def put_if_absent(self, name: str, data: bytes) -> bool:
        with self._request("create", name) as client:
            if client.creates_atomically:
                return client.create(name, data)
        warnings.warn(
            f"{self.location!r} cannot create a file atomically, so two processes that write at "
            "once can lose a snapshot; let one write at a time",
            SingleWriterWarning,
            stacklevel=1,
        )
        with self._request("create", name) as client, _lock_of(os.getpid()):
            if is_absent := self.get(name) is None:
                client.put(name, data)
            return is_absent

    def list(self, folder: str) -> list[str]:
        with self._request("list", folder) as client, contextlib.suppress(FileNotFoundError):
            path = client.path(folder)
            found = (entry.rstrip("/") for entry in client.files.ls(path, detail=False))
            names = (entry.rpartition("/")[2] for entry in found if entry != path)
            return [name for name in names if not name.startswith(_UNFINISHED)]
        return []

    def remove(self, name: str) -> None:
        with self._request("remove", name) as client, contextlib.suppress(FileNotFoundError):
            client.files.rm_file(client.path(name))

    @contextlib.contextmanager
    def _request(self, action: str, name: str) -> Iterator["_Client"]:
        try:
            if (pid := os.getpid()) not in self._clients:  # No connection survives a fork.
                self._clients.setdefault(pid, _Client(self._url, self._options))
            yield self._clients[pid]
        except IoError:
            raise
        except Exception as error:
            code, advice = _diagnosis(error)
            where = f"{self.location}/{name}"
            message = f"cannot {action} {where!r}: {type(error).__name__}: {error}{advice}"
            raise IoError(code, self._without_secrets(message)) from None

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            for piece in secret, secret.partition("/")[0]:  # Libraries quote a URL's first part.
                text = text.replace(piece, "") if len(piece) > 1 else text
        return text.encode(errors="replace").decode()


class _Client:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        import fsspec

        uncached = {"use_listings_cache": False, "skip_instance_cache": True}
        self.files, root = fsspec.core.url_to_fs(url, **{**options, **uncached})
        if getattr(self.files, "async_impl", False) and "loop" not in options:
            _outlast_exit(self.files.loop)
        self._root = str(root).rstrip("/")
        self._scheme = url.partition("://")[0]
        self._is_object_store = self._scheme in _OBJECT_STORES

    def path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def get(self, name: str) -> bytes:
        try:
            if self._scheme in ("s3", "s3a"):  # With a range, s3fs does not first ask for the size.
                return bytes(self.files.cat_file(self.path(name), start=0))
        except OSError as error:
            if error.errno != errno.EINVAL:  # An empty object has no range.
                raise
        return bytes(self.files.cat_file(self.path(name)))

    def read(self, name: str, offset: int, size: int) -> bytes:
        try:
            data = bytes(self.files.cat_file(self.path(name), start=offset, end=offset + size))
        except Exception as error:
            # Each library has its own error for a range past the end.
            is_odd = not isinstance(error, OSError) or error.errno == errno.EINVAL
            if not is_odd or self.files.size(self.path(name)) > offset:
                raise
            return b""
        if len(data) > size:
            raise OSError(errno.ENOSYS, "the server ignores ranges")
        return data

    def put(self, name: str, data: bytes) -> None:
        if self._is_object_store:
            self.files.pipe_file(self.path(name), data)
            return
        folder = self.path(name).rpartition("/")[0]
        draft = f"{folder}/{_UNFINISHED}{secrets.token_hex(16)}"
        self.files.makedirs(folder, exist_ok=True)
        self.files.pipe_file(draft, data)
        self.files.mv(draft, self.path(name))

    def create(self, name: str, data: bytes) -> bool:
        try:
            with _lock_of(os.getpid()) if self._scheme == "memory" else contextlib.nullcontext():
                self.files.pipe_file(self.path(name), data, mode="create")
        except FileExistsError:
            return False
        except OSError as error:
            # Servers word that refusal in many ways.
            if error.errno != errno.EINVAL or not self.files.exists(self.path(name)):
                raise
            return False
        return True

    @functools.cached_property
    def creates_atomically(self) -> bool:
        """Some servers that speak S3 ignore the condition, or reject it."""
        if not self._is_object_store:
            return False
        name = f"{_UNFINISHED}{secrets.token_hex(16)}"
        try:
            self.create(name, b"1")
            is_atomic = not self.create(name, b"2")
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            return False
        with contextlib.suppress(OSError):
            self.files.rm_file(self.path(name))
        return is_atomic


_locks: "dict[int, threading.RLock]" = {}


def _lock_of(process: int) -> "threading.RLock":
    """Makes a creation atomic among one process's threads."""
    return _locks.setdefault(process, threading.RLock())


def _diagnosis(error: Exception) -> tuple[int, str]:
    """Return an errno, which is EAGAIN if trying again may help, and advice."""
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return errno.EACCES, "; check the credentials and what they may do"
    if isinstance(error, FileNotFoundError):
        return errno.ENOENT, "; create the bucket, or check its name"
    if isinstance(error, NotImplementedError):
        return errno.EROFS, "; open this kind of URL with readonly=True"
    if isinstance(error, OSError) and error.errno in _LASTING:
        return error.errno, ""
    if isinstance(error, MemoryError):
        return errno.ENOMEM, ""
    return errno.EAGAIN, ""


class _LastingPool(ThreadPoolExecutor):
    """asyncio looks hosts up in a pool. Python stops all pools before pending saves are done."""

    def submit(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with contextlib.suppress(RuntimeError):
            return super().submit(call, *args, **kwargs)
        future: Future[Any] = Future()
        try:
            future.set_result(call(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


@functools.cache
def _outlast_exit(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_LastingPool(thread_name_prefix="asyncio"))


@functools.cache
def _finish_saves_before_exit() -> None:
    """They need Python, and the core's own exit handler runs when that has gone."""
    atexit.register(_core.finish_pending_saves)
