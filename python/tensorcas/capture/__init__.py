"""Records a backward pass or a whole step as ATen ops, replays it, and shrinks it to a repro."""

from .. import _core
from .._arguments import text
from .._store import StoreLike, as_store
from . import compiled_autograd
from ._failures import Compiled, Failure, NonFinite, OnDevice, Raises
from ._guard import Guard
from ._record import Recording, record
from ._trace import Trace, load

__all__ = [
    "Compiled",
    "Failure",
    "Guard",
    "NonFinite",
    "OnDevice",
    "Raises",
    "Recording",
    "Trace",
    "compiled_autograd",
    "load",
    "names",
    "record",
    "remove",
]


def names(store: StoreLike, prefix: str = "") -> list[str]:
    """Return the names of traces, oldest first."""
    return [
        each.name for each in as_store(store)._core.records(text("prefix", prefix), _core.TRACES)
    ]


def remove(store: StoreLike, name: str) -> None:
    """Forget a trace. Its bytes stay until `gc`."""
    as_store(store)._core.remove(text("name", name), _core.TRACES)
