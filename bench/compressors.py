"""Six checkpoints of a real run, beside compressors for tensors: the weights in bf16, and the whole
training state in fp32."""

import importlib.util
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import safetensors.torch
import tensorcas
import torch
from harness import State, compare, disk_usage, remove, row, seconds, size_of, sync
from series import pretrained, train

CHECKPOINTS = 6


def training_state(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> State:
    state = {}
    for key, weights in model.named_parameters():
        state[key] = weights.detach()
        state |= {f"{key}.{name}": each for name, each in optimizer.state[weights].items()}
    return state


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """The time on the clock, and the CPU time of all threads."""
    before = time.process_time()
    return seconds(work), time.process_time() - before


def compare_both(work: str, times: Mapping[str, tuple[float, float]], nbytes: int) -> None:
    compare(work, {kind: elapsed for kind, (elapsed, _) in times.items()}, nbytes)
    compare(f"{work}, by CPU time", {kind: cpu for kind, (_, cpu) in times.items()}, nbytes)


def share_row(work: str, ours: float, peer: str, theirs: float) -> None:
    row(work, f"{ours:.3f} of raw", peer, f"{theirs:.3f} of raw", f"{ours / theirs:.3f}")


def beside_lmz(label: str, source: Path, folder: Path) -> None:
    """Both go from a folder of files in the page cache to synced files, and back."""
    import lmz

    lmz.backends()  # Its first call compiles its kernels.
    raw, archive, restored = disk_usage(source), folder / "archive.lmz", folder / "restored"
    store = tensorcas.Store(folder / "imported")
    writing = {
        "ours": timed(lambda: store.import_path(source, "run")),
        "lmz": timed(lambda: (lmz.compress(str(source), str(archive)), sync(archive))),
    }
    shares = (disk_usage(folder / "imported") / raw, disk_usage(archive) / raw)
    share_row(f"six checkpoints, {label}", shares[0], "lmz", shares[1])
    compare_both("importing those", writing, raw)
    reading = {"ours": timed(lambda: (store.export("run", restored), sync(restored)))}
    remove(restored)
    reading["lmz"] = timed(lambda: (lmz.decompress(str(archive), str(restored)), sync(restored)))
    compare_both("exporting those", reading, raw)
    for path in (folder / "imported", archive, restored):
        remove(path)


def beside_pcodec(label: str, state: State, folder: Path) -> None:
    """It has no deltas, so both get one checkpoint alone. It works in memory, on every core."""
    from pcodec import ChunkConfig, standalone

    # It does not know bfloat16, whose bits it gets as float16's.
    as_known = {torch.bfloat16: torch.float16}
    flat = [each.flatten().view(as_known.get(each.dtype, each.dtype)) for each in state.values()]
    # Weights that are mapped from a file may be misaligned, which it refuses.
    pieces = [piece.clone().numpy() for each in flat for piece in each.split(1 << 22)]
    store, raw, frames = tensorcas.Store(folder / "alone"), size_of(state), []
    compress = partial(standalone.simple_compress, config=ChunkConfig())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        writing = {
            "ours": timed(lambda: store.save("a", state)),
            "pcodec": timed(lambda: frames.extend(pool.map(compress, pieces))),
        }
        store.load("a")  # A save leaves nothing in the page cache.
        reading = {
            "ours": timed(lambda: store.load("a")),
            "pcodec": timed(lambda: list(pool.map(standalone.simple_decompress, frames))),
        }
    ours, theirs = disk_usage(folder / "alone") / raw, sum(map(len, frames)) / raw
    share_row(f"the last one alone, {label}", ours, "pcodec", theirs)
    compare_both("saving that", writing, raw)
    compare_both("loading that", reading, raw)
    remove(folder / "alone")


def run(folder: Path) -> None:
    if missing := [name for name in ("lmz", "pcodec") if not importlib.util.find_spec(name)]:
        row("compressors", f"not run: {missing[0]} is not installed; `make bench` installs it")
        return
    model, states = pretrained(), {}
    for index, optimizer in enumerate(train(model, 2e-5, CHECKPOINTS, 10), 1):
        weights = {key: each.detach().bfloat16() for key, each in model.named_parameters()}
        states = {"bf16 weights": weights, "fp32 training state": training_state(model, optimizer)}
        for label, state in states.items():
            (folder / label).mkdir(exist_ok=True)
            safetensors.torch.save_file(state, folder / label / f"step-{10 * index}.safetensors")
    os.sync()
    for label, state in states.items():
        beside_lmz(label, folder / label, folder)
        remove(folder / label)
        beside_pcodec(label, state, folder)
