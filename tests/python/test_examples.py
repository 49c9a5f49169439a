import re
import subprocess
import sys
from pathlib import Path

import fork_server
import pytest

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples/finetune.py"


def test_the_demo_runs_on_a_real_model(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")  # Or it would download the model again.
    options = ["--device=cpu", "--checkpoints=2", "--steps=1"]
    demo = fork_server.run(DEMO, *options, preload=["transformers.models.gpt2.modeling_gpt2"])
    assert demo.returncode == 0 and "match bit for bit" in demo.stdout, demo.stderr


def test_a_generating_process_follows_a_trainer(monkeypatch, tmp_path):
    import transformers

    monkeypatch.delenv("XDG_CACHE_HOME")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.save_pretrained(tmp_path)
    config = transformers.GPT2Config(n_positions=64, n_embd=16, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    example, options = ROOT / "examples/follow.py", [f"--model={tmp_path}", "--steps=21"]
    result = fork_server.run(example, *options, preload=["transformers.models.gpt2.modeling_gpt2"])
    assert result.returncode == 0, result.stderr
    assert "run/21: read" in result.stdout and "bit for bit" in result.stdout


@pytest.mark.gpu
def test_the_demo_picks_a_gpu_and_its_frozen_base_leaves_it_once():
    command = [sys.executable, DEMO, "--model=tiny", "--checkpoints=3"]
    printed = subprocess.check_output(command, text=True)
    assert "match bit for bit" in printed
    summary = printed.split("The frozen base")[1]
    frozen, first, later = (int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", summary)[:3])
    trained = 3 * 4 * (12 * 64 * 64 + 13 * 64)  # A block of width 64, and its two moments.
    assert 0.5 * trained < later < 0.9 * trained  # They are encoded on the GPU.
    assert first > later + 0.75 * frozen
