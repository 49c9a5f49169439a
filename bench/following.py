"""A follower of a real model that is trained at 1e-6, and saved as bf16 after every step."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from unittest import mock

import safetensors.torch
import tensorcas
import torch
import zstandard
from harness import State, compare, files_under, medians, row, seconds, size_of
from series import pretrained, train
from tensorcas import _memory
from tensorcas._urls import Storage

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from s3_server import BUCKET, S3Server

STEPS = 34
"""Enough for each chain of deltas to end with a whole copy, once."""
POLLS = 100
ROUNDS = 15
WARM = "safetensors, warm"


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
    median, mean = statistics.median(stored), statistics.mean(stored)
    for work, ours in (("stored by a step, median", median), ("stored by a step, mean", mean)):
        size_row(work, ours, "raw", size_of(before))
        size_row(work, ours, "XOR and zstd -1, mean", xor)
        size_row(work, ours, "32-bit indices and values, mean", 6 * changed)
    whole = sum(
        len(zstandard.compress(t.view(torch.int16).numpy().data, 1)) for t in before.values()
    )
    with_copy = xor + (whole - xor) / len(stored)
    size_row(work, mean, f"XOR and zstd -1 with one whole copy in {len(stored)}, mean", with_copy)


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


def evict(*paths: Path) -> None:
    for file in chain.from_iterable(map(files_under, paths)):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rested(work: Callable[[], object]) -> float:
    """PyTorch's threads spin for a while after their last job, and would take a core."""
    time.sleep(0.03)
    return seconds(work)


def load_file(file: Path, model: torch.nn.Module) -> float:
    return rested(lambda: model.load_state_dict(safetensors.torch.load_file(file), strict=False))


def steps_of(
    store: tensorcas.Store, model: torch.nn.Module, prefix: str
) -> Iterator[tensorcas.Follower]:
    """Yield a follower each time that it is one step behind. A copy stands for the save."""
    first, *names = store.names("run/")
    follower = store.follow(prefix, model)
    store.copy(first, f"{prefix}0")
    next(follower)
    for step, name in enumerate(names, 1):
        store.copy(name, f"{prefix}{step}")
        yield follower
    assert_holds(model, store, names[-1])


def from_a_folder(store: tensorcas.Store, model: torch.nn.Module, file: Path) -> None:
    """Each kind of update goes through the whole run, and takes turns with its peer."""
    other = pretrained().bfloat16()
    for cache in ("warm", "cold"):
        ours, theirs = [], []
        for follower in steps_of(store, model, f"{cache}/"):
            if cache == "cold":
                evict(file, Path(store.path, "packs"), Path(store.path, "log"))
            ours.append(rested(partial(next, follower)))
            theirs.append(load_file(file, other))
        for name, of in (("median", statistics.median), ("mean", statistics.mean)):
            times = {"ours": of(ours), f"safetensors, {cache}": of(theirs)}
            compare(f"update from a folder, {cache}, {name}", times)

    for check in (True, False):
        ours, theirs, reads = [], [], []
        for follower in steps_of(store, model, f"pause-{check}/"):
            update = follower.fetch()
            ours.append(rested(partial(update.apply, check=check)))
            theirs.append(load_file(file, other))
            reads.append(update.read_bytes)
        times = {"ours": statistics.median(ours), WARM: statistics.median(theirs)}
        compare(f"the pause for `apply({'' if check else 'check=False'})`, median", times)
    report_reads("a folder", reads, [store.info(n).stored_bytes for n in store.names("run/")[1:]])


def floors(model: torch.nn.Module, file: Path) -> None:
    """An update that would notice any change to the model has to read all of it."""
    words = torch.cat([each.detach().view(-1) for each in model.parameters()]).view(torch.int64)
    trials = {
        "floor: one pass over the model's memory": partial(rested, words.sum),
        "floor: one BLAKE3 hash of it": partial(rested, partial(tensorcas.digest, words)),
    }
    times = medians({**trials, WARM: partial(load_file, file, model)}, ROUNDS)
    for work in trials:
        compare(work, {"ours": times[work], WARM: times[WARM]})


def loads_into(store: tensorcas.Store, model: torch.nn.Module, file: Path) -> None:
    before, name = store.names("run/")[:2]
    weights = dict(model.named_parameters())

    def scramble() -> None:
        for each in weights.values():
            each.data.neg_()

    def load_into(prepare: Callable[[], object]) -> float:
        prepare()
        return rested(lambda: store.load_into(name, model))

    def read_blindly() -> None:
        """The core takes the model for new memory, so it neither hashes nor protects it."""
        with store.open(name) as opened:
            snapshot, index = opened._snapshot, opened._index
            buffers = [_memory.extent_of(weights[key]) for key in opened.keys()]  # noqa: SIM118
            snapshot.read_extents(snapshot.tensors(index.entries()), buffers)

    trials = {
        "the same": partial(load_into, lambda: store.load_into(name, model)),
        "the step before": partial(load_into, lambda: store.load_into(before, model)),
        "something else": partial(load_into, scramble),
    }
    blind = "a plain read into its memory"
    peers = {WARM: partial(load_file, file, model), blind: partial(rested, read_blindly)}
    times = medians(trials | peers, ROUNDS)
    assert_holds(model, store, name)
    for held in trials:
        ours = {"ours": times[held], blind: times[blind], WARM: times[WARM]}
        compare(f"`load_into` a model that holds {held}", ours)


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
    floors(model, file)
    loads_into(store, model, file)
    (folder / "s3").mkdir()
    with S3Server(folder / "s3") as server:
        from_a_bucket(store, model, file, server)
