"""Forks the ranks of a job on this host, over loopback, with the variables that torchrun sets."""

import importlib.util
import select
import subprocess

import fork_server
import pytest
import torch

PRELOAD = (
    *fork_server.COMPILER,
    "pytest",
    "torch.distributed.checkpoint.state_dict",
    "torch.distributed.fsdp",
)
with_deepspeed = pytest.mark.skipif(
    importlib.util.find_spec("deepspeed") is None,
    reason="DeepSpeed is not installed; `make soak` runs it",
)


def run_ranks(ranks, script, *arguments, preload=()):
    """Returns the first failure's status, or 0. A rank that fails takes the others with it."""
    meeting = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(meeting.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    running, ended = [], []
    try:
        for rank in map(str, range(ranks)):
            env = shared | {"RANK": rank, "LOCAL_RANK": rank}
            running.append(
                fork_server.Process(script, *arguments, preload=(*PRELOAD, *preload), env=env)
            )
        while running and not any(each.returncode for each in ended):
            ready = select.select(running, [], [], 600)[0]
            assert ready, "the job hangs"
            running.remove(ready[0])
            ended.append(ready[0].wait())
    finally:
        for each in running:
            each.kill()
            ended.insert(0, each.wait())
    stdout, stderr = (
        "".join(getattr(each, name) for each in ended) for name in ("stdout", "stderr")
    )
    return subprocess.CompletedProcess(script, ended[-1].returncode, stdout, stderr)
