"""Usage: make_store.py FOLDER

Writes a small store with everything that the current format can hold, for test_compatibility.py.
Run it once for each format version. A committed store never changes.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import safetensors.torch
import tensorcas
import torch

sys.path.append(str(Path(__file__).parents[1] / "python"))
from pack_files import ruin_text
from test_compatibility import BOXES, SHARDED, STANDALONE, documents, objects, tensor_hashes


def save_codecs(store):
    weights = (torch.randn(4000) / 50).bfloat16()
    states = {"run/1": {"weights": weights, "steps": torch.arange(3000) // 7 * 1000}}
    states["run/2"] = {**states["run/1"], "weights": weights.clone()}
    states["run/2"]["weights"][::100] *= 2
    states["run/3"] = {
        "noise": torch.randint(256, (200,), dtype=torch.uint8),
        "k" * 70_000: torch.zeros(70_000),
    }
    for name, state in states.items():
        store.save(name, state)
    return states


def save_chain(store):
    """A dense delta and five sparse ones. A small save at a URL would make no chain."""
    weights, states = torch.randn(4000) / 50, {}
    for step in range(7):
        moved = slice(None) if step == 1 else slice(step, None, 400)
        weights[moved] += torch.randn_like(weights[moved]) / (20_000 if step == 1 else 2000)
        half = torch.randn(3000, generator=torch.Generator().manual_seed(0)).half()
        half[:1000] *= -1 if step > 0 else 1
        most = torch.arange(1000.0).cos()
        most[torch.arange(1000) % 20 > 0] *= 1.0001 if step > 0 else 1
        state = {"weights": weights.bfloat16(), "half": half, "most": most}
        states[f"chain/{step}"] = state | {"zeros": torch.zeros(5 * 65536)}
        store.save(f"chain/{step}", states[f"chain/{step}"])
    return states


def save_noise(store, name):
    """It is just large enough to get parity."""
    state = {"noise": torch.randint(256, (74_000,), dtype=torch.uint8)}
    store.save(name, state)
    return {name: state}


def compact(store):
    """gc merges the packs, and writes a summary because there are enough records."""
    for step in range(40):
        store.save("removed", step)
    store.gc()


def lose_an_object(store, files, folder):
    noise = torch.randint(256, (50,), dtype=torch.uint8)
    store.save("lost", noise)
    download(files, folder)
    ruin_text(folder, noise.numpy().tobytes())
    files.update({name: (folder / name).read_bytes() for name in files})
    shutil.rmtree(folder)
    store.repair()
    store.remove("lost")


def download(files, folder):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def import_files(store):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "model").mkdir()
        (root / "model/config.json").write_text("{}")
        safetensors.torch.save_file({"w": torch.ones(3)}, root / "model/model.safetensors")
        torch.save({"w": torch.ones(3)}, root / "step.pt")
        np.save(root / "array.npy", np.arange(3))
        (root / "notes.txt").write_text("text")
        store.import_path(root, "files")
        return {
            str(path.relative_to(root)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in root.rglob("*.*")
        }


def save_in_shards(store):
    """Three blocks, from two parts."""
    core, memory = tensorcas._core, tensorcas._memory
    blocks = [SHARDED[y : y + h, x : x + w].contiguous() for (y, x), (h, w) in BOXES]
    shards = [
        core.ShardToSave(
            ("x",), memory.layout_of(block), SHARDED.shape, core.Box(*box), memory.extent_of(block)
        )
        for box, block in zip(BOXES, blocks, strict=True)
    ]
    parts = [
        core.Part(store._core, "shards", some, None, False, False)
        for some in (shards[:1], shards[1:])
    ]
    receipts = [part.receipt() for part in parts]
    core.join(store._core, "shards", receipts, [], core.TensorsToSave(), b"", "{}", False)


def fill_cache(store):
    cache = tensorcas.cache.Cache(store)
    for key, value in documents().items():
        cache.put("code", key, value, context="cpu: any\n", variant="v", seconds=2, details="a: b")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(STANDALONE)
        tensorcas.compile_cache.standalone.import_path(store, file.name, "graph")


def record_trace(store):
    # From a string, so that the trace names no file of this machine.
    code = compile("(x * x + torch.rand(3)).sum().backward()", "model.py", "exec")
    x = torch.arange(3.0, requires_grad=True)
    with tensorcas.capture.record(store, "step", {"x": x}):
        exec(code, {"torch": torch, "x": x})


def main(folder):
    torch.manual_seed(0)
    url = "memory://store"  # A store on a local disk would get no manifests.
    store, files = tensorcas.Store(url), fsspec.get_mapper(url)
    states = save_noise(store, "parity")
    store.save("objects", objects(), meta={"loss": 1.5})
    lose_an_object(store, files, folder)
    compact(store)
    store.remove("removed")
    states |= save_codecs(store) | save_chain(store) | save_noise(store, "inline")
    save_in_shards(store)
    fill_cache(store)
    record_trace(store)
    expected = {
        "files": import_files(store),
        "tensors": {name: tensor_hashes(state) for name, state in states.items()},
        "names": store.names(),
    }
    assert store.check(deep=True).ok
    download(files, folder)
    folder.with_suffix(".json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
