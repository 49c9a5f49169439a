"""What the core reports when it compares runs, traces or ranks."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Cause: TypeAlias = Literal[
    "random", "data", "setting", "arithmetic", "start", "input", "other-ops", "unknown"
]


@dataclass(frozen=True)
class DifferingTensor:
    """A tensor that differs between two runs' fingerprints."""

    key: str
    role: str
    """One of random, data, setting, result, gradient, weight, optimizer and other."""
    rank: int | None
    only_in: int | None
    """0 or 1, if only the first or only the second run has it."""


@dataclass(frozen=True)
class StepDivergence:
    """The step where two runs first differ. It is false if they agree, and prints as a report."""

    cause: Cause | None
    step: str | None
    """The fingerprint's name without its run and its rank."""
    last_agreed: str | None
    agreed_steps: int
    tensors: list[DifferingTensor]
    text: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.cause is not None

    def __str__(self) -> str:
        return self.text.rstrip("\n")


class FoundOp(NamedTuple):
    cause: Cause | None
    positions: list[int | None]
    input: str | None
    text: str


@dataclass(frozen=True)
class OddReplica:
    """A tensor that is not the same on all ranks that should have the same."""

    key: str
    ranks: list[int]
    """The global ranks that differ from the majority, or all of them if there is no majority."""
    has_majority: bool
