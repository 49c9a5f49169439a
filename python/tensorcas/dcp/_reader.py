import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    STORAGE_TYPES,
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from .. import _memory
from .._arguments import text
from .._load import Loader
from .._outline import Outline
from .._store import StoreLike, as_store
from .._types import Address, Layout
from ..errors import ConflictError, InvalidArgumentError
from ._filling import Filling
from ._names import Path, is_tensor, items_in, name_of
from ._objects import hand_to


class Reader(StorageReader):
    """Loads any snapshot of a dict, however it was sharded, and if it never was. Each rank reads
    only the chunks that it needs, straight into its tensors.

    `weights_only` is as for `Store.load`. A `checkpoint_id` replaces the name.
    """

    def __init__(self, store: StoreLike, name: str, *, weights_only: bool = True) -> None:
        self._store = as_store(store)
        self._name = text("name", name)
        self._weights_only = weights_only
        self._address = b""
        self._nodes: dict[str, Any] = {}
        self._tensors: dict[str, tuple[Layout, Address]] = {}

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
            root = Loader(snapshot, "cpu", self._weights_only).outline().root
            if not isinstance(root, Mapping):
                raise InvalidArgumentError(f"{self._name!r} is not a dict; use store.load")
            paths: dict[str, Path] = {}
            self._nodes = {str(key): node for key, node in root.items()}
            for path, node in items_in(root):
                if paths.setdefault(name_of(path), path) != path:
                    raise InvalidArgumentError(
                        f"{self._name!r} has two items named {name_of(path)!r}; use store.load"
                    )
                self._nodes[name_of(path)] = node
            names = [name for name in paths if is_tensor(self._nodes[name])]
            stored = snapshot.tensors([self._nodes[name].entry for name in names])
            self._tensors = dict(zip(names, stored, strict=True))
            self._address = snapshot.record()[1]
        items = _Items({name: self._describe(name) for name in paths})
        items.whole = {str(key) for key in root}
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
            if snapshot.record()[1] != self._address:
                raise self._changed()
            loader = Loader(snapshot, "cpu", self._weights_only)
            objects = [item for item in plan.items if item.type == LoadItemType.BYTE_IO]
            outline = Outline.of([self._nodes[item.storage_index.fqn] for item in objects])
            for item, value in zip(objects, loader.load(outline), strict=True):
                hand_to(planner, item, value)
            filling = Filling(loader, planner)
            for item in plan.items:
                if item.type != LoadItemType.BYTE_IO:
                    name = item.storage_index.fqn
                    filling.add(item, self._nodes[name].entry, *self._tensors[name])
            filling.finish()
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _describe(self, name: str) -> STORAGE_TYPES:
        if name not in self._tensors:
            return BytesStorageMetadata()
        layout, _ = self._tensors[name]
        shape = torch.Size(layout[2])
        whole = ChunkStorageMetadata(torch.Size([0] * len(shape)), shape)
        return TensorStorageMetadata(TensorProperties(_memory.dtype_of(layout)), shape, [whole])

    def _changed(self) -> ConflictError:
        return ConflictError(
            f"{self._name!r} is not the same snapshot for all ranks, or was just replaced; give "
            "them the same store and name, and load again"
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
