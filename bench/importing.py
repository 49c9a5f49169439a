"""Importing real checkpoint files, beside backup tools and compressors."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
from harness import compare, disk_usage, files_under, medians, remove, row, seconds
from series import pretrained, size_row, train

FINE_TUNES = {
    "BERT and its NER fine-tune": ("google-bert/bert-base-cased", "dslim/bert-base-NER"),
    "DistilBERT and its SST-2 fine-tune": (
        "distilbert/distilbert-base-uncased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
}
PROGRAM = Path(sys.executable).with_name("tensorcas")


def call(target: Path, *command: object) -> None:
    environment = os.environ | {
        "RESTIC_PASSWORD": "benchmark",
        "RESTIC_CACHE_DIR": f"{target}-cache",
        "BORG_BASE_DIR": f"{target}-cache",
    }
    subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True)


def with_tensorcas(source: Path, target: Path) -> float:
    return seconds(lambda: call(target, PROGRAM, "import", target, source))


def with_restic(source: Path, target: Path) -> float:
    call(target, "restic", "init", "--repo", target, "--repository-version=2")
    return seconds(lambda: call(target, "restic", "backup", "--repo", target, source))


def with_borg(source: Path, target: Path) -> float:
    call(target, "borg", "init", "--encryption=none", target)
    return seconds(lambda: call(target, "borg", "create", "-C", "zstd,3", f"{target}::a", source))


def with_zstd(source: Path, target: Path) -> float:
    return seconds(lambda: call(target, "zstd", "-3", "-T0", *files_under(source), "-fo", target))


def zipnn_size(source: Path) -> int | None:
    """Of the tensors' bytes alone, which flatters it a little."""
    if not hasattr(torch.jit, "script"):  # ZipNN's lossy helpers are decorated with it.
        torch.jit.script = lambda function: function
    try:
        from zipnn import ZipNN
    except ImportError:
        return None
    size = 0
    for file in files_under(source):
        for tensor in safetensors.torch.load_file(file).values():
            if tensor.is_floating_point():
                size += len(ZipNN(input_format="torch").compress(tensor.clone()))
    return size


def compare_tools(label: str, source: Path, folder: Path) -> None:
    def trial(name: str, work: Callable[[Path, Path], float]) -> float:
        remove(folder / name)
        remove(folder / f"{name}-cache")
        return work(source, folder / name)

    tools = {
        "tensorcas": with_tensorcas,
        "restic": with_restic,
        "borg": with_borg,
        "zstd": with_zstd,
    }
    for name in list(tools)[1:]:
        if shutil.which(name) is None:
            row(f"import, {label}", "", name, "not installed")
            del tools[name]
    times = medians({name: partial(trial, name, work) for name, work in tools.items()}, 1)
    compare(f"import, {label}", times, disk_usage(source))
    ours, *peers = tools
    sizes = {"raw": disk_usage(source)} | {name: disk_usage(folder / name) for name in peers}
    for name, size in (sizes | {"ZipNN": zipnn_size(source)}).items():
        if size is None:
            row(f"size, {label}", "", name, "not installed")
        else:
            size_row(f"size, {label}", disk_usage(folder / ours), name, size)
    remove(source)


def run(folder: Path) -> None:
    source = folder / "source"
    for label, models in FINE_TUNES.items():
        source.mkdir()
        for index, model in enumerate(models):
            cached = huggingface_hub.hf_hub_download(model, "model.safetensors")
            shutil.copyfile(cached, source / f"{index}.safetensors")
        compare_tools(label, source, folder)

    source.mkdir()
    model = pretrained()
    for index, _ in enumerate(train(model, 2e-5, 4, 5)):
        state = {key: each.detach().to(torch.bfloat16) for key, each in model.named_parameters()}
        safetensors.torch.save_file(state, source / f"{index}.safetensors")
    compare_tools("four bf16 checkpoints of a run", source, folder)
