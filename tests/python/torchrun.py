"""Starts the ranks of a job on this host, over loopback."""

import os
import subprocess
import sys

from redis_server import free_port


def torchrun(ranks, script, *arguments, **options):
    """`options` are those of subprocess.run."""
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address]
    return subprocess.run(
        list(map(str, [*launcher, script, *arguments])),
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        text=True,
        **{"check": False, "capture_output": True, "timeout": 300} | options,
    )
