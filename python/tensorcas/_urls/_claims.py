"""Put-if-absent for a server that has no conditional write. docs/protocol.md has the argument.

The writers agree on the file's content before any of them writes it, so it does not matter who
writes last. Nobody holds a lock, and so a writer that pauses or dies holds nobody up. All that the
server must do is list every file whose write ended before the listing began.
"""

import errno
import hashlib
import itertools
import random
import secrets
import time
from typing import NamedTuple

from ._client import UNFINISHED, Client

_PREFIX = f"{UNFINISHED}claim,"
_BID, _VOTE = "bid", "vote"


class _Claim(NamedTuple):
    """A file at the top of the store. A bid is empty, and a vote holds the content."""

    target: str
    round: str
    kind: str
    digest: str
    writer: str

    def file(self) -> str:
        return _PREFIX + ",".join(self).replace("/", "+")


def create_by_agreement(client: Client, name: str, data: bytes) -> bool:
    """Return whether the file was created with this content."""
    if client.size(name) is not None:
        return False
    agreed = _agree(client, name, data)
    # Claims go only once the file exists. If it does not, every listing above was complete.
    is_absent = client.size(name) is None
    if is_absent:
        if agreed is None:
            raise OSError(
                errno.EROFS,
                "the server has no conditional write and its listings are out of date, so one "
                "writer could overwrite what another has saved",
            )
        client.put(name, agreed)
    for target, claims in itertools.groupby(sorted(_claims(client)), lambda claim: claim.target):
        if target == name or client.size(target) is not None:
            for claim in claims:
                client.remove(claim.file())
    return is_absent and agreed == data


def _agree(client: Client, name: str, data: bytes) -> bytes | None:
    """Return the content that has won, or None if a claim that was made cannot be found."""
    writer = secrets.token_hex(8)
    number = 0
    while True:
        bid = _Claim(name, str(number), _BID, _digest(data), writer)
        for claim, content in (bid, b""), (bid._replace(kind=_VOTE), data):
            client.put(claim.file(), content)
            seen = [each for each in _claims(client) if each[:2] == claim[:2]]
            if claim not in seen:
                return None
            if any(each.digest != claim.digest for each in seen):
                break
        else:
            return data

        # A round has votes for one content at most, and that one may have won already.
        vote = next((each for each in seen if each.kind == _VOTE), None)
        if vote and vote.digest != bid.digest:
            data = client.get(vote.file()) or b""
            if _digest(data) != vote.digest:
                return None
        # Not the shared generator: the ranks of a job seed that alike, and count on its state.
        time.sleep(random.SystemRandom().uniform(0, 0.02 * 2 ** min(number, 8)))
        if client.size(name) is not None:
            return None
        number += 1


def _claims(client: Client) -> list[_Claim]:
    names = (name.removeprefix(_PREFIX) for name in client.list("") if name.startswith(_PREFIX))
    fields = (name.replace("+", "/").split(",") for name in names)
    return [_Claim(*each) for each in fields if len(each) == len(_Claim._fields)]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
