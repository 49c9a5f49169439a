"""Shrinks a trace and writes its repro, for `tensorcas repro`, which has checked the arguments."""

import json
import sys
from pathlib import Path

from .._store import Store
from ..errors import Error, InvalidArgumentError
from . import Compiled, Failure, NonFinite, OnDevice, Raises, load


def main(
    folder: str, name: str, out: str, kind: str, against: str, style: str, *allow: str
) -> None:
    if Path(out, "repro.py").exists():
        raise InvalidArgumentError(f"{out!r} holds a repro already; choose another folder")
    failures: dict[str, Failure] = {
        "non-finite": NonFinite(),
        "exception": Raises(),
        "compiled": Compiled(against or "inductor"),
        "device": OnDevice(against or "cuda"),
    }
    small = load(Store(folder), name, allow=allow).minify(failures.get(kind))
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
