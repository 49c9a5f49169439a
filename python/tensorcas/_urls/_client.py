"""A store's files through any fsspec file system. The library's own errors pass through."""

import contextlib
import errno
import os
import secrets
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from ._failures import ABSENT, DENIED, code_of, unless_absent

UNFINISHED = ".tmp-"
"""Starts the names that are no part of the store."""


def unfinished_name(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return f"{folder}{slash}{UNFINISHED}{secrets.token_hex(16)}-{file}"


class Client:
    """For a file system that has real folders, and no conditional write."""

    has_condition: ClassVar[bool] = False
    """Whether `create` asks the server to refuse a file that exists. Some do not listen."""
    is_thread_safe: ClassVar[bool] = False

    def __init__(self, files: Any, root: str) -> None:
        self.files = files
        self._root = root.rstrip("/")

    def path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/") or "/"

    def size(self, name: str) -> int | None:
        self.files.invalidate_cache()  # Some, such as the hub's, ignore use_listings_cache.
        with unless_absent():
            return int(self.files.size(self.path(name)))
        return None

    def get(self, name: str) -> bytes | None:
        return self._download(lambda: self.files.cat_file(self.path(name)))

    def read(self, name: str, offset: int, size: int) -> bytes:
        try:
            data = self._download(
                lambda: self.files.cat_file(self.path(name), start=offset, end=offset + size)
            )
        except Exception as error:
            # Each library has its own error for a range past the end.
            is_odd = code_of(error) == errno.EINVAL or type(error) in (RuntimeError, ValueError)
            if not is_odd or (self.size(name) or 0) > offset:
                raise
            return b""
        if data and len(data) > size:
            raise OSError(errno.ENOSYS, "the server ignores ranges; use one that serves them")
        return data or b""

    def list(self, folder: str) -> list[str]:
        """Return all that is there now, the unfinished files too."""
        self.files.invalidate_cache()
        path = self.path(folder)
        with unless_absent():
            found = (entry.rstrip("/") for entry in self.files.ls(path, detail=False))
            return [entry.rpartition("/")[2] for entry in found if entry != path]
        return []

    def put(self, name: str, data: bytes) -> None:
        self._publish(name, data, self.files.mv)

    def create(self, name: str, data: bytes) -> bool:
        """Return False if the server says that the file exists."""
        raise OSError(errno.ENOSYS, "it has no conditional write")

    def remove(self, name: str) -> None:
        with unless_absent():
            self.files.rm_file(self.path(name))

    def close(self) -> None:
        """Most libraries need no such call."""

    def _download(self, fetch: Callable[[], bytes]) -> bytes | None:
        """A cached listing can be trusted that a file exists, but not that it does not."""
        if getattr(self.files, "dircache", None):
            with unless_absent():
                return bytes(fetch())
            self.files.invalidate_cache()
        with unless_absent():
            return bytes(fetch())
        return None

    def _publish(self, name: str, data: bytes, rename: Callable[[str, str], object]) -> None:
        draft = unfinished_name(name)
        try:
            self._write(self.path(draft), data)
            rename(self.path(draft), self.path(name))
        except Exception as error:
            if code_of(error) not in (ABSENT, DENIED) and not isinstance(error, TimeoutError):
                with contextlib.suppress(Exception):
                    self.remove(draft)
            raise

    def _write(self, path: str, data: bytes) -> None:
        self.files.makedirs(path.rpartition("/")[0], exist_ok=True)
        self.files.pipe_file(path, data)


class WholeFileClient(Client):
    """Where a write appears whole, as on the Hugging Face Hub."""

    def put(self, name: str, data: bytes) -> None:
        self.files.pipe_file(self.path(name), data)


class ReadingClient(Client):
    """For web servers, archives and chains, where nothing keeps two writers apart."""

    def put(self, name: str, data: bytes) -> None:
        raise OSError(errno.EROFS, "this kind of URL can only be read")

    def remove(self, name: str) -> None:
        self.put(name, b"")


class WebClient(ReadingClient):
    is_thread_safe = True


class BucketClient(WholeFileClient):
    """For S3, GCS and Azure."""

    has_condition = True
    is_thread_safe = True

    def create(self, name: str, data: bytes) -> bool:
        try:
            self.files.pipe_file(self.path(name), data, mode="create")
        except FileExistsError:
            return False
        except Exception as error:
            # Servers word that refusal in many ways.
            if code_of(error) != errno.EINVAL or self.size(name) is None:
                raise
            return False
        return True


class S3Client(BucketClient):
    def get(self, name: str) -> bytes | None:
        try:  # With a range, s3fs does not first ask for the size.
            return self._download(lambda: self.files.cat_file(self.path(name), start=0))
        except OSError as error:
            if error.errno != errno.EINVAL:  # An empty object has no range.
                raise
        return super().get(name)


class MemoryClient(BucketClient):
    _locks: ClassVar[dict[int, threading.Lock]] = {}

    def create(self, name: str, data: bytes) -> bool:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            return super().create(name, data)
