"""A trainer or a follower for test_urls.py. It kills itself before its KILL_AT-th request.

follow_job.py ROLE URL STORAGE_OPTIONS FOLDER STEPS KILL_AT
"""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import tensorcas
from drifting import digests, drift, new_model
from tensorcas._urls import Storage

WIDTH = 384  # A smaller save to a URL would not rest on the step before.
LONGEST_LEADS = {"model": 2, "names": 7}
"""How many steps the trainer may be ahead of each follower."""


def arm(last):
    """Looking for the next record does not count, since that depends on how long it waits."""
    count = itertools.count(1)

    def dying(method):
        def request(storage, name, *arguments):
            answer = method(storage, name, *arguments)
            is_a_poll = method is get and (answer is None or name.startswith("summaries"))
            if not is_a_poll and next(count) == last:
                os.kill(os.getpid(), signal.SIGKILL)
            return answer

        return request

    get = Storage.get
    for name in ("get", "read", "put", "put_if_absent", "remove"):
        setattr(Storage, name, dying(getattr(Storage, name)))


def steps_seen_by(role, folder):
    return [int(file.suffix[1:]) for file in folder.glob(f"{role}.*")]


def train(store, folder, steps):
    model = new_model(WIDTH)
    state = {"model": model, "step": 0}
    if latest := store.latest("run/"):
        store.load_into(latest, state)
    for step in range(state["step"] + 1, steps + 1):
        for role, lead in LONGEST_LEADS.items():
            while max(steps_seen_by(role, folder), default=0) < step - lead:
                time.sleep(0.01)
        weights = model.state_dict()
        drift(weights.values(), step)
        store.save(f"run/{step}", {"model": weights, "step": step}, meta=digests(weights))
        if step % 8 == 0:
            store.prune("run/", keep_last=1 + step % 3)
            store.gc(grace=0)


def follow(store, folder, steps, role):
    model = new_model(WIDTH, seed=1)
    follower = store.follow(
        "run/", model if role == "model" else None, key="model", poll_seconds=0.02
    )
    while update := follower.fetch():
        update.apply()
        if role == "names":
            model.load_state_dict(update.changed, strict=False)
        assert digests(model.state_dict()) == update.meta, update.name
        step = int(update.name.removeprefix("run/"))
        (folder / f"{role}.{step}").touch()
        if step == steps:
            follower.close()


if __name__ == "__main__":
    role, url, options, folder, steps, kill_at = sys.argv[1:]
    arm(int(kill_at))
    index = Path(folder, f"index-of-{role}")
    store = tensorcas.Store(url, storage_options=json.loads(options), index_dir=index)
    if role == "trainer":
        train(store, Path(folder), int(steps))
    else:
        follow(store, Path(folder), int(steps), role)
