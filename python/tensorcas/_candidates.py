"""Where the inputs of a minifier's candidate come from. The core makes these, and they pickle."""

from typing import NamedTuple


class Cut(NamedTuple):
    dimension: int
    start: int
    length: int


class Source(NamedTuple):
    value: int
    before_op: int
    """The position of the op before which to take the value."""
    cuts: list[Cut]
    fill: int
    """0 keeps the values, 1 makes them zeros, 2 ones, and 3 rounds them."""
