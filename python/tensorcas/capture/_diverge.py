"""Finds where two runs diverge, and holds the op at which two traces do."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch

from .. import _core
from .._arguments import text
from .._divergences import Cause, FoundOp, StepDivergence
from .._store import StoreLike, existing_store
from ..errors import InvalidArgumentError
from ._fingerprint import warn_of_failures
from ._graph import Op
from ._recheck import Rerun, difference, first_mismatch, rerun
from ._repro import write_op_repro
from ._trace import Trace, load


@dataclasses.dataclass(frozen=True)
class Difference:
    """How far apart the two results of an op are."""

    elements: int
    changed_elements: int
    largest: float

    def __str__(self) -> str:
        return (
            f"The results differ in {self.changed_elements} of {self.elements} elements, by at "
            f"most {self.largest:.3g}."
        )


class _Side(NamedTuple):
    """The op in one of the two runs: as it was recorded, or as it replays here."""

    trace: Trace
    position: int
    is_replay: bool = False
    replay_device: torch.device | str | None = None

    def label(self) -> str:
        return (
            f"a replay with PyTorch {torch.__version__}"
            if self.is_replay
            else repr(self.trace.name)
        )

    def device(self) -> str:
        graph = self.trace._graph
        effects = _core.operands_of(graph.core)[self.position].effects
        recorded = graph.values[effects[0].value].device if effects else "cpu"
        return str(self.replay_device or recorded)

    def threads(self) -> int:
        recorded = _core.operands_of(self.trace._graph.core)[self.position].threads
        return torch.get_num_threads() if self.is_replay else recorded

    def rerun(self) -> Rerun | None:
        devices = {torch.device(each.device) for each in self.trace._graph.values}
        lacks_a_gpu = any(
            each.type != "cpu" and each.index >= torch.cuda.device_count() for each in devices
        )
        device = self.replay_device or ("cpu" if lacks_a_gpu else None)
        run = self.trace._run({}, device)
        return rerun(run, self.position, with_recorded_threads=not self.is_replay)


class OpDivergence:
    """The op at which two traces, or a trace and its replay, first differ.

    It is false if they agree, and prints as a report.
    """

    def __init__(self, found: FoundOp, sides: list[_Side]) -> None:
        self.cause: Cause | None = found.cause
        self.positions = found.positions
        """The op's index in each trace, or None for a trace that has no such op."""
        self.op: Op | None = sides[0].trace.ops[sides[0].position] if sides else None
        self.input = found.input
        """The name of the input that differs, if that is the cause."""
        self._text, self._sides = found.text, sides

    def __bool__(self) -> bool:
        return self.cause is not None

    def __str__(self) -> str:
        return self._text.rstrip("\n")

    def __repr__(self) -> str:
        return f"<OpDivergence: {f'{self.cause} at {self.op.name}' if self.op else self.cause}>"

    def measure(self) -> Difference | None:
        """Return how far apart the op's two results are, or None if that cannot be found out here.

        A trace holds only hashes of its results. So this replays both runs up to the op, each with
        its own thread count and device, and needs both results to come out as recorded.
        """
        if self.cause != "arithmetic" or len(results := self._results()) < 2:
            return None
        pairs = [*zip(*(each.results.values() for _, each in results), strict=False)]
        counts, distances = zip((0, 0.0), *(difference(*pair) for pair in pairs), strict=True)
        return Difference(sum(each.numel() for each, _ in pairs), sum(counts), max(distances))

    def write_repro(self, folder: str | os.PathLike[str]) -> Path:
        """Write the op as a script, repro.py, and return its path.

        The script runs the op as one run did, and fails if the result differs from the other's.
        """
        if self.cause != "arithmetic":
            raise InvalidArgumentError(f"no op gives two results for the same inputs. {self}")
        results = self._results() or self._reruns
        if not results:
            raise InvalidArgumentError(
                "an earlier op gives another result on this machine, so the inputs cannot be made "
                "again; write the repro where one of the traces was recorded"
            )
        side, expected = results[0]
        other = self._sides[self._sides[0] is side]
        source = side.label() if self._results() else "a replay that matched neither trace"
        return write_op_repro(
            side.trace._graph,
            side.position,
            expected,
            Path(folder),
            source,
            threads=other.threads() if other.threads() != side.threads() else 0,
            device=other.device() if other.device() != side.device() else None,
        )

    @functools.cached_property
    def _reruns(self) -> list[tuple[_Side, Rerun]]:
        return [(side, each) for side in self._sides if (each := side.rerun()) is not None]

    def _results(self) -> list[tuple[_Side, Rerun]]:
        """Those that are really one of the two runs'."""
        return [
            (side, each) for side, each in self._reruns if side.is_replay or each.is_as_recorded
        ]


def diverge(
    store: StoreLike,
    first: str,
    second: str | None = None,
    *,
    second_store: StoreLike | None = None,
    device: torch.device | str | None = None,
    allow: Iterable[str] = (),
) -> StepDivergence | OpDivergence:
    """Find the first step at which two runs differ, or the first op at which two traces do.

    The runs need fingerprints, and the traces must have been recorded with `digests=True`. The
    result is false if they agree, and prints as a report.

    Args:
        first: A run, such as "run-a", or a trace.
        second: The other run or trace. Without it, the trace is replayed here and compared with its
            own recording.
        second_store: The store that holds the second, if that is another one.
        device: Where to replay, in place of the device on which the trace was recorded.
        allow: Further namespaces of ops that a replay may run, as for `load`.
    """
    store = existing_store(store)
    stores = store, store if second_store is None else existing_store(second_store)
    allow = [allow] if isinstance(allow, str) else list(allow)
    if second is None:
        return _against_a_replay(load(stores[0], text("first", first), allow=allow), device)
    if device is not None:
        raise InvalidArgumentError("device is for a replay; leave it out, or name only one trace")
    names = text("first", first), text("second", second)
    runs = [_core.RunInStore(each._core, name) for each, name in zip(stores, names, strict=True)]
    _core.wait_for_fingerprints()
    warn_of_failures()
    if not _core.are_traces(*runs):
        return _core.find_diverging_step(*runs)
    traces = [load(each, name, allow=allow) for each, name in zip(stores, names, strict=True)]
    found = _core.find_diverging_op(traces[0]._graph.core, traces[1]._graph.core, names)
    pairs = zip(traces, found.positions, strict=True)
    return OpDivergence(found, [_Side(each, at) for each, at in pairs if at is not None])


def _against_a_replay(trace: Trace, device: torch.device | str | None) -> OpDivergence:
    core = trace._graph.core
    _core.check_has_digests(core, trace.name)
    run = trace._run({}, device)
    # The last op of a block that raised may be the one that did.
    has_raised = any(note.startswith("it raised") for note in trace.notes)
    end = len(trace.ops) - (has_raised and not trace.ops[-1].results)
    position = first_mismatch(run, (each for _, each in zip(range(end + 1), run, strict=False)))
    if position is None:
        agreed = f"{trace.name!r} and its replay agree in every op."
        return OpDivergence(FoundOp(None, [None, None], None, agreed), [])

    sides = [_Side(trace, position), _Side(trace, position, True, device)]
    result = OpDivergence(FoundOp("arithmetic", [position, position], None, ""), sides)
    here = next((each for side, each in result._reruns if side.is_replay), None)
    lines = [
        f"{trace.name!r} and its replay diverge.",
        f"  op {position}: {core.describe(position)}",
    ]
    if here is None or not here.has_read_the_same:
        result.cause = "unknown"
        lines.append("Its inputs differ, so something wrote to them that is no recorded op.")
    elif trace.ops[position].rng_state is not None and sides[0].device() != sides[1].device():
        result.cause = "random"
        lines.append("It draws random numbers, which are not the same on another device.")
    else:
        lines.append(
            "The arithmetic differed first: this op's inputs agree, and its results do not."
        )
        recorded, now = (each.threads() for each in sides)
        if recorded != now:
            lines.append(f"The thread count was {recorded}, and is {now} here.")
        lines.append(str(result.measure() or "The recorded result cannot be made again here."))
    result._text = "\n".join(lines)
    return result
