"""A real redis-server on the loopback interface, for as long as a test needs it."""

import contextlib
import itertools
import random
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

PASSWORD = "dummy"


# These lie below the ports that the kernel gives to outgoing connections, one of which could
# otherwise take a port before its server has started.
_PORTS = itertools.cycle(random.SystemRandom().sample(range(20000, 32000), 1000))


def free_port():
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", next(_PORTS)))
            return probe.getsockname()[1]


class RedisServer:
    def __init__(self, folder, **settings):
        import redis

        program = shutil.which("redis-server", path=Path(sys.executable).parent) or "redis-server"
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/1"
        options = {"bind": "127.0.0.1", "port": self.port, "requirepass": PASSWORD, "save": ""}
        options |= {name.replace("_", "-"): value for name, value in settings.items()}
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.process = subprocess.Popen([program, *words], cwd=folder, stdout=subprocess.DEVNULL)
        self.client = redis.Redis.from_url(self.url)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise RuntimeError("redis-server did not start")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.close()
        self.process.kill()
        self.process.wait()
