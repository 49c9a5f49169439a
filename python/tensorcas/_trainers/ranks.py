"""What the ranks of a job tell each other about a save.

They use the key-value store of torch.distributed rather than collectives. Scripts often save or
load on the main rank alone, and SIGTERM reaches each rank at another time, so a barrier could hang.
"""

import contextlib
import json
import secrets
import time
from collections import Counter
from typing import Any

import torch.distributed as dist

_SECONDS_BETWEEN_LOOKS = 0.002
_LARGEST_VALUE = 4 << 20  # A TCPStore refuses more than 8 MiB.


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def is_main() -> bool:
    return world_size() == 1 or dist.get_rank() == 0


def broadcast(values: list[Any]) -> None:
    if world_size() > 1:
        dist.broadcast_object_list(values)


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


class Ranks:
    """Every rank must create it at the same point of the program."""

    def __init__(self) -> None:
        self.count = world_size()
        self.own = dist.get_rank() if self.count > 1 else 0
        self.is_main = self.own == 0
        self._turns: Counter[str] = Counter()
        self._board: Any = None
        if self.count > 1:
            from torch._C._distributed_c10d import PrefixStore

            job = [secrets.token_hex(8)]  # The store may outlive a job that was restarted.
            broadcast(job)
            shared = dist.distributed_c10d._get_default_store()
            # A connection of our own, since training blocks the usual one while it waits on it.
            with contextlib.suppress(AttributeError, RuntimeError):
                shared = shared.clone()
            self._board = PrefixStore(f"tensorcas/{job[0]}", shared)

    def report(self, topic: str, files: list[str]) -> None:
        """Tell the main rank that this one has written its files."""
        self._turns[topic] += 1
        self.send(f"{topic}/{self._turns[topic]}", json.dumps(files).encode())

    def gather(self, topic: str, seconds: float) -> list[str] | None:
        """Return what the others have reported, or None if some have not in that time."""
        self._turns[topic] += 1
        reports = self.receive(f"{topic}/{self._turns[topic]}", seconds)
        return None if reports is None else [file for each in reports for file in json.loads(each)]

    def send(self, topic: str, message: bytes) -> None:
        """To the main rank, once for each topic."""
        starts = range(0, len(message), _LARGEST_VALUE)
        for piece, start in enumerate(starts):
            self._board.set(f"{topic}/{self.own}/{piece}", message[start : start + _LARGEST_VALUE])
        self._board.set(f"{topic}/{self.own}", str(len(starts)))

    def receive(self, topic: str, seconds: float) -> list[bytes] | None:
        """Return what the others have sent, or None if some have not in that time."""
        keys = [f"{topic}/{rank}" for rank in range(1, self.count)]
        deadline = time.monotonic() + seconds
        while keys and not self._board.check(keys):
            if time.monotonic() > deadline:
                return None
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return [
            b"".join(self._take(f"{key}/{piece}") for piece in range(int(self._take(key))))
            for key in keys
        ]

    def _take(self, key: str) -> bytes:
        value: bytes = self._board.get(key)
        self._board.delete_key(key)
        return value

    def set_pending(self, tag: str, is_pending: bool) -> None:
        if self.count > 1:
            self._board.set(tag, "pending") if is_pending else self._board.delete_key(tag)

    def wait_for(self, tag: str) -> None:
        """Return once the main rank is not saving the checkpoint with this tag."""
        while self.count > 1 and self._board.check([tag]):
            time.sleep(10 * _SECONDS_BETWEEN_LOOKS)
