"""Kills a training script at random points, and starts it again until it gets to its end."""

import itertools
import os
import random
import signal
import sys

THOROUGH = "TENSORCAS_THOROUGH" in os.environ
_LAST_WORDS = "killed on purpose"
_EVENTS = ("open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink")


def arm(folder):
    """In the script: die before the Nth thing that any thread does to a file in the folder."""
    last = int(os.environ["KILL_AT"])
    count = itertools.count(1)

    def watch(event, arguments):
        if event in _EVENTS and str(folder) in str(arguments[:2]) and next(count) == last:
            os.write(2, _LAST_WORDS.encode())
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def survive(start, kills, events, check=lambda: None):
    """Return the runs of `start()`, of which the last was not killed.

    Each is killed within its first `events`, which should span about two saves.
    """
    seed = random.randrange(1 << 32) if THOROUGH else 0
    print("the seed of the kills is", seed)
    points = random.Random(seed)
    runs = []
    for left in range(kills * (5 if THOROUGH else 1), -1, -1):
        os.environ["KILL_AT"] = str(points.randint(events // 8, events) if left else 0)
        try:
            runs.append(start())
        finally:
            del os.environ["KILL_AT"]
        if runs[-1].returncode == 0:
            break
        assert _LAST_WORDS in runs[-1].stderr, runs[-1].stderr[-5000:]
        check()
    assert len(runs) > 2, "it was hardly killed"
    return runs
