"""Which rank: replicas_job.py has the faults, and what each rank must find."""

from pathlib import Path

import torch
from forked_ranks import run_ranks
from small_gpt2 import small_gpt2
from tensorcas import capture


def test_every_rank_names_the_odd_one(store, folder, tmp_path):
    torch.save(small_gpt2(), model := tmp_path / "model.pt")
    job = Path(__file__).with_name("replicas_job.py")
    result = run_ranks(4, job, folder, model, preload=["transformers.models.gpt2.modeling_gpt2"])
    assert result.returncode == 0, result.stderr
    (found,) = capture.diverge(store, "a", "b").tensors
    assert (found.key, found.rank) == ("model/0.bias.exp_avg", 3)


def test_a_single_process_has_nothing_to_differ_from():
    assert capture.check_replicas(torch.nn.Linear(2, 2)) == []
