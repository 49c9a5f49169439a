"""Debugs training: records a step as a trace of ATen ops, replays it, and shrinks it to a repro.

It also finds the step, the rank and the op at which two runs diverge.
"""

from .. import _core
from .._arguments import text
from .._divergences import DifferingTensor, OddReplica, StepDivergence
from .._store import StoreLike, as_store, existing_store
from . import compiled_autograd
from ._diverge import Difference, OpDivergence, diverge
from ._failures import Compiled, Failure, NonFinite, OnDevice, Raises
from ._fingerprint import fingerprint, fingerprint_names, remove_fingerprints
from ._guard import Guard
from ._record import Recording, record
from ._replicas import check_replicas
from ._trace import Trace, load

__all__ = [
    "Compiled",
    "Difference",
    "DifferingTensor",
    "Failure",
    "Guard",
    "NonFinite",
    "OddReplica",
    "OnDevice",
    "OpDivergence",
    "Raises",
    "Recording",
    "StepDivergence",
    "Trace",
    "check_replicas",
    "compiled_autograd",
    "diverge",
    "fingerprint",
    "fingerprint_names",
    "load",
    "names",
    "record",
    "remove",
    "remove_fingerprints",
]


def names(store: StoreLike, prefix: str = "") -> list[str]:
    """Return the names of the traces in the store, oldest first."""
    return [
        each.name for each in as_store(store)._core.records(text("prefix", prefix), _core.TRACES)
    ]


def remove(store: StoreLike, name: str) -> None:
    """Remove a trace. `gc` then frees its space."""
    existing_store(store)._core.remove(text("name", name), _core.TRACES)
