"""GPUs on which the kernels cannot run. Their tensors pass through the host, within its budget."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.stand_in]

REASONS = {
    "WITHOUT_CODE": "no kernel image",
    "FAULTY": "wrong answer",
    "OLD_DRIVER": "CUDA",
    "ROCM": "not an NVIDIA",
}


@pytest.mark.parametrize("cause", REASONS)
def test_everything_works_in_bounded_memory_with_one_warning(folder, monkeypatch, cause):
    if cause == "OLD_DRIVER":
        monkeypatch.setenv("STAND_IN_KEEPS_CORE", "1")
    command = [sys.executable, Path(__file__).with_name("gpu_fallback_job.py"), folder, cause]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert max(report["peaks"]) < 48, "MiB for a state of 96"
    (warning,) = report["warnings"]
    assert "cuda:0" in warning and REASONS[cause] in warning
