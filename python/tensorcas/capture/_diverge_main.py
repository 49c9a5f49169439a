"""Compares a trace with its replay, for `tensorcas diverge`, which has checked the arguments."""

import dataclasses
import json
import sys

from .._store import Store
from ._diverge import OpDivergence, diverge


def summary_of(found: OpDivergence) -> dict[str, object]:
    """Return what --json prints."""
    op: dict[str, object] | None = None
    if found.op is not None:
        op = {"name": found.op.name, **found.op.origin._asdict()}
        del op["position"]
    size = None
    if measured := found.measure():  # JSON has no infinity.
        size = dataclasses.asdict(measured) | {"largest": min(measured.largest, sys.float_info.max)}
    where = {"op": op, "positions": found.positions, "input": found.input}
    return {"cause": found.cause, **where, "difference": size}


def main(folder: str, name: str, device: str, style: str, *allow: str) -> int:
    found = diverge(Store(folder), name, device=device or None, allow=allow)
    assert isinstance(found, OpDivergence)
    print(json.dumps(summary_of(found), indent=2) if style == "json" else found)
    return int(bool(found))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception as error:  # Python's own status for it would say that the runs differ.
        print(f"tensorcas: {error}", file=sys.stderr)
        sys.exit(2)
