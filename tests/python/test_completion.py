"""Types into real shells on a pseudo-terminal, presses Tab, and looks at what the line became."""

import os
import pty
import select
import shutil
import subprocess

import pytest
import tensorcas
import torch
from test_cli import PROGRAM, run

SHELLS = {
    "bash": (["--norc", "--noprofile"], "source <(tensorcas completion bash)"),
    "zsh": (["--no-rcs"], "autoload compinit; compinit -u -D; source <(tensorcas completion zsh)"),
    "fish": (["--no-config"], "tensorcas completion fish | source"),
}
HOSTILE = "odd $(touch ran) `touch ran`; 'a'"
TYPED_AND_COMPLETED = {
    "imp\t": ["import"],
    "ls checkp\t": ["ls", "checkpoints/"],
    "ls ~/checkpoints ru\t": ["ls", "~/checkpoints", "run/"],
    "prune checkpoints '' --keep-l\t": ["prune", "checkpoints", "", "--keep-last"],
    "show checkpoints ru\t\t": ["show", "checkpoints", "run/step-1"],
    "show checkpoints epoch=1-\t": ["show", "checkpoints", "epoch=1-loss=0.5"],
    "show checkpoints od\t": ["show", "checkpoints", HOSTILE],
    "show checkpoints 'epo\t": ["show", "checkpoints", "epoch=1-loss=0.5"],
    "rm checkpoints --traces b\t": ["rm", "checkpoints", "--traces", "bad-step"],
    "repro s3://b/c t --failure non\t": ["repro", "s3://b/c", "t", "--failure", "non-finite"],
    "cache 'my cache' ev\t": ["cache", "my cache", "evict"],
}
# In the place of the program, this notes the words of the finished line.
RECORDER = f"""#!/bin/sh
case $1 in completion | __complete) exec "{PROGRAM}" "$@" ;; esac
printf '%s\\n' "$@" > "$HOME/words"
echo "RECORDED"
"""


@pytest.fixture
def home(tmp_path):
    store = tensorcas.Store(tmp_path / "checkpoints")
    for name in ("run/step-1", "epoch=1-loss=0.5", HOSTILE, "bell\a"):
        store.save(name, torch.ones(1))
    with tensorcas.capture.record(store, "bad-step"):
        torch.ones(1).neg()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tensorcas").write_text(RECORDER)
    (tmp_path / "bin/tensorcas").chmod(0o755)
    return tmp_path


def read_until(screen, marker):
    shown = b""
    while marker not in shown:
        assert select.select([screen], [], [], 120)[0], shown
        shown += screen.read(4096)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(shell, home):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    options, setup = SHELLS[shell]
    environment = {"HOME": home, "PATH": f"{home}/bin:{os.environ['PATH']}", "TERM": "dumb"}
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "r+b", 0) as screen, os.fdopen(theirs, "r+b", 0) as terminal:
        process = subprocess.Popen(
            ["setsid", "--ctty", shell, *options, "-i"],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            cwd=home,
            env=environment,
        )
        try:
            screen.write(f"{setup}\n".encode())
            for typed, completed in TYPED_AND_COMPLETED.items():
                screen.write(f"tensorcas {typed}\n".encode())
                read_until(screen, b"RECORDED")
                words = (home / "words").read_text().replace(str(home), "~").splitlines()
                # At the end of a line, zsh takes back the slash that it has added to a folder.
                assert words in (completed, [*completed[:-1], completed[-1].rstrip("/")])
        finally:
            process.kill()
            process.wait()
    assert not (home / "ran").exists()


def test_completing_creates_no_store_and_prints_no_control_character(home):
    assert run("__complete", f"tensorcas show {home}/absent ") == "names\t\n"
    assert not (home / "absent").exists()
    assert run("__complete", f"tensorcas show {home}/checkpoints bel") == "names\tbel\n"
