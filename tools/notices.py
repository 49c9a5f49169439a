"""Gathers, from the installed packages, the licence notice of all that a wheel holds of others.

    python tools/notices.py BUILD/dependencies.txt FOLDER

CMake writes that list: on each line a name, and a file of that dependency. Run this with the
Python that built the wheel. It fails if a notice cannot be found.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import files
from pathlib import Path

COMMON_LICENCE = re.compile(r"/usr/share/common-licenses/[\w.+-]*\w")


def debian_notice(file: Path) -> str:
    """The copyright file of the package that owns a file, and the licences that it refers to."""
    query = ["dpkg-query", "--search", file.resolve()]
    owner = subprocess.run(query, capture_output=True, text=True, check=False)
    if owner.returncode != 0:
        sys.exit(f"There is no licence notice for {file}: it belongs to no Debian package")
    notice = Path("/usr/share/doc", owner.stdout.split(":")[0], "copyright").read_text()
    for licence in sorted(set(COMMON_LICENCE.findall(notice))):
        notice += f"\n\n{licence}:\n\n{Path(licence).read_text()}"
    return notice


def header_notice(header: Path) -> str:
    """The comment that opens a header, with the Apache licence if it refers to that."""
    comment = re.match(r"\s*(/\*.*?\*/|(//[^\n]*\n)+)", header.read_text(), re.DOTALL)
    if not comment or "Copyright" not in comment[1]:
        sys.exit(f"{header} does not start with a licence notice")
    notice = comment[1] + "\n"
    if "Apache" in notice:
        notice += "\n" + Path("/usr/share/common-licenses/Apache-2.0").read_text()
    return notice


def cuda_notices(runtime: Path) -> Iterator[tuple[str, str]]:
    """For a toolkit from NVIDIA's installer, from its Python packages, or from apt."""
    library = runtime.resolve()
    licences = [
        licence
        for folder in library.parents[:4]
        for pattern in ("EULA.txt", "nvidia_cuda_runtime*/licenses/*")
        for licence in (*folder.glob(pattern), *folder.glob(f"dist-info/{pattern}"))
    ]
    yield "cuda-runtime", licences[0].read_text() if licences else debian_notice(library)


def nanobind_notices() -> Iterator[tuple[str, str]]:
    installed = {file.name: Path(file.locate()) for file in files("nanobind")}
    yield "nanobind", installed["LICENSE"].read_text()
    yield "robin-map", header_notice(installed["robin_map.h"])


def main(dependencies: Path, folder: Path) -> None:
    notices = dict(nanobind_notices())
    for line in dependencies.read_text().splitlines():
        name, file = line.split(" ", 1)
        if name == "cuda":
            notices.update(cuda_notices(Path(file)))
        else:
            notices[name] = debian_notice(Path(file))
    folder.mkdir(parents=True)
    for name, notice in notices.items():
        (folder / f"{name}.txt").write_text(notice)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
