"""A follower of a real model that is trained at 1e-6, and saved as bf16 after every step."""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import safetensors.torch
import tensorcas
import torch
import zstandard
from harness import State, compare, medians, row, seconds, size_of
from series import pretrained, train
from tensorcas._urls import Storage

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from s3_server import BUCKET, S3Server

STEPS = 33
"""Enough for most chains of deltas to end with a whole copy."""
POLLS = 100


def size_row(work: str, ours: float, peer: str, theirs: float) -> None:
    row(work, f"{ours / 1e6:.2f} MB", peer, f"{theirs / 1e6:.2f} MB", f"{ours / theirs:.3f}")


def differences(before: State, after: State) -> tuple[int, int]:
    """Return the elements that have changed, and the size of their XOR under zstd."""
    changed, compressed = 0, 0
    for key in after:
        xor = before[key].view(torch.int16) ^ after[key].view(torch.int16)
        changed += int(xor.count_nonzero())
        compressed += len(zstandard.compress(xor.numpy().data, 1))
    return changed, compressed


def save_run(store: tensorcas.Store) -> None:
    model, before, peers = pretrained(), {}, []
    for step, _ in enumerate(train(model, 1e-6, STEPS, 1)):
        state = {key: each.detach().bfloat16() for key, each in model.named_parameters()}
        store.save(f"run/{step}", state)
        peers += [differences(before, state)] if before else []
        before = state
    changed, xor = map(statistics.mean, zip(*peers, strict=True))
    stored = [store.info(name).stored_bytes for name in store.names()[1:]]
    row("elements that a step changes", f"{2 * changed / size_of(before):.2%}")
    for work, ours in (("median", statistics.median(stored)), ("mean", statistics.mean(stored))):
        size_row(f"stored by a step, {work}", ours, "raw", size_of(before))
        size_row(f"stored by a step, {work}", ours, "XOR and zstd -1, mean", xor)
        size_row(f"stored by a step, {work}", ours, "32-bit indices and values, mean", 6 * changed)


def report_reads(where: str, reads: list[int], stored: list[int]) -> None:
    work = f"read for an update from {where}"
    size_row(
        f"{work}, mean", statistics.mean(reads), "what the step stored", statistics.mean(stored)
    )
    worst = max(zip(reads, stored, strict=True), key=lambda pair: pair[0] / pair[1])
    size_row(f"{work}, at worst", worst[0], "what that step stored", worst[1])


def assert_holds(model: torch.nn.Module, store: tensorcas.Store, name: str) -> None:
    held, saved = model.state_dict(), store.load(name)
    assert all(torch.equal(held[key], saved[key]) for key in saved)


def from_a_folder(store: tensorcas.Store, model: torch.nn.Module, file: Path) -> None:
    """A copy under a new name stands for the trainer's save. The three kinds take turns."""
    other = pretrained().bfloat16()

    def load_file(is_cold: bool) -> float:
        if is_cold:
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        load = safetensors.torch.load_file
        return seconds(lambda: other.load_state_dict(load(file), strict=False))

    follower, names = store.follow("live/", model), store.names("run/")
    times: dict[object, list[float]] = {kind: [] for kind in ("all", True, False, "warm", "cold")}
    reads = []
    for step, name in enumerate(names):
        store.copy(name, f"live/{step}")
        if step % 3 == 0:
            updates = []
            times["all"].append(seconds(lambda: updates.append(next(follower))))  # noqa: B023
            (update,) = updates
            times["cold"].append(load_file(is_cold=True))
            times["warm"].append(load_file(is_cold=False))
        else:
            update, check = follower.fetch(), step % 3 == 1
            times[check].append(seconds(partial(update.apply, check=check)))
        reads.append(update.read_bytes)
    assert_holds(model, store, names[-1])
    report_reads("a folder", reads[1:], [store.info(name).stored_bytes for name in names[1:]])

    median = {kind: statistics.median(each) for kind, each in times.items()}
    warm, cold = ({f"safetensors, {cache}": median[cache]} for cache in ("warm", "cold"))
    compare("update from a folder", {"ours": median["all"], **warm, **cold})
    compare("the pause to apply it", {"ours": median[True], **warm})
    compare("the same with `check=False`", {"ours": median[False], **warm})

    def load_into(prepare: Callable[[], object]) -> float:
        prepare()
        return seconds(lambda: store.load_into(names[1], model))

    trials = {
        "the same": partial(load_into, lambda: store.load_into(names[1], model)),
        "the step before": partial(load_into, lambda: store.load_into(names[0], model)),
        "something else": partial(load_into, lambda: [p.data.zero_() for p in model.parameters()]),
    }
    for held, elapsed in medians(trials).items():
        compare(f"`load_into` a model that holds {held}", {"ours": elapsed, **warm})


def from_a_bucket(
    store: tensorcas.Store, model: torch.nn.Module, file: Path, server: S3Server
) -> None:
    url, options = f"s3://{BUCKET}/store", server.options
    bucket = tensorcas.Store(url, storage_options=options, index_dir=server.folder / "trainer")
    remote = tensorcas.Store(url, storage_options=options, index_dir=server.folder / "follower")
    answers: list[int] = []

    def counted(method: Callable[..., object]) -> Callable[..., object]:
        def request(*arguments: object) -> object:
            answer = method(*arguments)
            answers.append(len(answer) if isinstance(answer, bytes) else 0)
            return answer

        return request

    def download() -> None:
        state = safetensors.torch.load(server.files.cat_file(f"{BUCKET}/model"))
        model.load_state_dict(state, strict=False)

    server.files.put_file(str(file), f"{BUCKET}/model")
    theirs = statistics.median(seconds(download) for _ in range(3))
    follower = remote.follow("run/", model, poll_seconds=0)
    methods = ("size", "get", "read", "put", "put_if_absent", "list", "remove")
    steps = []
    with mock.patch.multiple(Storage, **{m: counted(getattr(Storage, m)) for m in methods}):
        for name in store.names("run/"):
            sent = store.push(bucket, name).sent_bytes
            answers.clear()
            elapsed = seconds(lambda: next(follower))
            steps.append((sent, sum(answers), len(answers), elapsed))
        sent, reads, requests, times = map(list, zip(*steps[1:], strict=True))
        assert_holds(model, store, name)
        report_reads("a bucket", reads, sent)
        row("requests for an update", f"{statistics.median(requests):.0f}")
        peer = "a download of safetensors"
        compare("update from a bucket", {"ours": statistics.median(times), peer: theirs})

        follower = remote.follow("run/", model, poll_seconds=0.1)
        next(follower)
        answers.clear()
        follower.fetch(timeout=POLLS * 0.1)
        row(f"requests while idle for {POLLS} intervals", str(len(answers)))


def run(folder: Path) -> None:
    store, file = tensorcas.Store(folder / "store"), folder / "model.safetensors"
    save_run(store)
    safetensors.torch.save_file(store.load("run/0"), file)
    os.sync()
    model = pretrained().bfloat16()
    from_a_folder(store, model, file)
    (folder / "s3").mkdir()
    with S3Server(folder / "s3") as server:
        from_a_bucket(store, model, file, server)
