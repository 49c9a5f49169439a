"""Lists the tensors of an open snapshot, for Store.info and Store.salvage."""

import json
from datetime import UTC, datetime

from . import _core
from ._load import Loader
from ._placement import MapLocation
from ._results import Salvaged, SnapshotInfo, TensorInfo


def info_of(name: str, snapshot: _core.Snapshot) -> SnapshotInfo:
    record, entries = snapshot.record(), snapshot.entries()
    layouts = [each.layout for each in snapshot.tensors(range(len(entries)))]
    tensors = tuple(
        TensorInfo(
            key=entry.key,
            dtype=layout.dtype,
            shape=tuple(layout.shape),
            strides=tuple(layout.strides),
            device=entry.device,
            nbytes=layout.extent(),
            alias_group=entry.alias_group,
            address=entry.tensor.hex(),
        )
        for entry, layout in zip(entries, layouts, strict=True)
    )
    saved_at = datetime.fromtimestamp(record.saved_at_ns / 1e9, UTC)
    sizes = record.logical_bytes, record.stored_bytes
    return SnapshotInfo(
        name, record.address.hex(), saved_at, *sizes, json.loads(record.meta), tensors
    )


def salvage(snapshot: _core.Snapshot, map_location: MapLocation) -> Salvaged:
    keys = [entry.key for entry in snapshot.entries()]
    sound = snapshot.sound_entries()
    tensors = Loader(snapshot, map_location, weights_only=True).tensors(sound)
    result = Salvaged({}, [key for entry, key in enumerate(keys) if entry not in tensors])
    for entry in sound:
        key = keys[entry]
        unique = key if key and key not in result.tensors else (*key, entry)
        result.tensors[unique] = tensors[entry]
    return result
