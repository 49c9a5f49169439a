import contextlib
import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
import torch

from . import _allowed, _core
from ._encode import encode
from ._load import Loader, needs_trust
from ._load_into import load_into
from ._outline import Key, Outline
from ._placement import MapLocation
from ._results import LoadIntoResult, SaveResult, SnapshotInfo, Stats, TensorInfo
from .errors import InvalidArgumentError, UnsafeWarning


class Store:
    """A folder of named snapshots that share their equal bytes.

    Any number of threads and processes may use one store at once. The object holds no open file,
    so there is nothing to close.

    Args:
        path: The folder. It is created if it is missing, and must be a store or empty.
        readonly: Never write into the folder.
        compression: "auto" compresses each chunk where that pays.
        threads: For hashing, encoding and decoding. By default one for each core, at most 16.
        host_budget: The most bytes of host memory to use for staging.
        device_budget: The same on each GPU.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        readonly: bool = False,
        compression: Literal["auto", "none"] = "auto",
        threads: int | None = None,
        host_budget: int | None = None,
        device_budget: int | None = None,
    ) -> None:
        if compression not in ("auto", "none"):
            raise InvalidArgumentError(f"compression is {compression!r}; use 'auto' or 'none'")
        self._core = _core.Store(
            os.fsencode(os.path.expanduser(path)),  # noqa: PTH111 - Path("") would mean "."
            bool(readonly),
            compression == "auto",
            _positive("threads", threads, 1024),
            _positive("host_budget", host_budget, 2**62),
            _positive("device_budget", device_budget, 2**62),
        )

    @property
    def path(self) -> str:
        return os.fsdecode(self._core.location())

    def __repr__(self) -> str:
        return f"tensorcas.Store({self.path!r})"

    def save(self, name: str, obj: object, *, meta: Mapping[str, Any] | None = None) -> SaveResult:
        """Save whatever torch.save takes under a name, replacing what it named before.

        When this returns, the snapshot survives power loss; until then the name is as it was.
        `meta` is a small dict of JSON values, which `info` returns without loading anything.
        """
        name, meta_json = _text("name", name), _meta_json(meta)
        encoded = encode(obj)
        if refused := _allowed.refused(Outline(encoded.structure).globals):
            warnings.warn(f"{name!r} {needs_trust(refused)}", UnsafeWarning, stacklevel=2)
        return SaveResult(*self._core.save(name, encoded.tensors, encoded.structure, meta_json))

    def load(
        self,
        name: str,
        map_location: MapLocation = None,
        keys: Iterable[Key] | None = None,
        weights_only: bool = True,
    ) -> Any:
        """Return the saved object, with every byte checked.

        Args:
            map_location: As for torch.load.
            keys: Read only these parts, and return them in nested dicts. Each is a key, a tuple
                of nested keys, or nested keys joined by "/" or ".".
            weights_only: Refuse classes and functions that are not on the allow-list. Without
                it, loading can run any code.
        """
        with self._open(name) as snapshot:
            loader = Loader(snapshot, map_location, weights_only)
            outline = loader.outline()
            if keys is not None:
                outline = outline.select([keys] if isinstance(keys, str) else keys, name)
            return loader.load(outline)

    def load_into(
        self,
        name: str,
        target: object,
        *,
        strict: bool = True,
        map_location: MapLocation = None,
        weights_only: bool = True,
    ) -> LoadIntoResult:
        """Overwrite the tensors of a state dict or module in place, without a second copy.

        Keys, shapes and dtypes are checked before anything is written. Parts of the target that
        hold no tensor are replaced in their dict or list; `map_location` applies only to those.
        With `strict=False`, keys that only one side has are returned rather than refused.
        """
        with self._open(name) as snapshot:
            return load_into(Loader(snapshot, map_location, weights_only), target, strict)

    def names(self, prefix: str = "") -> list[str]:
        """Return the names that start with the prefix, oldest save first."""
        return self._core.names(_text("prefix", prefix))

    def latest(self, prefix: str = "") -> str | None:
        """Return the name with this prefix that was saved last, or None."""
        return self._core.latest(_text("prefix", prefix))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._core.contains(_text("name", name))

    def info(self, name: str) -> SnapshotInfo:
        """Describe a snapshot and its tensors without reading their values."""
        with self._open(name) as snapshot:
            _, address, saved_at_ns, logical_bytes, stored_bytes, meta = snapshot.record()
            entries = snapshot.entries()
            layouts = [layout for layout, _ in snapshot.tensors(range(len(entries)))]
        tensors = tuple(
            TensorInfo(
                key=tuple(key),
                dtype=layout[0],
                shape=tuple(layout[2]),
                strides=tuple(layout[3]),
                device=device,
                nbytes=_core.extent(layout),
                alias_group=group,
                address=tensor.hex(),
            )
            for (key, tensor, group, device), layout in zip(entries, layouts, strict=True)
        )
        saved_at = datetime.fromtimestamp(saved_at_ns / 1e9, UTC)
        return SnapshotInfo(
            name, address.hex(), saved_at, logical_bytes, stored_bytes, json.loads(meta), tensors
        )

    def remove(self, name: str) -> None:
        """Forget a name. Its bytes stay in the store."""
        self._core.remove(_text("name", name))

    def stats(self) -> Stats:
        return Stats(*self._core.stats())

    def _open(self, name: str) -> contextlib.closing[_core.Snapshot]:
        return contextlib.closing(self._core.open(_text("name", name)))


def _positive(what: str, value: int | None, most: int) -> int:
    if value is None:
        return 0
    if not 1 <= value <= most:
        raise InvalidArgumentError(f"{what} is {value}; use 1 to {most}, or None for the default")
    return int(value)


def _text(what: str, value: str) -> str:
    if not isinstance(value, str):
        advice = "; latest() gives None when nothing matches" if value is None else ""
        raise TypeError(f"{what} must be a str, not {type(value).__name__}{advice}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{what} {value!r} is not valid Unicode; rename it") from None
    return value


def _meta_json(meta: Mapping[str, Any] | None) -> str:
    if not isinstance(meta, Mapping | None):
        raise TypeError(f"meta must be a dict, not {type(meta).__name__}")
    try:
        return json.dumps(_json_value(meta or {}), separators=(",", ":"))
    except (TypeError, RecursionError) as error:
        raise InvalidArgumentError(
            f"meta must hold JSON values: {error}; put other values in the saved object"
        ) from None


def _json_value(value: Any) -> object:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    # JSON has no NaN, and a loss that diverged must not cost the checkpoint.
    return None if isinstance(value, float) and not math.isfinite(value) else value
