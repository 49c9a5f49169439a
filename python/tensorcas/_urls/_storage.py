"""What the core calls for a store at a URL."""

import contextlib
import errno
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from ..errors import InvalidArgumentError, IoError
from ._address import Secrets, without_caches
from ._claims import create_by_agreement
from ._client import UNFINISHED, Client, unfinished_name
from ._connections import Connections, UnusableUrlError
from ._failures import ADVICE, NO_SUCH_HOST, PASSING, code_of
from ._host_keys import HostKeyError


def place_of(
    location: bytes, options: Mapping[str, Any] | None = None, retry_seconds: float = 60
) -> "bytes | Storage":
    """Return a folder's path, or what reaches a URL."""
    if _core.is_url(location):
        url, own_options = without_caches(os.fsdecode(location), options or {})
        scheme, _, path = url.partition("://")
        if scheme not in ("file", "local"):
            return Storage(os.fsdecode(location), options or {}, retry_seconds)
        location, options = os.fsencode(path), own_options
    if options:
        raise InvalidArgumentError("storage_options are for a URL, and this store is a folder")
    return location


class Storage:
    """The ObjectStorage of object_storage.h. It connects at the first request."""

    def __init__(self, url: str, options: Mapping[str, Any], retry_seconds: float) -> None:
        self._secrets = Secrets(url, options)
        self.location = self._secrets.shown_url
        self.retry_seconds = retry_seconds
        self._target = without_caches(url, options)
        self._connections: dict[int, Connections] = {}
        self._has_answered = False
        self._obeys_condition: bool | None = None
        weakref.finalize(self, _disconnect, self._connections).atexit = False

    def size(self, name: str) -> int | None:
        with self._request("open", name) as client:
            return client.size(name)

    def get(self, name: str) -> bytes | None:
        with self._request("read", name) as client:
            return client.get(name)

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._request("read", name) as client:
            return client.read(name, offset, size)

    def put(self, name: str, data: bytes) -> None:
        with self._request("write", name) as client:
            client.put(name, data)

    def put_if_absent(self, name: str, data: bytes) -> bool:
        with self._request("create", name) as client:
            if self._obeys_condition is None:
                self._obeys_condition = client.has_condition and _refuses_second_creation(client)
            if self._obeys_condition:
                return client.create(name, data)
            return create_by_agreement(client, name, data)

    def list(self, folder: str) -> list[str]:
        with self._request("list", folder) as client:
            return [name for name in client.list(folder) if not name.startswith(UNFINISHED)]

    def remove(self, name: str) -> None:
        with self._request("remove", name) as client:
            client.remove(name)

    @contextlib.contextmanager
    def _request(self, action: str, name: str) -> Iterator[Client]:
        if (pid := os.getpid()) not in self._connections:  # No connection survives a fork.
            self._connections.setdefault(pid, Connections(*self._target))
        try:
            with self._connections[pid].client() as client:
                yield client
        except UnusableUrlError as error:
            problem = self._secrets.hidden_in(str(error))
            raise InvalidArgumentError(f"cannot open {self.location!r}: {problem}") from None
        except HostKeyError as error:
            problem = self._secrets.hidden_in(str(error))
            raise IoError(errno.EACCES, f"cannot open {self.location!r}: {problem}") from None
        except Exception as error:
            code = code_of(error)
            if code == NO_SUCH_HOST and self._has_answered:  # Then the name is not misspelt.
                code = PASSING
            where = f"{self.location}/{name}"
            problem = self._secrets.hidden_in(f"{type(error).__name__}: {error}").rstrip(".")
            message = f"cannot {action} {where!r}: {problem}{ADVICE.get(code, '')}"
            raise IoError(code, message) from None
        self._has_answered = True


def _refuses_second_creation(client: Client) -> bool:
    """Some servers ignore the condition, or reject it."""
    name = unfinished_name("probe")
    try:
        client.create(name, b"1")
        is_refused = not client.create(name, b"2")
    except Exception as error:
        if code_of(error) != errno.ENOSYS:
            raise
        return False
    with contextlib.suppress(Exception):  # Saving needs no right to delete.
        client.remove(name)
    return is_refused


def _disconnect(connections: Mapping[int, Connections]) -> None:
    if own := connections.get(os.getpid()):
        own.close()
