"""Runs Python in a new process without paying for `import torch` each time.

A server imports the slow modules once, and forks for each request. The child gets the caller's
environment and folder, and ends as any Python process does, with its exit handlers. It cannot
show what happens during those imports, and ignores variables that only they read.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading

COMPILER = ("torch._dynamo", "torch._inductor.compile_fx")
"""An optimizer imports most of these too."""
_TRAINERS = ("accelerate", "lightning", "transformers.trainer")
"""Importing these changes PyTorch's state, so they have a server of their own."""

# Tests change os.environ, and the first one to need a server must not shape it for the others.
_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("TORCHINDUCTOR_", "TENSORCAS_COMPILE_CACHE"))
} | {"CXX": "g++"}


class Process:
    """Like subprocess.Popen for `python ARGUMENTS`, which are a script or `-c CODE`.

    Without `preload`, the process has imported torch alone. Otherwise it has those
    modules too, and any that earlier processes asked for.
    """

    def __init__(self, *arguments, preload=(), env=None, stdout=None):
        self.arguments = [*map(str, arguments)]
        with contextlib.ExitStack() as files:
            self._outputs = [files.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
            self._files = files.pop_all()
        out, err = (each.fileno() for each in self._outputs)
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = [self.arguments, preload, dict(os.environ) | (env or {}), os.getcwd()]  # noqa: PTH109
        with theirs:
            descriptors = [theirs.fileno(), stdout or out, err]
            server = _server(bool(preload), any(map(_TRAINERS.__contains__, preload)))
            socket.send_fds(server, [json.dumps(request).encode()], descriptors)
        self._pid = int(self._channel.recv(32))

    def fileno(self):
        """This becomes readable when the process has ended."""
        return self._channel.fileno()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def wait(self, timeout=300):
        with self._channel, self._files:
            self._channel.settimeout(timeout)
            try:
                status = int(self._channel.recv(32))
            except BaseException:
                self.kill()
                raise
            for each in self._outputs:
                each.seek(0)
            printed = [each.read() for each in self._outputs]
        return subprocess.CompletedProcess(self.arguments, status, *printed)


def run(*arguments, **options):
    return Process(*arguments, **options).wait()


@functools.cache
def _server(preloads, has_trainers):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno())]
        server = subprocess.Popen(
            command, env=_ENVIRONMENT, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
        )
    atexit.register(server.wait)
    atexit.register(ours.shutdown, socket.SHUT_RDWR)  # That ends it.
    return ours


def _report_the_end(pid, channel):
    with channel:
        channel.send(b"%d" % pid)
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve(requests):
    """Returns only in a child, with the arguments to run."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 3)
        if not request:
            os._exit(0)
        arguments, preload, environment, folder = json.loads(request)
        for module in ("torch", *preload):
            importlib.import_module(module)
        gc.freeze()  # Or each child would go through all those objects as it ends.
        channel, out, err = descriptors
        if (pid := os.fork()) == 0:
            requests.close()
            os.dup2(out, 1)
            os.dup2(err, 2)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            for each in descriptors:
                os.close(each)
            return arguments
        os.close(out)
        os.close(err)
        threading.Thread(target=_report_the_end, args=(pid, socket.socket(fileno=channel))).start()


if __name__ == "__main__":
    first, *rest = _serve(socket.socket(fileno=int(sys.argv[1])))
    if "OMP_NUM_THREADS" in os.environ:
        sys.modules["torch"].set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")
