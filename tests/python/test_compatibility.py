"""A store of each format version opens whole. tests/data/make_store.py wrote them."""

import hashlib
import json
import shutil
import struct
import zlib
from pathlib import Path

import format_reader
import fsspec
import numpy as np
import pytest
import sameness
import tensorcas
import torch

STORES = [Path(__file__).parents[1] / f"data/store-v{version}" for version in (1, 2)]
FIELDS = b"".join(
    struct.pack(">Q", len(each)) + each for each in (b"AOTCompiledArtifact", bytes(32), b"x")
)
STANDALONE = struct.pack(">I", zlib.crc32(FIELDS)) + FIELDS
SHARDED = torch.arange(12.0).view(3, 4)
BOXES = [((0, 0), (1, 4)), ((1, 0), (2, 3)), ((1, 3), (2, 1))]


def copy_to_url(folder, url):
    files = (path for path in folder.rglob("*") if path.is_file())
    fsspec.get_mapper(url).update(
        {str(path.relative_to(folder)): path.read_bytes() for path in files}
    )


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


@pytest.fixture(params=STORES, ids=lambda path: path.name)
def released(request):
    return request.param


def assert_whole(released, store, target):
    expected = json.loads(released.with_suffix(".json").read_text())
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


def test_it_opens_where_it_lies(released, tmp_path):
    assert_whole(released, tensorcas.Store(released, readonly=True), tmp_path / "files")


def test_it_opens_at_a_url(released, tmp_path):
    url = f"memory://{tmp_path.name}"
    copy_to_url(released, url)
    assert_whole(released, tensorcas.Store(url, readonly=True), tmp_path / "files")


@pytest.mark.parametrize("act", ["gc", "repair"])
def test_it_can_be_used_further(released, tmp_path, act):
    store = tensorcas.Store(folder := shutil.copytree(released, tmp_path / "copy"))
    assert store.save("again", store.load("run/2")).new_bytes == 0
    store.save("new", {"x": SHARDED + 1})
    reader = format_reader.Reader(folder)
    assert reader.version == 2
    assert reader.snapshot("again")[1].keys() == {("weights",), ("steps",)}
    getattr(store, act)()
    assert_whole(released, store, tmp_path / "files")


def test_a_pin_shuts_out_the_release_that_would_ignore_it(released, tmp_path):
    folder = shutil.copytree(released, tmp_path / "copy")
    tensorcas.Store(folder).pin("run/2")
    assert format_reader.Reader(folder).version == 2


def test_version_2_has_each_kind_of_pack_and_a_summary():
    reader = format_reader.Reader(STORES[1])
    assert {
        (home > 1, size > format_reader.LARGEST_TWINNED) for (_, home), size in reader.packs.items()
    } == {(False, False), (False, True), (True, False), (True, True)}
    assert reader.summary > 0
    assert not (STORES[1] / f"log/{reader.summary - 10:020}").exists()


def test_version_2_has_manifests():
    reader = format_reader.Reader(STORES[1])
    for name in ("run/2", "inline", "chain/3", "chain/6"):
        root = reader.names["snapshots", name][0]
        assert reader.manifest(name)[0] >= {root, *reader.node(root)[1]}

    located, shards, directory = reader.manifest("shards")
    _, (_, tensor), _ = reader.node(reader.names["snapshots", "shards"][0])
    (sharded,) = reader.node(tensor)[1]
    for part, box, storage in zip((0, 1, 1), BOXES, reader.node(sharded)[1], strict=True):
        key = format_reader.shard_key(sharded, *box)
        assert shards[key] == storage
        assert {directory[format_reader.seed_of(each)] for each in (key, storage)} == {part}
        assert located >= {storage, *reader.node(storage)[1]}


def test_it_holds_all_that_the_format_describes(released):
    reader = format_reader.Reader(released)
    assert reader.snapshot("shards")[1]["x",][1].tobytes() == SHARDED.numpy().tobytes()
    kinds = {"manifest"} if reader.version == 1 else set()
    for address, copies in reader.objects.items():
        data, is_node = reader.object(address), any(slot.form for slot in copies.values())
        kinds.add(format_reader.Fields(data).text() if is_node else "chunk")
    assert kinds == {"chunk", "storage", "tensor", "snapshot", "files", "folded", "part"} | {
        "cache-entry",
        "cache-counters",
        "manifest",
        "sharded",
        "standalone",
        "trace",
    }
    depths = {slot.depth for copies in reader.objects.values() for slot in copies.values()}
    if reader.version == 1:
        assert (reader.codecs, reader.coders, depths) == ({0, 1, 2, 3, 4}, {0, 1, 2, 3}, {0, 1})
    else:
        assert (reader.codecs, depths) == ({0, 1, 2, 4, 5}, set(range(7)))
        flags = {("flags", coder) for coder in range(4)}
        assert reader.coders == {0, 1, 2, 4, 5, *flags, ("classes", 1), ("classes", 6)}
    assert reader.tags >= (set(range(1, 9)) if reader.version == 1 else {1, 2, 3, 9})
