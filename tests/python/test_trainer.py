"""An interrupted Hugging Face run ends with the weights of an unbroken one."""

import sys
from pathlib import Path

import pytest
import tensorcas
import torch
from forked_ranks import run_ranks

transformers = pytest.importorskip("transformers", reason="transformers is not installed")
peft = pytest.importorskip("peft", reason="PEFT is not installed")
from tensorcas.transformers import StoreCheckpoints  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(torch|peft|transformers)")


class Interrupt(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise InterruptedError


def train(folder, lora, callbacks=(), resume=None, **options):
    transformers.set_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64,
        n_positions=16,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = transformers.GPT2LMHeadModel(config)
    if lora:
        model = peft.get_peft_model(
            model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
        )
    data = [{"input_ids": row, "labels": row} for row in torch.randint(64, (24, 16))]
    arguments = transformers.TrainingArguments(
        str(folder),
        max_steps=10,
        save_steps=2,
        per_device_train_batch_size=4,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data, eval_dataset=data[:4], callbacks=list(callbacks)
    )
    trainer.train(resume)
    return tensorcas.digest(torch.nn.utils.parameters_to_vector(model.parameters()))


@pytest.mark.parametrize("lora", [False, True])
def test_it_resumes(store, tmp_path, lora):
    output = tmp_path / "output"
    assert StoreCheckpoints(store, "trainer/").restore(output) is None
    with pytest.raises(InterruptedError):
        train(output, lora, [StoreCheckpoints(store, "trainer/"), Interrupt(5)])
    assert store.names() == ["trainer/checkpoint-2", "trainer/checkpoint-4"]
    assert not list(output.glob("checkpoint-*"))

    callback = StoreCheckpoints(store.path, "trainer/")
    resumed = train(output, lora, [callback, Interrupt(0)], callback.restore(output))
    assert resumed == train(tmp_path / "unbroken", lora)
    assert not list(output.glob("checkpoint-*"))
    assert any("lora" in key for key in store.load("trainer/checkpoint-10")) == lora


def test_the_best_checkpoint_outlasts_a_limit_and_a_restart(store, tmp_path):
    # Taking the highest loss for the best makes that the first checkpoint.
    options = {"eval_strategy": "steps", "eval_steps": 2, "save_total_limit": 2}
    options |= {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    options |= {"greater_is_better": True}
    output, callback = tmp_path / "output", StoreCheckpoints(store, "trainer/")
    with pytest.raises(InterruptedError):
        train(output, False, [callback, Interrupt(7)], **options)
    output.rename(tmp_path / "lost")
    resumed = train(output, False, [callback], callback.restore(output), **options)
    assert resumed == train(tmp_path / "unbroken", False, **options)
    assert store.names() == [f"trainer/checkpoint-{step}" for step in (2, 8, 10)]


def test_two_ranks_resume(store, tmp_path):
    job = run_ranks(2, __file__, store.path, tmp_path, preload=["transformers.trainer", "peft"])
    assert job.returncode == 0, job.stderr[-5000:]
    assert store.names() == ["trainer/checkpoint-8", "trainer/checkpoint-10"]
    assert not list(tmp_path.glob("output/checkpoint-*"))


def resume_as_a_rank(store, folder):
    options = {"ddp_backend": "gloo", "save_total_limit": 2}
    output = folder / "output"
    unbroken = train(folder / "unbroken", False, **options)
    assert torch.distributed.get_world_size() == 2
    with pytest.raises(InterruptedError):
        train(output, False, [StoreCheckpoints(store, "trainer/"), Interrupt(5)], **options)
    callback = StoreCheckpoints(store, "trainer/")
    restored = callback.restore(output)
    assert {path.name for path in Path(restored).glob("rng*")} == {
        "rng_state_0.pth",
        "rng_state_1.pth",
    }
    assert train(output, False, [callback, Interrupt(0)], restored, **options) == unbroken


if __name__ == "__main__":
    resume_as_a_rank(sys.argv[1], Path(sys.argv[2]))
