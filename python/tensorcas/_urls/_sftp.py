"""SFTP, through the paramiko connection that fsspec opens."""

import io
import sys
from typing import Any

from ._client import Client
from ._failures import unless_absent

_SECONDS_OF_SILENCE = 60


class SftpClient(Client):
    has_condition = True

    def __init__(self, files: Any, root: str) -> None:
        super().__init__(files, root)
        self._sftp = files.ftp
        self._sftp.get_channel().settimeout(_SECONDS_OF_SILENCE)

    def get(self, name: str) -> bytes | None:
        with unless_absent():
            return self._range(name, 0, sys.maxsize)
        return None

    def read(self, name: str, offset: int, size: int) -> bytes:
        with unless_absent():
            return self._range(name, offset, size)
        return b""

    def list(self, folder: str) -> list[str]:
        with unless_absent():
            return list(self._sftp.listdir(self.path(folder)))
        return []

    def create(self, name: str, data: bytes) -> bool:
        try:  # The protocol's own rename replaces nothing, unlike the one that fsspec uses.
            self._publish(name, data, self._sftp.rename)
        except OSError:
            if self.size(name) is None:
                raise
            return False
        return True

    def remove(self, name: str) -> None:
        with unless_absent():
            self._sftp.remove(self.path(name))

    def close(self) -> None:
        self.files.client.close()

    def _range(self, name: str, offset: int, size: int) -> bytes:
        with self._sftp.open(self.path(name), "rb") as file:
            size = min(size, file.stat().st_size - offset)
            # Unlike read(), this does not wait for each 32 KiB before it asks for the next.
            data = b"".join(file.readv([(offset, size)])) if size > 0 else b""
        if len(data) < size:  # paramiko takes some broken connections for the file's end.
            raise ConnectionError("the download was cut off")
        return data

    def _write(self, path: str, data: bytes) -> None:
        # paramiko hides errors from closing a file, so this checks the size afterwards.
        with unless_absent():
            self._sftp.putfo(io.BytesIO(data), path)
            return
        self.files.makedirs(path.rpartition("/")[0], exist_ok=True)
        self._sftp.putfo(io.BytesIO(data), path)
