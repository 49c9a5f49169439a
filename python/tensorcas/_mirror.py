"""Keeps the tensors of a snapshot for a follower that was given no target."""

import torch

from . import _core, _memory
from ._filling import Filling
from ._keys import KeyPath
from ._load import Loader
from ._load_into import Written
from ._results import LoadIntoResult


class MirrorJob:
    """Has the two steps of a load_into's Job. A tensor that keeps its layout keeps its memory."""

    def __init__(self, loader: Loader, mirror: dict[str, torch.Tensor], key: KeyPath) -> None:
        snapshot = loader.snapshot
        self._snapshot, self._mirror = snapshot, mirror
        self._filling = Filling(snapshot, strict=False, converts=False)
        self._written: dict[str, Written] = {}

        index, entries = snapshot.tensor_index(key), snapshot.entries()
        stored = snapshot.tensors(index.entries())
        tied: dict[tuple[int, bytes], torch.Tensor] = {}
        unclaimed = set(map(id, mirror.values()))
        for name, number, source in zip(index.keys(), index.entries(), stored, strict=True):
            entry, layout = entries[number], source.layout.without_offset()
            if (tensor := tied.get(identity := (entry.alias_group, entry.tensor))) is None:
                tensor = mirror.get(name)
                if tensor is None or id(tensor) not in unclaimed or not _has(tensor, layout):
                    device = loader.device_for(entry.device)
                    tensor = _memory.view(
                        torch.UntypedStorage(layout.extent(), device=device), layout
                    )
                unclaimed.discard(id(tensor))
                tied[identity] = tensor
                target = self._filling.add((name,), tensor)
                self._filling.plan.set_source(target, source.layout, source.storage)
            self._written[name] = Written(tensor, entry.tensor)

    def read(self, *, in_full: bool) -> None:
        if in_full:
            self._filling.prepare()

    def fits(self) -> bool:
        return self._filling.fits()

    def write(self) -> LoadIntoResult:
        self._filling.run()
        self._mirror.clear()
        self._mirror.update({name: each.tensor for name, each in self._written.items()})
        return LoadIntoResult([], [], read_bytes=self._snapshot.read_stored_bytes())

    def give_up(self) -> None:
        """It has changed nothing."""

    def written(self) -> dict[str, Written]:
        return self._written


def _has(tensor: torch.Tensor, layout: _core.Layout) -> bool:
    return _memory.has_values(tensor) and _memory.layout_of(tensor) == layout
