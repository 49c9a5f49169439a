"""Checks an SSH server's key against known_hosts, before anything is sent to log in.

fsspec accepts any key and loads no known_hosts. paramiko's reader of those files knows neither
patterns nor revocations.
"""

import base64
import hashlib
import hmac
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_USERS_FILES = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
_SYSTEMS_FILES = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")


class HostKeyError(PermissionError):
    """Its message names the next step."""


class _Entry(NamedTuple):
    file: str
    is_revoked: bool
    kind: str
    key: str


def checking_host_key(options: Mapping[str, Any], host: str, port: int) -> dict[str, Any]:
    """Return the options for fsspec's SFTP file system, with the check among them."""
    import paramiko  # type: ignore[import-untyped,unused-ignore]

    options = dict(options)
    own = options.pop("known_hosts", None)
    if options.get("host_key_policy") not in (None, "reject"):  # The caller's own check.
        return options
    options.pop("host_key_policy", None)
    files = [*([os.fsdecode(own)] if own else _USERS_FILES), *_SYSTEMS_FILES]
    make_transport = options.get("transport_factory") or paramiko.Transport

    def make_checking_transport(*arguments: Any, **more: Any) -> Any:
        transport = make_transport(*arguments, **more)
        start = transport.start_client

        def start_and_check(*arguments: Any, **more: Any) -> None:
            try:
                known = _KnownKeys(files, host, port)
                offer = transport.get_security_options()
                offer.key_types = sorted(offer.key_types, key=lambda kind: not known.has(kind))
                start(*arguments, **more)
                known.check(transport.get_remote_server_key())
            except BaseException:
                transport.close()
                raise

        transport.start_client = start_and_check
        return transport

    return {**options, "transport_factory": make_checking_transport}


class _KnownKeys:
    def __init__(self, files: Sequence[str], host: str, port: int) -> None:
        host = host.lower()
        self._file = files[0]
        self._name = host if port == 22 else f"[{host}]:{port}"
        self._login = f"ssh -p {port} {host}"
        if self._file not in _USERS_FILES:
            self._login = f"ssh -o UserKnownHostsFile={self._file} -p {port} {host}"
        entries, portless = (list(_entries(files, name)) for name in (self._name, host))
        self._revoked = {each.key: each.file for each in entries + portless if each.is_revoked}
        self._own = [each for each in entries if not each.is_revoked]
        # Like ssh, this falls back on the keys that are listed without a port.
        self._trusted = self._own or [each for each in portless if not each.is_revoked]

    def has(self, algorithm: str) -> bool:
        kind = "ssh-rsa" if algorithm.startswith("rsa-sha2-") else algorithm
        return any(each.kind == kind for each in self._trusted)

    def check(self, key: Any) -> None:
        digest = base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")
        shown = f"the host key of {self._name} ({key.get_name()} SHA256:{digest})"
        if file := self._revoked.get(key.get_base64()):
            raise HostKeyError(
                f"{shown} is revoked in {file}; ask the server's owner for a new one"
            )
        if any(each.key == key.get_base64() for each in self._trusted):
            return
        if self._own:
            file = self._own[0].file
            raise HostKeyError(
                f"{shown} differs from the one in {file}, so this may be an impostor; if the "
                f"server's owner confirms the new key, run `ssh-keygen -R '{self._name}' -f "
                f"{file}` and then `{self._login}`"
            )
        raise HostKeyError(
            f"{shown} is unknown; confirm it with the server's owner, and add it to {self._file}, "
            f"as `{self._login}` offers to do"
        )


def _entries(files: Sequence[str], name: str) -> Iterator[_Entry]:
    for file in files:
        try:
            lines = Path(os.path.expanduser(file)).read_text("utf-8", "replace")  # noqa: PTH111
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        except OSError as error:
            raise HostKeyError(f"cannot read {file}: {error.strerror}; check known_hosts") from None
        for line in lines.splitlines():
            fields = line.split()
            is_revoked = fields[:1] == ["@revoked"]
            fields = fields[is_revoked:]
            # paramiko cannot verify certificates, so @cert-authority vouches for nothing.
            if len(fields) >= 3 and fields[0][0] not in "#@" and _matches(fields[0], name):
                yield _Entry(file, is_revoked, fields[1], fields[2])


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    matching = [
        each
        for each in patterns.lower().split(",")
        if re.fullmatch(
            re.escape(each.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", "."), name
        )
    ]
    return bool(matching) and not any(each.startswith("!") for each in matching)
