"""tensorcas and its peers, each as a durable save and a load into the process's own memory."""

import warnings
from pathlib import Path

import safetensors.torch
import tensorcas
import torch
from harness import State, sync

OURS = "tensorcas"
OURS_RAW = 'tensorcas, compression="none"'
TORCH = "torch"
SAFETENSORS = "safetensors"
DCP = "DCP"
RUNAI = "runai"


def save(kind: str, state: State, path: Path, name: str = "a") -> None:
    if kind in (OURS, OURS_RAW):
        tensorcas.Store(path, compression="auto" if kind == OURS else "none").save(name, state)
        return
    if kind == TORCH:
        torch.save(state, path)
    elif kind in (SAFETENSORS, RUNAI):
        safetensors.torch.save_file(state, path)
    else:
        from torch.distributed import checkpoint

        with warnings.catch_warnings(action="ignore"):
            checkpoint.save(state, checkpoint_id=path, no_dist=True)
    sync(path)


def load(kind: str, path: Path, device: str = "cpu", name: str = "a") -> State:
    if kind in (OURS, OURS_RAW):
        return tensorcas.Store(path).load(name, device)
    if kind == TORCH:
        return torch.load(path, device)
    if kind == RUNAI:
        from runai_model_streamer import SafetensorsStreamer

        with SafetensorsStreamer() as streamer:
            streamer.stream_file(str(path), device=device)
            return dict(streamer.get_tensors())
    if kind == DCP:
        from torch.distributed import checkpoint

        described = checkpoint.FileSystemReader(path).read_metadata().state_dict_metadata
        state = {
            key: torch.empty(each.size, dtype=each.properties.dtype, device=device)
            for key, each in described.items()
        }
        with warnings.catch_warnings(action="ignore"):
            checkpoint.load(state, checkpoint_id=path, no_dist=True)
        return state
    # On the CPU it only maps the file, so the copy is what reads it.
    mapped = safetensors.torch.load_file(path, device)
    return {key: tensor.clone() for key, tensor in mapped.items()} if device == "cpu" else mapped
