"""FTP, through the ftplib connection that fsspec opens.

fsspec's own calls take any refusal for a missing file, and can wait for a reply that never comes
when they end a download early.
"""

import contextlib
import ftplib
import io
from collections.abc import Callable
from typing import Any, TypeVar

from ._client import Client

T = TypeVar("T")


class FtpClient(Client):
    def __init__(self, files: Any, root: str) -> None:
        super().__init__(files, root)
        self._ftp: ftplib.FTP = files.ftp

    def size(self, name: str) -> int | None:
        def ask(path: str) -> int | None:
            self._ftp.voidcmd("TYPE I")  # Each listing goes back to text.
            return self._ftp.size(path)

        return self._if_present(self.path(name), ask)

    def get(self, name: str) -> bytes | None:
        def download(path: str) -> bytes:
            pieces: list[bytes] = []
            self._ftp.retrbinary(f"RETR {path}", pieces.append)
            return b"".join(pieces)

        return self._if_present(self.path(name), download)

    def read(self, name: str, offset: int, size: int) -> bytes:
        size = min(size, (self.size(name) or 0) - offset)

        def download(path: str) -> bytes:
            self._ftp.voidcmd("TYPE I")
            with self._ftp.transfercmd(f"RETR {path}", offset) as link, link.makefile("rb") as file:
                data = file.read(size)
            with contextlib.suppress(ftplib.error_temp, ftplib.error_perm):
                self._ftp.voidresp()  # It complains if there was more to send.
            if len(data) < size:
                raise ConnectionError("the download was cut off")
            return data

        return (size > 0 and self._if_present(self.path(name), download)) or b""

    def list(self, folder: str) -> list[str]:
        return [*self._names_in(self.path(folder))]

    def remove(self, name: str) -> None:
        self._if_present(self.path(name), self._ftp.delete)

    def close(self) -> None:
        self._ftp.close()

    def _write(self, path: str, data: bytes) -> None:
        with contextlib.suppress(ftplib.error_perm):
            self._ftp.storbinary(f"STOR {path}", io.BytesIO(data), 1 << 20)
            return
        steps = path.split("/")
        for depth in range(2, len(steps)):
            with contextlib.suppress(ftplib.error_perm):  # It exists, or storing will say why not.
                self._ftp.mkd("/".join(steps[:depth]))
        self._ftp.storbinary(f"STOR {path}", io.BytesIO(data), 1 << 20)

    def _names_in(self, folder: str) -> set[str]:
        def listing(path: str) -> set[str]:
            try:
                found = self._ftp.mlsd(path)
                return {name for name, facts in found if facts.get("type") not in ("cdir", "pdir")}
            except ftplib.error_perm as error:
                if not str(error).startswith(("500", "502")):
                    raise
            # The server has no MLSD, and hides names with a leading dot unless it is asked.
            return {name.rpartition("/")[2] for name in self._ftp.nlst("-a", path)} - {".", ".."}

        return self._if_present(folder, listing) or set()

    def _if_present(self, path: str, request: Callable[[str], T]) -> T | None:
        """FTP has one reply for a file that is missing and one that is forbidden."""
        folder, _, name = path.rpartition("/")
        try:
            return request(path)
        except ftplib.error_perm as error:
            if not name or not str(error).startswith(("501", "550")):
                raise
        # If it is listed, then it is forbidden or has only just come.
        return request(path) if name in self._names_in(folder or "/") else None
