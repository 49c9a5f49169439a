"""Runs the examples in a page of the manual, and compares what they print with what the page shows.

CONTRIBUTING.md says which blocks run. As a program, this writes the real output into the pages:

    python tests/python/manual.py docs/tutorial.md
"""

import contextlib
import io
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import fork_server
import torch

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "KiB": 2**10, "MiB": 2**20}
SIZE = re.compile(rf"([\d.]+) ({'|'.join(UNITS)})\b")
FRACTION = re.compile(r"\d+\.\d+")
TIME_OR_RANDOM_NAME = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|[0-9a-f]{32,}")


def run_manual(page):
    """Runs the page in the current folder, and fails at the first output that it misstates."""
    for block, printed in outputs_of((ROOT / page).read_text()):
        assert agree(block[3], printed), (
            f"{page} shows\n{block[3]}\nbut the example prints\n{printed}\n"
            f"If that is right, run: .venv/bin/python tests/python/manual.py {page}"
        )


def agree(shown, printed):
    """Sizes may be off by a factor of two, since codecs change, and fractions by 5%."""
    (words, sizes, fractions), other = _split(shown), _split(printed)
    return (
        words == other[0]
        and all(a <= 2 * b and b <= 2 * a for a, b in zip(sizes, other[1], strict=True))
        and all(math.isclose(a, b, rel_tol=0.05) for a, b in zip(fractions, other[2], strict=True))
    )


def _split(text):
    text = TIME_OR_RANDOM_NAME.sub("<any>", text)
    sizes = [float(number) * UNITS[unit] for number, unit in SIZE.findall(text)]
    text = SIZE.sub("<size>", text)
    fractions = [float(number) for number in FRACTION.findall(text)]
    return FRACTION.sub("<fraction>", text).split(), sizes, fractions


def outputs_of(text):
    """Runs each example, and yields each block that shows output, with what it ought to show."""
    torch.manual_seed(0)
    variables, printed = {}, None
    for block in BLOCK.finditer(text):
        language, title, body = block.groups()
        if language == "python" and title:
            Path(title).write_text(body)
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(body, "example.py", "exec"), variables)
            printed = output.getvalue()
        elif title == "Output":
            yield block, printed
        elif language == "console":
            yield block, _transcript(re.findall(r"^\$ (.*)", body, re.MULTILINE))
    assert printed is not None, "the page has no example in Python"


def _transcript(commands):
    """A command may fail only if the page goes on to show its status."""
    transcript, status = "", 0
    for command, following in zip(commands, [*commands[1:], None], strict=True):
        status, printed = (0, f"{status}\n") if command == "echo $?" else _run(command)
        assert status == 0 or following == "echo $?", f"{command} failed:\n{printed}"
        transcript += f"$ {command}\n{printed}"
    return transcript.replace(f"{Path.cwd()}/", "")


def _run(command):
    """Returns the status and the output, with what went to stderr only if it has failed."""
    if command.startswith("python "):
        result = fork_server.run(*shlex.split(command)[1:], preload=fork_server.COMPILER)
    else:
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        result = subprocess.run(
            command, shell=True, env=environment, capture_output=True, text=True, timeout=300
        )
    return result.returncode, result.stdout + (result.stderr if result.returncode else "")


def refresh(path):
    text = path.read_text()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        outputs = list(outputs_of(text))
    for block, printed in reversed(outputs):
        text = text[: block.start(3)] + printed + text[block.end(3) :]
    path.write_text(text)


if __name__ == "__main__":
    for page in sys.argv[1:]:
        refresh(Path(page))
