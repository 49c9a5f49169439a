"""The storage writer that saves one snapshot from all ranks through DCP."""

import dataclasses
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItemType
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from .. import _core
from .._arguments import Parent, meta_json, parent_name, text
from .._encode import Stored, encode_checked
from .._keys import KeyPath, entry_step
from .._results import SaveResult
from .._store import StoreLike, as_store
from ..errors import InvalidArgumentError
from . import _staging
from ._names import integer_keys_of_this_save, name_of, nest, path_of
from ._objects import bytes_of, object_in
from ._shards import Destination, make_part, tensors_of


@dataclasses.dataclass
class Report:
    """What a rank tells the coordinator."""

    receipt: bytes
    items: dict[KeyPath, bytes | None]
    """Each is None for a tensor, or else what torch.save makes of the object."""
    integer_keys: set[KeyPath]


@dataclasses.dataclass
class _Save:
    to: Destination
    staged: _staging.Staged | Exception | None
    integer_keys: set[KeyPath]
    part: _core.Part | None = None
    """gc spares its packs for as long as it lives."""


class Writer(StorageWriter, AsyncStager):
    """Saves a snapshot through torch.distributed.checkpoint. Pass it as `storage_writer`.

    All ranks must use the same store. Each writes its own shards, and the name appears when all
    have finished. The keywords are those of `Store.save`. If you pass DCP a `checkpoint_id`, that
    replaces the name for one save.

    Attributes:
        result: The SaveResult of the last save, on the coordinating rank.
    """

    _synchronize_after_execute = False

    def __init__(
        self,
        store: StoreLike,
        name: str,
        *,
        parent: Parent = ...,
        meta: Mapping[str, Any] | None = None,
        verify: bool = False,
    ) -> None:
        opened = as_store(store)
        self._to = Destination(opened, text("name", name), parent_name(parent), bool(verify))
        self._meta = meta_json(meta)
        self._thread = threading.local()  # Each async_save has a thread, and they may overlap.
        self.result: SaveResult | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_thread": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _thread=threading.local())

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            self._thread.name = text("checkpoint_id", os.fspath(checkpoint_id))

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        return _staging.stage(self._to, state_dict)

    # A type checker takes the class for abstract unless it has these two.
    def synchronize_staging(self) -> None:
        """There is nothing to wait for once stage() has returned."""

    def close(self) -> None:
        """A writer holds nothing between its saves."""

    def storage_meta(self) -> None:
        """DCP calls this first in each save."""
        to = dataclasses.replace(self._to, name=vars(self._thread).pop("name", self._to.name))
        self._thread.save = _Save(to, _staging.take_staged(), integer_keys_of_this_save())

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise InvalidArgumentError(
                "with use_collectives=False no rank learns that all have finished, so the name "
                "could not appear atomically; leave it on, or save a name for each rank"
            )
        if isinstance(self._thread.save.staged, Exception):
            raise self._thread.save.staged

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        save: _Save = self._thread.save
        if isinstance(save.staged, _staging.Staged):
            save.part = save.staged.part_for(plan, planner)
        else:
            save.part = make_part(save.to, plan, tensors_of(plan, planner), staged=False)
        items = _items_of(plan, planner)
        report = Report(save.part.receipt(), items, save.integer_keys)
        done: Future[list[WriteResult]] = Future()
        done.set_result([WriteResult(MetadataIndex(save.to.name), 0, report)])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        reports = [result.storage_data for each in results for result in each]
        self._join(self._thread.save.to.name, metadata, reports)
        del self._thread.save

    def _stage_plan(self, plan: SavePlan, planner: SavePlanner) -> Callable[[], Report]:
        """For a subclass that writes and joins the shards later, in place of write_data().

        The result writes this rank's shards. Keep it until _join() has had every rank's report.
        """
        save: _Save = vars(self._thread).pop("save")
        part = make_part(save.to, plan, tensors_of(plan, planner), staged=True)
        items = _items_of(plan, planner)
        return lambda: Report(part.receipt(), items, save.integer_keys)

    def _join(self, name: str, metadata: Metadata, reports: list[Report]) -> None:
        items = {path: data for report in reports for path, data in report.items.items()}
        names = metadata.planner_data if isinstance(metadata.planner_data, Mapping) else {}
        places = {each: place for place, each in enumerate(names)}

        keys: list[KeyPath] = []
        values: dict[KeyPath, object] = {}
        for path in sorted(items, key=lambda path: places.get(name_of(path), len(places))):
            if (data := items[path]) is None:
                values[path] = Stored(len(keys))
                keys.append(tuple(map(entry_step, path)))
            else:
                values[path] = object_in(name_of(path), data)
        integer_keys = {path for report in reports for path in report.integer_keys}
        encoded = encode_checked(name, nest(values, integer_keys), first_entry=len(keys))
        receipts = [report.receipt for report in reports]
        contents = keys, encoded.tensors, encoded.structure
        self.result = _core.join(
            self._to.store._core, name, receipts, *contents, self._meta, self._to.verify
        )


def _items_of(plan: SavePlan, planner: SavePlanner) -> dict[KeyPath, bytes | None]:
    return {
        path_of(item.index.fqn, plan.planner_data): bytes_of(planner.resolve_data(item))
        if item.type == WriteItemType.BYTE_IO
        else None
        for item in plan.items
    }
