"""Shrinks a trace and writes its repro, for `tensorcas repro`, which has checked the arguments."""

import json
import sys
from pathlib import Path

from .._store import Store
from ..errors import Error, InvalidArgumentError
from . import Compiled, Failure, NonFinite, OnDevice, OpDivergence, Raises, Trace, diverge, load
from ._diverge_main import summary_of
from ._failures import failure_of


def _is_about_divergence(trace: Trace, kind: str, against: str) -> bool:
    """Without a kind, it is for a trace with digests, unless that fails in another way."""
    if kind or not trace._graph.has_digests:
        return kind == "divergence"
    return bool(against) or failure_of(trace, None).judge(trace) is None


def _write_the_diverging_op(found: OpDivergence, out: str, against: str, style: str) -> None:
    if not found and not against:
        raise InvalidArgumentError(f"{found} Name the trace that it differs from with --against")
    script = found.write_repro(out)
    if style == "json":
        print(json.dumps({"script": str(script), **summary_of(found)}, indent=2))
    else:
        side = found._sides[0]
        size = (
            found.measure()
            or "The two results cannot both be made again here, so their distance is unknown."
        )
        print(side.trace._graph.core.describe(side.position), size, f"wrote {script}", sep="\n")


def main(
    folder: str, name: str, out: str, kind: str, against: str, style: str, *allow: str
) -> None:
    if Path(out, "repro.py").exists():
        raise InvalidArgumentError(f"{out!r} holds a repro already; choose another folder")
    store = Store(folder)
    trace = load(store, name, allow=allow)
    if _is_about_divergence(trace, kind, against):
        found = diverge(store, name, against or None, allow=allow)
        if not isinstance(found, OpDivergence):
            raise InvalidArgumentError(f"{against!r} is not a trace; ls --traces lists them")
        _write_the_diverging_op(found, out, against, style)
        return
    failures: dict[str, Failure] = {
        "non-finite": NonFinite(),
        "exception": Raises(),
        "compiled": Compiled(against or "inductor"),
        "device": OnDevice(against or "cuda"),
    }
    small = trace.minify(failures.get(kind))
    script = small.write_repro(out, failures.get(kind))
    ops = [small._graph.core.describe(position) for position in range(len(small.ops))]
    if style == "json":
        report = {"script": str(script), "name": small.name, "ops": ops}
        print(json.dumps({**report, "input_bytes": small.input_bytes}, indent=2))
    else:
        print(*ops, f"wrote {script}, with {small.input_bytes} bytes of inputs", sep="\n")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (Error, OSError) as error:
        sys.exit(f"tensorcas: {error}")
