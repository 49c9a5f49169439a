"""Keeps a target up to date with a run, by doing a load_into in two steps for each checkpoint.

The core's Follower waits, chooses the checkpoint, starts again after gc or an outage, and remembers
what the target holds.
"""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch

from . import _core, _gpus, _memory, _modules
from ._arguments import seconds
from ._load import Loader
from ._load_into import Job, Options
from ._mirror import MirrorJob
from ._placement import MapLocation
from ._results import LoadIntoResult
from ._targets import is_sharded, items_of
from .errors import ConflictError, InvalidArgumentError

_Path = tuple[object, ...]


@dataclass
class _Fetched:
    snapshot: _core.Snapshot
    job: Job | MirrorJob
    places: dict[_Path, object]

    def give_up(self) -> None:
        self.job.give_up()
        self.snapshot.close()


class Update:
    """A checkpoint that a Follower has fetched.

    Attributes:
        name: The checkpoint, as `latest` names it.
        meta: What was saved as its `meta`.
        read_bytes: What was read from the store for it.
        changed: Once it has been applied, the tensors whose values differ from those of the update
            before, by name. They are the target's own, so the next update overwrites them.
        result: Once it has been applied, what `load_into` would have returned.
    """

    name: str
    meta: dict[str, Any]

    def __init__(self, follower: "Follower") -> None:
        self._follower = follower
        self.read_bytes = 0
        self.changed: dict[str, torch.Tensor] = {}
        self.result: LoadIntoResult | None = None

    def apply(self, *, check: bool = True) -> None:
        """Write the checkpoint into the target. Nothing else may use the target meanwhile.

        This does not read from the store, unless the target has been changed since the fetch. In
        that case it fetches again, and this object then describes the newest checkpoint.

        Args:
            check: First read the whole target, to see whether it has been changed. With False, such
                a change stays until the next update.
        """
        self._follower._apply(self, check)

    def __repr__(self) -> str:
        return f"Update(name={self.name!r}, read_bytes={self.read_bytes})"


class Follower:
    """Keeps a model up to date with a run. `Store.follow` returns it.

    Iterating over it waits for each new checkpoint, writes that into the target, and yields an
    Update. `fetch` and `Update.apply` do the same in two steps.
    """

    def __init__(
        self,
        core: _core.Follower,
        target: object,
        options: Options,
        map_location: MapLocation,
        weights_only: bool,
    ) -> None:
        self._core, self._options = core, options
        self._map_location = "cpu" if target is None and map_location is None else map_location
        self._weights_only = weights_only
        self._given = target
        self._mirror: dict[str, torch.Tensor] = {}
        self._target = self._current_target()
        self._addresses: dict[str, bytes | None] = {}
        self._update: Update | None = None
        self._fetched: _Fetched | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def fetch(self, timeout: float | None = None) -> Update | None:
        """Wait for a newer checkpoint, and read all that the target needs for it.

        This does not write to the target, so it may run on another thread while the model is in
        use. It discards an earlier update that has not been applied.

        Returns None if there is nothing newer after `timeout` seconds, or the follower is closed.
        """
        limit = None if timeout is None else seconds("timeout", timeout)
        with self._lock:
            update = Update(self)
            return update if self._fetch(update, limit) else None

    def close(self) -> None:
        """Make `fetch` return None, and end any iteration. Any thread may call this."""
        self._is_closed = True
        self._core.stop()
        if self._lock.acquire(blocking=False):  # Whoever has it cleans up.
            try:
                self._drop_update()
            finally:
                self._lock.release()

    def __iter__(self) -> Iterator[Update]:
        return self

    def __next__(self) -> Update:
        with self._lock:
            update = Update(self)
            if not self._fetch(update, None):
                raise StopIteration
            self._write(update, check=False)  # The fetch has only just looked at the target.
            return update

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _current_target(self) -> object:
        """FSDP's state_dict() lets go of gathered weights, so it must not run during a fetch."""
        given = self._given
        if isinstance(given, torch.nn.Module) and (
            hasattr(given, "reshard") or any(map(is_sharded, _modules.own_tensors(given).values()))
        ):
            return given.state_dict()
        return self._mirror if given is None else given

    def _fetch(self, update: Update, timeout: float | None) -> bool:
        self._drop_update()
        name = self._core.fetch(self._read, timeout)
        if name is None or self._fetched is None or self._is_closed:
            self._drop_update()
            return False
        snapshot = self._fetched.snapshot
        update.name, update.meta = name, json.loads(snapshot.record().meta)
        update.read_bytes += snapshot.read_stored_bytes()
        self._update = update
        return True

    def _read(self, snapshot: _core.Snapshot) -> None:
        try:
            loader = Loader(snapshot, self._map_location, self._weights_only)
            job: Job | MirrorJob = (
                MirrorJob(loader, self._mirror, self._options.key)
                if self._given is None
                else Job(loader, self._target, self._options)
            )
            job.read(in_full=True)
        except BaseException:
            snapshot.close()
            raise
        self._fetched = _Fetched(snapshot, job, _places_in(self._target))

    def _apply(self, update: Update, check: bool) -> None:
        if update is self._update:
            with self._lock:
                if update is self._update:
                    return self._write(update, check)
        raise InvalidArgumentError(
            f"the update to {update.name!r} has been applied already, or a later fetch() or "
            "close() has made it void; apply each update once, before the next fetch"
        )

    def _write(self, update: Update, check: bool) -> None:
        self._target = self._current_target()
        _gpus.await_current_streams(tensor for _, tensor in _tensors_in(self._target))
        assert self._fetched is not None
        has_moved = self._fetched.places != _places_in(self._target)
        if (has_moved or (check and not self._fetched.job.fits())) and not self._fetch(update, 0):
            raise ConflictError(
                f"the target was changed after {update.name!r} was fetched, and that checkpoint is "
                "gone, so nothing was written; fetch the next one"
            )
        job = self._fetched.job
        try:
            update.result = job.write()
            written = job.written()
            self._core.accept()
        finally:
            self._drop_update()
        update.changed = {
            name: tensor
            for name, (tensor, address) in written.items()
            if address is None or address != self._addresses.get(name)
        }
        self._addresses = {name: each.address for name, each in written.items()}

    def _drop_update(self) -> None:
        fetched, self._fetched, self._update = self._fetched, None, None
        if fetched is not None:
            fetched.give_up()


def _tensors_in(target: object, path: _Path = ()) -> Iterator[tuple[_Path, torch.Tensor]]:
    if isinstance(target, torch.Tensor):
        yield path, target.to_local() if is_sharded(target) else target  # type: ignore[attr-defined]
        return
    items = (
        _modules.own_tensors(target) if isinstance(target, torch.nn.Module) else items_of(target)
    )
    for key, item in (items or {}).items():
        yield from _tensors_in(item, (*path, key))


def _places_in(target: object) -> dict[_Path, object]:
    """These change when a tensor gets other memory, as with `to()` or `parameter.data = ...`."""
    return {path: _memory.view_of(tensor) for path, tensor in _tensors_in(target)}
