"""A writer for dcp.save that only stages each rank's shards, so that training can go on.

dcp.async_save would run collectives beside the training, for which it needs a process group with a
CPU back end. Here the ranks plan within the call, and send their receipts later through Ranks.
"""

import dataclasses
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from .._store import Store
from ..dcp._writer import Report, Writer
from ..errors import Error, IoError
from . import stubs
from .ranks import Ranks

_SECONDS_FOR_RANKS = 600


class StagedShards(Writer):
    """Serves one save. The main rank's `may_stage` decides for all whether it is an ordinary one.

    Attributes:
        tag: That of the checkpoint, on every rank, if the shards have only been staged.
    """

    def __init__(
        self, store: Store, name: str, path: str, meta: Mapping[str, Any], may_stage: bool
    ) -> None:
        super().__init__(store, name, meta=meta)
        self._path = path
        self._offer: str | None = meta[stubs.TAG_KEY] if may_stage else None
        self._report: Callable[[], Report]
        self._metadata: Metadata
        self.tag: str | None = None

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        return [dataclasses.replace(plan, storage_data=self._offer) for plan in plans]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        self.tag = plan.storage_data
        if self.tag is None:
            return super().write_data(plan, planner)
        self._report = self._stage_plan(plan, planner)
        done: Future[list[WriteResult]] = Future()
        done.set_result([])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        self._metadata = metadata
        if self.tag is None:
            super().finish(metadata, results)

    def send(self, ranks: Ranks) -> None:
        """On every other rank: write the shards. Keep this until the checkpoint has committed."""
        outcome: Report | str
        try:
            outcome = self._report()
        except Exception as error:
            outcome = f"rank {ranks.own} could not write its shards: {error}"
        ranks.send(f"{self.tag}/{self._path}", pickle.dumps(outcome))

    def commit(self, ranks: Ranks) -> None:
        """On the main rank: write the shards, and join them with those of the others."""
        try:
            reports = [self._report()]
            received = ranks.receive(f"{self.tag}/{self._path}", _SECONDS_FOR_RANKS)
            if received is None:
                raise IoError(f"a rank has not written its shards in {_SECONDS_FOR_RANKS} seconds")
            for outcome in map(pickle.loads, received):
                if isinstance(outcome, str):
                    raise IoError(outcome)
                reports.append(outcome)
            self._join(self._to.name, self._metadata, reports)
        except Error:
            raise
        except Exception as error:  # It must not reach the training.
            raise IoError(f"the shards of the ranks could not be joined: {error}") from error
        finally:
            del self._report  # That frees the part.
