import os
import subprocess
import sys
import textwrap

# By default PyTorch's idle threads spin, which starves a test while other work has the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import fork_server
import pytest
import tensorcas
import torch
from gpus import ON_STAND_IN
from redis_server import RedisServer


def pytest_runtest_setup(item):
    if item.get_closest_marker("stand_in") and not ON_STAND_IN:
        pytest.skip("it needs the stand-in for CUDA; `make test-cuda` runs it")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        assert "TENSORCAS_REQUIRE_GPU" not in os.environ, "there is no usable GPU"
        pytest.skip("there is no GPU; `make test-cuda` runs it on the stand-in")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith(("TORCHINDUCTOR_REDIS", "TENSORCAS_COMPILE_CACHE")):
            monkeypatch.delenv(name)


@pytest.fixture
def one_thread(monkeypatch):
    """For tiny models, on which PyTorch's other threads only spin. Forked processes follow suit."""
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(folder):
    return tensorcas.Store(folder)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def in_new_process(folder, request):
    """Runs code with `store`, `tensorcas` and `torch` defined, and returns what it prints."""

    def run(code, status=0, preload=()):
        prologue = "import sys, torch, tensorcas\nstore = tensorcas.Store(sys.argv[1])\n"
        arguments = ["-c", prologue + textwrap.dedent(code), folder]
        if request.node.get_closest_marker("gpu"):  # These tests are about how CUDA starts.
            command = [sys.executable, *arguments]
            result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        else:
            result = fork_server.run(*arguments, preload=preload)
        assert result.returncode == status, result.stderr
        return result.stdout.strip()

    return run


def pytest_report_header():
    if ON_STAND_IN:
        return "CUDA is the stand-in from tests/emulation: nothing runs on a GPU"
    return None
