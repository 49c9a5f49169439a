"""The storage reader that loads any snapshot of a dict through DCP."""

import dataclasses
import functools
import os
from typing import Any

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import (
    STORAGE_TYPES,
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from .. import _core, _memory
from .._arguments import text
from .._filling import Filling
from .._keys import KeyPath, key_path
from .._load import Loader
from .._store import Store, StoreLike, existing_store
from ..errors import ConflictError, InvalidArgumentError
from ._names import items_in, name_of
from ._objects import hand_to


class Reader(StorageReader):
    """Loads a snapshot through torch.distributed.checkpoint. Pass it as `storage_reader`.

    It takes any snapshot of a dict, whether and however that was sharded. Each rank reads only its
    own part, straight into its tensors. `weights_only` is as for `Store.load`. If you pass DCP a
    `checkpoint_id`, that replaces the name.
    """

    def __init__(self, store: StoreLike, name: str, *, weights_only: bool = True) -> None:
        self._given_store = store
        self._name = text("name", name)
        self._weights_only = weights_only
        self._address = b""
        self._structure: _core.Structure  # Set by read_metadata(), as the next two are.
        self._nodes: dict[str, _core.Node] = {}
        self._tensors: dict[str, _core.StoredTensor] = {}

    @functools.cached_property
    def _store(self) -> Store:
        """It need not exist before the load."""
        return existing_store(self._given_store)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            self._name = text("checkpoint_id", os.fspath(checkpoint_id))

    # With a parameter named kwargs, DCP would answer a failure by going on without the other ranks.
    def read_metadata(self, *args: Any, **options: Any) -> Metadata:
        """Describe each tensor as one chunk, so that no plan grows with the ranks that saved."""
        with self._store._open(self._name) as snapshot:
            self._structure = snapshot.structure([])
            root = self._structure.at(())
            if not root.is_dict():
                raise InvalidArgumentError(f"{self._name!r} is not a dict; use store.load")
            paths: dict[str, KeyPath] = {}
            self._nodes = {str(key): node for key, node in root.children().items()}
            whole = set(self._nodes)
            for path, node in items_in(root):
                if paths.setdefault(name_of(path), path) != path:
                    raise InvalidArgumentError(
                        f"{self._name!r} has two items named {name_of(path)!r}; use store.load"
                    )
                self._nodes[name_of(path)] = node
            found = ((name, self._nodes[name].tensor_entry()) for name in paths)
            entries = {name: entry for name, entry in found if entry is not None}
            stored = snapshot.tensors(list(entries.values()))
            self._tensors = dict(zip(entries, stored, strict=True))
            self._address = snapshot.record().address
        items = _Items({name: self._describe(name) for name in paths})
        items.whole = whole
        return Metadata(items, paths, storage_meta=StorageMeta(self._name, self._address.hex()))

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self._address)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if any(plan.storage_data != self._address for plan in plans):
            raise self._changed()
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        with self._store._open(self._name) as snapshot:
            if snapshot.record().address != self._address:
                raise self._changed()
            objects = [item for item in plan.items if item.type == LoadItemType.BYTE_IO]
            tensors = [item for item in plan.items if item.type != LoadItemType.BYTE_IO]
            nodes = [self._nodes[item.storage_index.fqn] for item in objects]
            values = Loader(snapshot, "cpu", self._weights_only).load(
                self._structure.list_of(nodes)
            )
            at_once = _hands_out_its_own_tensors(planner)
            for items in [tensors] if at_once else ([item] for item in tensors):
                self._fill(snapshot, planner, items)
            for item, value in zip(objects, values, strict=True):
                hand_to(planner, item, value)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _fill(self, snapshot: _core.Snapshot, planner: LoadPlanner, items: list[ReadItem]) -> None:
        filling = Filling(snapshot, strict=False, converts=True)
        targets = [planner.resolve_tensor(item).detach() for item in items]
        for item, target in zip(items, targets, strict=True):
            source = self._tensors[item.storage_index.fqn]
            number = filling.add(key_path(item.storage_index.fqn), target)
            box = _core.Box(item.storage_offsets, item.lengths)
            filling.plan.set_source(number, source.layout, source.storage, box)
        filling.run()
        for item, target in zip(items, targets, strict=True):
            planner.commit_tensor(item, target)

    def _describe(self, name: str) -> STORAGE_TYPES:
        if name not in self._tensors:
            return BytesStorageMetadata()
        layout = self._tensors[name].layout
        shape = torch.Size(layout.shape)
        whole = ChunkStorageMetadata(torch.Size([0] * len(shape)), shape)
        return TensorStorageMetadata(TensorProperties(_memory.dtype_of(layout)), shape, [whole])

    def _changed(self) -> ConflictError:
        return ConflictError(
            f"{self._name!r} is not the same snapshot for all ranks, or was just replaced; give "
            "them the same store and name, and load again"
        )


def _hands_out_its_own_tensors(planner: LoadPlanner) -> bool:
    """Another planner may hand out one buffer again and again, so its items are read one by one."""
    return all(
        getattr(type(planner), method) is getattr(DefaultLoadPlanner, method)
        for method in ("resolve_tensor", "transform_tensor", "commit_tensor")
        if hasattr(type(planner), method)
    )


class _Items(dict[str, STORAGE_TYPES]):
    """A planner that does not flatten asks for whole top-level values, which are not listed."""

    whole: set[str]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.whole

    def __missing__(self, name: str) -> STORAGE_TYPES:
        if name not in self.whole:
            raise KeyError(name)
        return BytesStorageMetadata()
