"""A small run of the Hugging Face Trainer, for tests in this process and in others."""

import contextlib
import os
import sys
import warnings
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import kills
import peft
import tensorcas
import tokenizers
import torch
import transformers
from tensorcas.transformers import StoreCheckpoints, use_store
from transformers.trainer_utils import get_last_checkpoint

# Taking the highest loss for the best makes that the first checkpoint.
BEST = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}
BEST |= {"metric_for_best_model": "loss", "greater_is_better": True, "learning_rate": 1e-2}


class At(transformers.TrainerCallback):
    """Calls a function before each step, and counts the steps."""

    def __init__(self, step=None, function=None):
        self.step, self.function, self.steps = step, function, 0

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            self.function()
        self.steps += 1


def interrupt():
    raise InterruptedError


def model(lora=False):
    transformers.set_seed(0)
    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    base = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(
            **sizes, bos_token_id=0, eos_token_id=0, attn_implementation="eager"
        )
    )
    config = peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
    return peft.get_peft_model(base, config) if lora else base


def tokenizer():
    words = tokenizers.models.WordLevel({f"w{number}": number for number in range(16)}, "w0")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token="w0", pad_token="w0"
    )


def settings(**options):
    usual = {"max_steps": 6, "save_steps": 2, "per_device_train_batch_size": 4, "use_cpu": True}
    return usual | {"report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False} | options


ROWS = torch.randint(16, (16, 8), generator=torch.Generator().manual_seed(0))


def make(
    folder,
    store=None,
    route="direct",
    *,
    lora=False,
    at=(),
    cls=transformers.Trainer,
    extra=(),
    **options,
):
    """With a store, it saves there under "run/". Its `counter` has the steps that it has taken."""
    data = [{"input_ids": row, "labels": row} for row in ROWS]
    counter = At(*at)
    callbacks = [
        counter,
        *([StoreCheckpoints(store, "run/")] if store and route == "import" else []),
    ]
    arguments = transformers.TrainingArguments(str(folder), **settings(**options))
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Or it would use DataParallel.
    parts = {"model": model(lora), "train_dataset": data, "eval_dataset": data[:4]} | dict(extra)
    trainer = cls(args=arguments, callbacks=callbacks, **parts)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.counter = counter
    if store and route == "direct":
        use_store(trainer, store, "run/")
    return trainer


def train(trainer, resume=None):
    """Return the steps that it took, and the digest of its weights."""
    trainer.train(resume_from_checkpoint=resume)
    whole = [getattr(each, "full_tensor", each.detach)() for each in trainer.model.parameters()]
    weights = tensorcas.digest(torch.nn.utils.parameters_to_vector(whole))
    return trainer.counter.steps if hasattr(trainer, "counter") else None, weights


def go_on(trainer):
    return train(trainer, get_last_checkpoint(trainer.args.output_dir))


def killed(root, route):
    trainer = make(root / "out", root / "store", route, max_steps=16, save_total_limit=1)
    kills.arm(root / "out")
    print(*go_on(trainer))


def with_fsdp(trainer):
    """Accelerate turns FSDP on only for accelerators, though it works on a CPU too."""
    import accelerate

    state = trainer.accelerator.state
    state.distributed_type = accelerate.DistributedType.FSDP
    state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=2, state_dict_type="SHARDED_STATE_DICT"
    )
    trainer.is_fsdp_enabled = True
    return trainer


def two_ranks(root):
    def start(name, *arguments, **options):
        trainer = make(root / name, *arguments, ddp_backend="gloo", save_total_limit=2, **options)
        return with_fsdp(trainer) if name.startswith("fsdp") else trainer

    for kind, route in [("ddp", "direct"), ("ddp", "import"), ("fsdp", "direct")]:
        name = f"{kind}-{route}"
        store = tensorcas.Store(root / f"{name}-store")
        _, unbroken = train(start(f"{name}-unbroken"))
        assert torch.distributed.get_world_size() == 2
        try:
            train(start(name, store, route, at=(5, interrupt)))
        except InterruptedError:
            assert train(start(name, store, route), True) == (2, unbroken)
        else:
            raise AssertionError
        if torch.distributed.get_rank() == 0:
            store.export("run/checkpoint-4", root / f"{name}-exported")
        torch.distributed.barrier()
        assert train(start(f"{name}-stock"), str(root / f"{name}-exported")) == (2, unbroken)


def with_deepspeed(root):
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # It would compile.
    config = {"train_micro_batch_size_per_gpu": "auto", "zero_allow_untested_optimizer": True}
    config |= {"zero_optimization": {"stage": 2, "reduce_bucket_size": 1000}}

    def start(name, *arguments, **options):
        options |= {"deepspeed": config, "use_cpu": False, "save_total_limit": 1}
        return make(root / name, *arguments, ddp_backend="gloo", optim="adamw_torch", **options)

    _, unbroken = train(start("unbroken"))
    with contextlib.suppress(InterruptedError):
        train(start("out", root / "store", at=(5, interrupt)))
    resumed = start("elsewhere", root / "store")
    assert train(resumed, True) == (2, unbroken)
    assert isinstance(resumed.model_wrapped, deepspeed.DeepSpeedEngine)


class SlowHub:
    """Stands for the hub's client. It reads a folder only when the Trainer waits for it."""

    def __init__(self):
        self.waiting, self.uploaded = [], {}

    def create_repo(self, *_, **__):
        return SimpleNamespace(repo_id="someone/model")

    def upload_folder(self, folder_path, path_in_repo="", **_):
        self.waiting.append((Future(), path_in_repo, Path(folder_path)))
        return self.waiting[-1][0]

    def finish(self):
        while self.waiting:
            future, path_in_repo, folder = self.waiting.pop(0)
            self.uploaded[path_in_repo] = {
                file.name: file.stat().st_size for file in folder.iterdir()
            }
            future.set_result(None)


def with_the_hub_and_trl(root):
    assert os.environ["HF_ENDPOINT"].startswith("http://127.0.0.1")
    for route in ("direct", "import"):
        hub, store = SlowHub(), tensorcas.Store(root / f"{route}-store")
        transformers.trainer.hf_api = lambda hub=hub: hub
        transformers.trainer.PushInProgress.wait_until_done = lambda _, hub=hub: hub.finish()
        options = {"push_to_hub": True, "hub_strategy": "checkpoint"}
        with warnings.catch_warnings(action="ignore"):
            trainer = make(root / route, store, route, **options)
            trainer.train()
        assert hub.uploaded["last-checkpoint"]["model.safetensors"] > 10_000
        assert len(store.names()) == 3
        assert [each.name for each in (root / route).glob("checkpoint-*")] == ["checkpoint-6"]

    import datasets
    import trl

    def sft(name, **options):
        data = datasets.Dataset.from_dict({"input_ids": ROWS.tolist()})
        arguments = trl.SFTConfig(str(root / name), **settings(bf16=False, **options))
        return trl.SFTTrainer(
            model(lora=True), arguments, train_dataset=data, processing_class=tokenizer()
        )

    store = tensorcas.Store(root / "trl-store")
    first, second = sft("trl"), sft("trl")
    first.add_callback(At(5, interrupt))
    use_store(first, store, "run/")
    try:
        first.train()
    except InterruptedError:
        assert "run/checkpoint-4/adapter_model.safetensors" in store
    store.export("run/checkpoint-4", root / "trl-exported")
    assert {"README.md", "tokenizer.json"} <= {file.name for file in root.glob("trl-exported/*")}
    use_store(second, store, "run/")
    assert train(second, True) == train(sft("trl-unbroken"))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
