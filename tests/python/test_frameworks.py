"""A run that is killed and resumed ends with the weights of one that was not."""

import os
from pathlib import Path

import fork_server
import tensorcas

LOOP = Path(__file__).parents[2] / "examples/resume.py"


def test_a_plain_loop_survives_kill_9(tmp_path):
    def start(name, **options):
        return fork_server.Process(LOOP, tmp_path / name, preload=fork_server.COMPILER, **options)

    unbroken = start("a").wait().stdout.splitlines()
    reading, writing = os.pipe()
    victim = start("b", stdout=writing)
    os.close(writing)
    with os.fdopen(reading) as lines:
        next(line for line in lines if line.startswith("step 70"))
        victim.kill()
    victim.wait()
    resumed = start("b").wait().stdout.splitlines()
    assert resumed[0].startswith("resuming after step")
    assert resumed[-1].startswith("weights")
    assert resumed[-1] == unbroken[-1]
    # The last prune keeps three, and misses up to five saves that have not committed by then.
    assert len(tensorcas.Store(tmp_path / "b").names()) <= 8
