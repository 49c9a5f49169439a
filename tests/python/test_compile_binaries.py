"""New processes with empty folders and a real compiler. TENSORCAS_COMPILE_CACHE is the switch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fork_server
import pytest
import torch
from gpus import ON_STAND_IN
from pack_files import packs_in

JOB = Path(__file__).with_name("compile_job.py")
QUICKLY = {"TORCHINDUCTOR_VEC_ISA_OK": "1"}


def job(root, machine, *tasks, **settings):
    (root / machine).mkdir(exist_ok=True)
    folders = dict.fromkeys(
        ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR"], str(root / machine)
    )
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TORCHINDUCTOR_", "TENSORCAS_"))
    }
    environment = (
        inherited
        | folders
        | {"TENSORCAS_COMPILE_CACHE": "store", "CXX": "g++", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
        | settings
    )
    result = subprocess.run(
        [sys.executable, JOB, "probe_less", *tasks],
        env=environment,
        cwd=root,
        capture_output=True,
        text=True,
        check=False,
    )
    return report_of(result)


def forked_job(*tasks, **settings):
    return fork_server.run(
        JOB, "start_late", "probe_less", *tasks, preload=fork_server.COMPILER, env=settings
    )


def report_of(result):
    assert result.returncode == 0 and "CacheWarning" not in result.stderr, result.stderr
    output = json.loads(result.stdout)
    return output | {"compiler_runs": sum("g++" in program for program in output["programs"])}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("compile")


@pytest.fixture(scope="module")
def cold(root):
    return job(root, "cold", "train", "infer", "save_standalone", "triton_kernel")


def test_a_fresh_machine_runs_no_compiler(root, cold):
    assert cold["train"]["right"] and cold["compiler_runs"] > 4
    assert len(packs_in(root / "store")) < 12

    warm = job(root, "fresh", "load_standalone", "train", "triton_kernel", "counters")
    assert (warm["compiler_runs"], warm["train"], warm["load_standalone"]) == (
        0,
        cold["train"],
        True,
    )
    assert (cold["triton_kernel"][1], warm["triton_kernel"]) == (
        False,
        [cold["triton_kernel"][0], True],
    )
    assert not any(each["misses"] or each["errors"] for each in warm["counters"].values())
    assert warm["counters"]["cpp-kernel"]["seconds_saved"] > 0


def test_an_entry_is_a_miss_under_another_capability_even_in_the_same_folder(root, cold):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("this CPU has no second capability")
    other = job(
        root,
        "cold",
        "infer",
        "load_standalone",
        "counters",
        "why",
        ATEN_CPU_CAPABILITY="default",
        **QUICKLY,
    )
    assert other["infer"] and other["counters"]["fx-graph"]["hits"] == 0
    assert "-bit vectors" in other["load_standalone"]
    assert "it was there for another context" in other["why"]
    assert "wanted  ATEN_CPU_CAPABILITY: default" in other["why"]


def test_a_kernel_that_is_cut_off_in_the_folder_is_replaced(root, cold):
    for binary in (root / "cold").rglob("*.main.so"):
        os.truncate(binary, 5000)
    folders = {"TENSORCAS_COMPILE_CACHE": root / "store", "TORCHINDUCTOR_CACHE_DIR": root / "cold"}
    again = report_of(forked_job("train", **{name: str(path) for name, path in folders.items()}))
    assert (again["train"], again["compiler_runs"]) == (cold["train"], 0)


def test_importing_torch_stays_cheap(cold):
    assert not cold["is_loaded_with_torch"]


def test_settings_that_do_not_work_cost_one_warning():
    result = forked_job("multiply", TENSORCAS_COMPILE_CACHE=__file__)
    assert json.loads(result.stdout)["multiply"], result.stderr
    assert result.stderr.count("CacheWarning: the compile cache is off") == 1


@pytest.mark.gpu
@pytest.mark.skipif(ON_STAND_IN, reason="Triton's kernels need a real GPU")
def test_a_graph_for_the_gpu_reaches_a_fresh_machine(tmp_path):
    first, second = (job(tmp_path, machine, "on_a_gpu", "counters", **QUICKLY) for machine in "ab")
    assert first["on_a_gpu"] and second["on_a_gpu"]
    assert second["counters"]["aot-autograd"]["hits"] == 1
    assert not any(each["errors"] for each in second["counters"].values())
