import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ["python", "training", "files", "many-machines", "damage", "capture"]


def test_the_demo_runs_on_a_real_model():
    command = [sys.executable, ROOT / "examples/finetune.py", "--checkpoints=2", "--steps=1"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "bit for bit" in result.stdout


def run_manual(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{page}.md" for page in PAGES)])
def test_the_python_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_manual(page)
