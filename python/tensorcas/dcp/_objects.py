"""The items that are no tensors. DCP passes them as the bytes of torch.save."""

import io
import secrets

import torch
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem

from ..errors import InvalidArgumentError

_waiting: dict[str, object] = {}


def bytes_of(data: torch.Tensor | io.BytesIO) -> bytes:
    if not isinstance(data, io.BytesIO):
        raise InvalidArgumentError("the planner gave a tensor for an item that it planned as bytes")
    return data.getvalue()


def object_in(name: str, data: bytes) -> object:
    """For a rank's bytes. The ranks trust each other, since DCP has them exchange pickles."""
    if not data.startswith(b"PK"):
        raise InvalidArgumentError(
            f"the planner's bytes for {name!r} are not from torch.save, so a load could not check "
            "them; have it pass them through torch.save"
        )
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)


def hand_to(planner: LoadPlanner, item: ReadItem, value: object) -> None:
    """The planner unpickles whatever it gets, and even pickling a stranger's object can run code.
    So it gets a ticket, which unpickles as the value."""
    ticket = _Ticket()
    data = io.BytesIO()
    torch.save(ticket, data)
    data.seek(0)
    _waiting[ticket.number] = value
    try:
        with torch.serialization.safe_globals([_redeem]):
            planner.load_bytes(item, data)
    finally:
        del _waiting[ticket.number]


def _redeem(number: str) -> object:
    return _waiting[number]


class _Ticket:
    def __init__(self) -> None:
        self.number = secrets.token_hex(16)

    def __reduce__(self) -> tuple[object, ...]:
        return _redeem, (self.number,)
