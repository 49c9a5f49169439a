"""The pause and the bytes written when the Hugging Face Trainer saves a checkpoint."""

import contextlib
import io
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import tensorcas
import tokenizers
import torch
import transformers
from harness import GB, compare, disk_usage, row, touch_memory
from tensorcas.transformers import StoreCheckpoints, use_store

SAVES = 5
WORDS = 8192


def bytes_written() -> int:
    """What this process has sent towards the disk, whether or not it was deleted again."""
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields["write_bytes"])


class Pauses(transformers.TrainerCallback):
    """Times all that lies between two steps. Each step lasts until the last save has finished."""

    def __init__(self, store: tensorcas.Store | None) -> None:
        self.store = store
        self.seconds: list[float] = []
        self.ended = 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = state.global_step <= SAVES
        self.ended = time.perf_counter()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step > 0:
            self.seconds.append(time.perf_counter() - self.ended)
            while self.store and f"run/checkpoint-{state.global_step}" not in self.store:
                time.sleep(0.01)


def small_gpt2() -> torch.nn.Module:
    sizes = {"vocab_size": WORDS, "n_positions": 8, "n_embd": 512, "n_layer": 2, "n_head": 8}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def small_lora() -> torch.nn.Module:
    adapter = peft.LoraConfig(r=64, target_modules="all-linear", fan_in_fan_out=True)
    return peft.get_peft_model(small_gpt2(), adapter)


def deep_lora() -> torch.nn.Module:
    """The shapes of SmolLM2-135M, whose adapter has as many tensors as that of a 7B model."""
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
    layers = {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
    tokens = {"bos_token_id": 0, "eos_token_id": 0, "tie_word_embeddings": True}
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **layers, **tokens))
    return peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear"))


def train(folder: Path, new_model: Callable[[], Any], route: str) -> tuple[float, int, int]:
    """Return the median pause, the bytes written, and those that are kept."""
    store = None if route == "stock" else tensorcas.Store(folder / "store")
    pauses = Pauses(store)
    transformers.set_seed(0)
    model = new_model()
    numbers = range(model.config.vocab_size)
    words = tokenizers.models.WordLevel({f"word{n}": n for n in numbers}, "word0")
    arguments = transformers.TrainingArguments(
        str(folder / "out"),
        max_steps=SAVES + 1,
        per_device_train_batch_size=2,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": ids, "labels": ids} for ids in torch.randint(WORDS, (16, 8))],
        processing_class=transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(words), bos_token="word0", eos_token="word0"
        ),
        data_collator=transformers.default_data_collator,
        callbacks=[pauses],
    )
    if store and route == "direct":
        use_store(trainer, store, "run/")
    elif store:
        trainer.add_callback(StoreCheckpoints(store, "run/"))
    touch_memory(GB // 2)
    before = bytes_written()
    with contextlib.redirect_stdout(io.StringIO()):
        trainer.train()
    written = bytes_written() - before
    kept = disk_usage(folder / ("store" if store else "out"))
    shutil.rmtree(folder)
    return statistics.median(pauses.seconds), written, kept


def run(folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    works = {
        "full fine-tune": small_gpt2,
        "LoRA, 2 layers": small_lora,
        "LoRA, 30 layers": deep_lora,
    }
    for work, new_model in works.items():
        routes = ("direct", "stock", "import")
        direct, stock, imported = (train(folder / route, new_model, route) for route in routes)
        pauses = {"": direct[0], "the stock Trainer": stock[0], "`StoreCheckpoints`": imported[0]}
        compare(f"{work}, {stock[2] / SAVES / 1e6:.0f} MB: pause", pauses)
        for peer, theirs in [("what is stored", direct[2]), ("the stock Trainer", stock[1])]:
            ratio = f"{direct[1] / theirs:.2f}x the bytes"
            row(
                f"{work}: written",
                f"{direct[1] / 1e6:.0f} MB",
                peer,
                f"{theirs / 1e6:.0f} MB",
                ratio,
            )
