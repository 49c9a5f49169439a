"""Opens the right kind of client for a URL, and lends clients to one process's threads."""

import contextlib
import copy
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from ._address import links_of, scheme_of
from ._client import (
    BucketClient,
    Client,
    MemoryClient,
    ReadingClient,
    S3Client,
    WebClient,
    WholeFileClient,
)
from ._exit import finish_saves_before_exit, outlast_exit
from ._ftp import FtpClient
from ._host_keys import checking_host_key
from ._sftp import SftpClient

_CLIENTS: dict[str, type[Client]] = {
    "abfs": BucketClient,
    "ftp": FtpClient,
    "gs": BucketClient,
    "hf": WholeFileClient,
    "http": WebClient,
    "memory": MemoryClient,
    "s3": S3Client,
    "sftp": SftpClient,
    **dict.fromkeys(("git", "github", "libarchive", "reference", "tar", "zip"), ReadingClient),
}
"""By one of the protocols that a file system's class names. That covers its other spellings."""

_SSH = ("sftp", "ssh")

_MOST_CONNECTIONS = 6
"""FTP and SSH servers turn a host away that opens many more."""


class Connections:
    """The libraries for buckets serve many threads at once. Others get a client for each thread."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, options
        self._shared: Client | None = None
        self._idle: list[Client] = []
        self._turns = threading.Semaphore(_MOST_CONNECTIONS)

    @contextlib.contextmanager
    def client(self) -> Iterator[Client]:
        if self._shared is None:
            with self._turns:
                try:
                    client = self._idle.pop()
                except IndexError:
                    client = _connect(self._url, self._options)
                if not client.is_thread_safe:
                    try:
                        yield client
                    except BaseException:
                        client.close()  # It may be in the middle of a reply.
                        raise
                    self._idle.append(client)
                    return
                self._shared = client
        yield self._shared

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class UnusableUrlError(Exception):
    """The library is not installed, or does not take the URL or the options."""


def _with_ssh_options(links: list[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Reach each SSH connection that fsspec would open, also one behind an archive."""
    from fsspec.utils import infer_storage_options

    def checking(link: str, own: Mapping[str, Any]) -> dict[str, Any]:
        address = {**infer_storage_options(link), **own}
        host, port = str(address.get("host", "")), int(address.get("port", 22))
        return checking_host_key({"timeout": 30, **own}, host, port)

    options = dict(options)
    for position, link in enumerate(links):
        if (scheme := scheme_of(link)) in _SSH:
            own = options.pop(scheme, {})
            options = (
                {**options, scheme: checking(link, own)}
                if position
                else checking(link, {**own, **options})
            )
    for role in ("target", "remote"):
        if options.get(f"{role}_protocol") in _SSH:
            options[f"{role}_options"] = checking("", options.get(f"{role}_options") or {})
    return options


def _connect(url: str, options: Mapping[str, Any]) -> Client:
    import fsspec

    first, *others = links_of(url)
    # fsspec changes the options of a chain's links in place.
    options = {
        name: copy.copy(each) if type(each) is dict else each for name, each in options.items()
    }
    try:
        library = fsspec.get_filesystem_class(scheme_of(first))
        protocols = [library.protocol] if isinstance(library.protocol, str) else library.protocol
        kind = next((_CLIENTS[each] for each in protocols if each in _CLIENTS), Client)
        options = _with_ssh_options([first, *others], options)
        if library.async_impl:  # Some of the others hand on what they do not know, and then fail.
            options["use_listings_cache"] = False
        files, root = fsspec.core.url_to_fs(url, **{**options, "skip_instance_cache": True})
    except (ImportError, TypeError, ValueError) as error:
        raise UnusableUrlError(str(error)) from error
    if library.async_impl and "loop" not in options:
        outlast_exit(files.loop)
    finish_saves_before_exit()  # After the library's own exit handlers, so that it runs first.
    return (ReadingClient if others else kind)(files, str(root))
