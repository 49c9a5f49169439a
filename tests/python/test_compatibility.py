"""A store of format version 1 opens whole. tests/data/make_store.py wrote it."""

import hashlib
import json
import shutil
import struct
import zlib
from pathlib import Path

import format_reader
import numpy as np
import pytest
import sameness
import tensorcas
import torch

STORE = Path(__file__).parents[1] / "data/store-v1"
FIELDS = b"".join(
    struct.pack(">Q", len(each)) + each for each in (b"AOTCompiledArtifact", bytes(32), b"x")
)
STANDALONE = struct.pack(">I", zlib.crc32(FIELDS)) + FIELDS
SHARDED = torch.arange(12.0).view(3, 4)


def documents():
    return {f"key {start}": repr(list(range(start, 900))).encode() for start in (0, 9)}


def objects():
    """Each kind of persistent id, and each field of a tensor."""
    flat = torch.arange(12.0)
    return {
        "views": [flat.view(3, 4).t(), flat[5:8], flat[:1].expand(2), flat[:0]],
        "flags": (torch.tensor([1 + 2j]).conj(), torch.tensor([1 + 2j]).conj().imag),
        "gradient": torch.ones(2, requires_grad=True),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "storage": torch.arange(4, dtype=torch.uint8).untyped_storage(),
        "array": np.arange(600),
        "sparse": torch.eye(2).to_sparse(),
        7: (torch.channels_last, "é", b"\xff", 2**70, None),
    }


def tensor_hashes(state):
    return [
        hashlib.sha256(tensor.view(torch.uint8).numpy()).hexdigest() for tensor in state.values()
    ]


def assert_whole(store, target):
    expected = json.loads(STORE.with_suffix(".json").read_text())
    assert store.names()[: len(expected["names"])] == expected["names"]
    assert store.info("objects").meta == {"loss": 1.5}
    sameness.assert_same(objects(), store.load("objects"))
    assert {name: tensor_hashes(store.load(name)) for name in expected["tensors"]} == expected[
        "tensors"
    ]
    assert (
        store.load("files/step.pt")["w"].tolist()
        == store.load("files/model")["w"].tolist()
        == [1, 1, 1]
    )
    assert torch.equal(store.load("shards")["x"], SHARDED)
    store.export("files", target)
    assert {
        path: hashlib.sha256((target / path).read_bytes()).hexdigest() for path in expected["files"]
    } == expected["files"]
    cache = tensorcas.cache.Cache(store)
    assert cache.stats()["code"].counters.puts == 2
    assert {key: cache.get("code", key, context="cpu: any\n") for key in documents()} == documents()
    tensorcas.compile_cache.standalone.export(store, "graph", target / "graph")
    assert (target / "graph").read_bytes() == STANDALONE
    assert tensorcas.capture.load(store, "step").replay()["x.grad"].tolist() == [0, 2, 4]
    check = store.check(deep=True)
    assert (check.ok, check.damage) == (True, [])


def test_it_opens_where_it_lies(tmp_path):
    assert_whole(tensorcas.Store(STORE, readonly=True), tmp_path / "files")


@pytest.mark.parametrize("act", ["gc", "repair"])
def test_it_can_be_used_further(tmp_path, act):
    store = tensorcas.Store(shutil.copytree(STORE, tmp_path / "copy"))
    assert store.save("again", store.load("run/2")).new_bytes == 0
    getattr(store, act)()
    assert_whole(store, tmp_path / "files")


def test_it_holds_all_that_the_format_describes():
    reader = format_reader.Reader(STORE)
    assert reader.snapshot("shards")[1]["x",][1].tobytes() == SHARDED.numpy().tobytes()
    kinds = set()
    for address, ((_, _, _, form, *_), *_) in reader.objects.items():
        data = reader.object(address)
        kinds.add(format_reader.Fields(data).text() if form else "chunk")
    assert kinds == {"chunk", "storage", "tensor", "snapshot", "files", "folded", "part"} | {
        "cache-entry",
        "cache-counters",
        "sharded",
        "standalone",
        "trace",
    }
    assert (reader.codecs, reader.coders, reader.tags) == (
        {0, 1, 2, 3, 4},
        {0, 1, 2, 3},
        set(range(1, 9)),
    )
