"""A trainer, and a second process that generates text with its newest weights.

The trainer saves bf16 weights after every step. The generator fetches each update on a thread while
it goes on generating, and pauses only to apply it.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import tensorcas
import torch
import transformers


def new_model(name: str) -> transformers.PreTrainedModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(max(torch.get_num_threads() // 2, 1))  # The two share this machine.
    return transformers.AutoModelForCausalLM.from_pretrained(name)


def train(location: str, name: str, steps: int) -> None:
    store, model = tensorcas.Store(location), new_model(name).train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
    for step, text in zip(range(1, steps + 1), topics.values(), strict=False):
        batch = tokenizer(text, max_length=64, truncation=True, return_tensors="pt").input_ids
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        weights = {key: each.detach().bfloat16() for key, each in model.named_parameters()}
        store.save(f"run/{step}", weights, meta={"step": step})
        if step % 20 == 0:
            store.prune("run/", keep_last=3)
            store.gc()


def generate(location: str, name: str, trainer: multiprocessing.Process) -> None:
    store, model = tensorcas.Store(location), new_model(name).bfloat16()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("A function is", return_tensors="pt")
    with ThreadPoolExecutor(1) as pool, store.follow("run/", model) as follower:
        while True:
            is_last = not trainer.is_alive()
            fetching = pool.submit(follower.fetch, timeout=0 if is_last else 1)
            while True:
                text = tokenizer.decode(model.generate(**prompt, max_new_tokens=8)[0])
                if fetching.done():
                    break
            if update := fetching.result():
                start = time.perf_counter()
                update.apply()
                pause = time.perf_counter() - start
                print(
                    f"{update.name}: read {update.read_bytes / 1e6:.1f} MB, "
                    f"paused for {pause * 1000:.0f} ms, and generated {text!r} meanwhile"
                )
            if is_last:
                break
    held, saved = model.state_dict(), store.load(store.latest("run/"))
    assert all(torch.equal(held[key], saved[key]) for key in saved)
    print("The generator's weights match the last checkpoint bit for bit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="a folder or a URL; by default a temporary folder")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=10, help=f"at most {len(topics)}")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shared = arguments.store or folder, arguments.model
        trainer = multiprocessing.Process(
            target=train, args=(*shared, arguments.steps), daemon=True
        )
        trainer.start()
        generate(*shared, trainer)
    raise SystemExit(trainer.exitcode)
