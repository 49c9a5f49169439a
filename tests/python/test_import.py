"""Files come back byte for byte, and load to what their own library gives."""

import argparse
import io
import json
import os
import random
import runpy
import shutil
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sameness
import tensorcas
import torch
from pack_files import content_size, packs_in, ruin
from test_cli import run

SHARED = Path(__file__).parents[3] / "shared"
LEGACY = {"_use_new_zipfile_serialization": False}


def weights(size=70_000):
    torch.manual_seed(0)
    return {
        "embed": torch.randn(size, 2),
        "block.0.weight": torch.randn(size).bfloat16(),
        "mask": torch.tensor([True, False, True]),
        "empty": torch.empty(0, 2),
        "steps": torch.tensor(41),
    }


def checkpoint():
    flat = torch.arange(40.0)
    net = torch.nn.Linear(3, 2)
    return {
        "model": net.state_dict(),
        "parameter": net.weight,
        "views": [flat[:12].view(3, 4), flat[20:32].view(3, 4).t(), flat, flat],
        "conj": torch.tensor([1 + 2j]).conj(),
        "grad": torch.ones(2, requires_grad=True),
        "u16": torch.tensor([1, 65535], dtype=torch.uint16),
        "plain": (1, -(2**40), 2.5, None, True, "é", b"\x00\xff", torch.Size([2]), {7}),
        "odd": (bytearray(b"ab"), "\udc80"),
        "numpy": [np.float64(0.9), np.arange(5)],
        "args": argparse.Namespace(lr=0.1),
    }


def tree(root):
    if root.is_file():
        return root.read_bytes()
    return {path.relative_to(root): path.is_dir() or path.read_bytes() for path in root.rglob("*")}


def rezipped(path, method):
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old,
        zipfile.ZipFile(path, "w", method) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))


@pytest.fixture
def round_trip(store, tmp_path):
    def check(path, name="a"):
        assert not store.import_path(path, name, overwrite=True).failures
        store.gc()
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        store.export(name, tmp_path / "out" / path.name)
        assert tree(tmp_path / "out" / path.name) == tree(path)

    return check


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("options", [{}, LEGACY])
def test_torch_files(store, round_trip, tmp_path, protocol, options):
    state = checkpoint()
    if options:
        del state["u16"]  # PyTorch cannot load it from such a file.
    torch.save(state, tmp_path / "anything", pickle_protocol=protocol, **options)
    round_trip(tmp_path / "anything")
    sameness.assert_same(torch.load(tmp_path / "anything", weights_only=False), store.load("a"))
    assert list(store.load("a", keys=["model/bias"])["model"]) == ["bias"]
    assert ("views", 3) in [tensor.key for tensor in store.info("a").tensors]


def test_other_kinds_of_tensor(store, round_trip, tmp_path):
    tagged = torch.ones(2)
    tagged.note = "x"
    state = [torch.eye(3).to_sparse(), tagged, torch.empty(2, device="meta")]
    torch.save(state, tmp_path / "a.pt")
    round_trip(tmp_path / "a.pt")
    sameness.assert_same(state, store.load("a"))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_repacked_archives(store, round_trip, tmp_path, method):
    torch.save(weights(), tmp_path / "a.pt")
    rezipped(tmp_path / "a.pt", method)
    round_trip(tmp_path / "a.pt")
    sameness.assert_same(weights(), store.load("a"))


def test_numpy_files(store, round_trip, tmp_path):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = {"c": grid, "f": grid.T, "big": grid.astype(">f8"), "zero": np.array(7)}
    arrays |= {"none": np.zeros((0, 3)), "text": np.array(["ab", "c"])}
    for array in arrays.values():
        np.save(tmp_path / "a.npy", array)
        round_trip(tmp_path / "a.npy")
        np.testing.assert_array_equal(store.load("a"), array, strict=True)
    for save in (np.savez, np.savez_compressed):
        save(tmp_path / "a.npz", **arrays)
        round_trip(tmp_path / "a.npz")
        np.testing.assert_equal(store.load("a"), arrays)


def test_a_file_larger_than_a_window(round_trip, tmp_path):
    torch.save(
        [torch.zeros(9_000_001), *torch.arange(300).split(1), torch.ones(99)], tmp_path / "a"
    )
    round_trip(tmp_path / "a")


@pytest.mark.parametrize("options", [{}, LEGACY])
def test_a_whole_module_loads_once_it_is_trusted(store, round_trip, tmp_path, options):
    net = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh())
    torch.save(net, tmp_path / "a.pt", **options)
    round_trip(tmp_path / "a.pt")
    assert torch.equal(store.load("a", weights_only=False)(torch.ones(3)), net(torch.ones(3)))


class Trap:
    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_executed_and_what_cannot_be_loaded_is_kept(store, round_trip, tmp_path):
    trap = Trap()
    trap.path = str(tmp_path / "sprung")
    torch.save({"w": torch.ones(2), "trap": trap}, tmp_path / "a.pt")
    round_trip(tmp_path / "a.pt")
    with pytest.raises(tensorcas.UnsafeError):
        store.load("a")
    assert store.load("a", keys=["w"])["w"].tolist() == [1, 1]
    assert not (tmp_path / "sprung").exists()

    np.save(tmp_path / "a.npy", np.array([trap]))
    round_trip(tmp_path / "a.npy")
    with pytest.raises(tensorcas.FormatError, match=r"Python objects.*; export it"):
        store.load("a")


def test_tensors_deduplicate_across_formats_and_become_deltas(store, tmp_path):
    state = weights()
    size = store.save("live", state).logical_bytes
    torch.save(state, tmp_path / "zip")
    torch.save(state, tmp_path / "legacy", **LEGACY)
    safetensors.torch.save_file(state, tmp_path / "safetensors")
    np.save(tmp_path / "embed.npy", state["embed"].numpy())
    for name in ("zip", "legacy", "safetensors", "embed.npy"):
        assert store.import_path(tmp_path / name, name).stored_bytes < size / 100
    assert store.diff("zip", "safetensors").unchanged == len(state)

    state["embed"][::100] += 1
    torch.save(state, tmp_path / "tuned")
    assert store.import_path(tmp_path / "tuned", "tuned", "safetensors").stored_bytes < size / 20


def test_an_import_does_not_trust_a_damaged_chunk(store, folder, round_trip, tmp_path):
    store.save("live", weights())
    (pack,) = (folder / "packs").iterdir()
    ruin(pack, 1000)
    safetensors.torch.save_file(weights(), tmp_path / "a")
    round_trip(tmp_path / "a")
    sameness.assert_same(weights(), store.load("live"))


def write_sharded(folder, dress=lambda text: text.encode()):
    folder.mkdir(parents=True)
    state = weights(100)
    homes = {key: f"model-{i % 2}.safetensors" for i, key in enumerate(state)}
    for shard in set(homes.values()):
        safetensors.torch.save_file(
            {k: state[k] for k in state if homes[k] == shard}, folder / shard
        )
    index = json.dumps({"weight_map": homes, "metadata": {}}, indent=1)
    (folder / "model.safetensors.index.json").write_bytes(dress(index))
    return dict(sorted(state.items()))


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
def test_a_sharded_model(store, round_trip, tmp_path, dress):
    state = write_sharded(tmp_path / "model", dress)
    safetensors.torch.save_file({"mask": torch.ones(9)}, tmp_path / "model/stale.safetensors")
    round_trip(tmp_path / "model")
    assert store.names() == ["a"]
    sameness.assert_same(state, dict(sorted(store.load("a").items())))


def test_a_real_model_from_the_hub_cache(store, tmp_path):
    transformers = pytest.importorskip("transformers")
    cached = Path(transformers.utils.cached_file("distilbert/distilgpt2", "model.safetensors"))
    transformers.utils.cached_file("distilbert/distilgpt2", "config.json")
    assert not store.import_path(cached.parent, "gpt").failures
    store.export("gpt", tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").read_bytes() == cached.read_bytes()
    expected, loaded = safetensors.torch.load_file(cached), store.load("gpt")
    assert loaded.keys() == expected.keys()
    assert all(torch.equal(loaded[key], expected[key]) for key in expected)


@pytest.fixture
def runs(tmp_path):
    root = tmp_path / "runs"
    write_sharded(root / "b/final")
    (root / "a/empty").mkdir(parents=True)
    state = weights()
    for step in (9, 10):
        state["embed"][step] += 1
        torch.save(state, root / f"a/step-{step}.pt")
    np.save(root / os.fsdecode(b"odd\xff\n.npy"), np.ones(2))
    (root / "a/__init__.py").touch()
    (root / "train.sh").write_text("#!/bin/sh")
    (root / "train.sh").chmod(0o755)
    (root / "link").symlink_to("train.sh")
    return root


def test_each_checkpoint_of_a_folder_is_a_snapshot(store, round_trip, runs, tmp_path):
    round_trip(runs, "r")
    assert store.names() == [
        *("r/a/step-9.pt", "r/a/step-10.pt", "r/b/final", r"r/odd\xff\x0a.npy", "r")
    ]
    assert store.info("r/a/step-10.pt").stored_bytes < 10_000
    script = (tmp_path / "out/runs/train.sh").stat()
    assert (script.st_mode & 0o100, script.st_mtime) == (0o100, (runs / "train.sh").stat().st_mtime)
    with pytest.raises(tensorcas.FormatError, match="no model of its own"):
        store.load("r")

    store.remove("r/a/step-9.pt")
    with pytest.raises(tensorcas.IncompleteError) as raised:
        store.export("r", tmp_path / "rest")
    assert raised.value.result.missing == ["r/a/step-9.pt"]
    assert (tmp_path / "rest/a/step-10.pt").exists()


def test_the_latest_checkpoint_is_imported_last(store, tmp_path):
    names = ["elastic.pt", "step-9.pt", "step-10.pt", "last.pt", "model_final.pt"]
    (tmp_path / "run").mkdir()
    for name in reversed(names):
        torch.save(name, tmp_path / "run" / name)
    store.import_path(tmp_path / "run", "r")
    assert store.names("r/") == [f"r/{name}" for name in names]


def test_a_folder_is_pushed_exported_and_removed_whole(store, folder, runs, tmp_path):
    store.save("runs2/a", 1)
    store.save("runs2", 2)
    assert store.push(tmp_path / "backup", "runs2/").names == ["runs2/a"]
    store.remove("runs2")
    imported = store.import_path(runs, "runs").names
    assert store.push(tmp_path / "backup", "runs/").names == imported
    run("export", tmp_path / "backup", "runs/", tmp_path / "out")
    assert tree(tmp_path / "out") == tree(runs)

    assert "The names under 'runs/' stay" in run("rm", folder, "runs", "-n")
    run("rm", folder, "-r", "runs/", "typo", status=1)
    assert "empty" in run("rm", folder, "-r", "/", status=1)
    assert list(store) == ["runs2/a", *imported]
    run("rm", folder, "-r", "runs/b")
    assert not store.names("runs/b")
    run("rm", folder, "-r", "runs/")
    assert list(store) == ["runs2/a"]


def test_a_store_within_the_folder_is_left_out(runs):
    store = tensorcas.Store(runs / "store")
    with pytest.raises(tensorcas.IncompleteError, match="the store itself") as raised:
        store.import_path(runs, "r")
    assert raised.value.result.files == 9


def test_an_import_replaces_only_what_it_covers(store, runs, tmp_path):
    store.import_path(runs, "r")
    (runs / "notes").write_text("more")
    assert content_size(store.import_path(runs, "r").stored_bytes) < 3000
    whole = tree(runs)

    (runs / "train.sh").unlink()
    (runs / "a/__init__.py").write_text("changed")
    torch.save(1, runs / "a/step-9.pt")
    with pytest.raises(tensorcas.IncompleteError) as raised:
        store.import_path(runs, "r")
    failures = raised.value.result.failures
    assert "'link', which this import lacks, and 3 more" in failures[str(runs)]
    assert all("would be lost" in failures[str(path)] for path in (runs, runs / "a/step-9.pt"))
    store.export("r", tmp_path / "out")
    assert tree(tmp_path / "out") == whole

    store.import_path(runs / "a/step-9.pt", "r/a/step-9.pt", overwrite=True)
    with pytest.raises(tensorcas.NotFoundError, match=r"not replaced.*step-9"):
        store.export("r", tmp_path / "out", overwrite=True)
    assert tree(tmp_path / "out") == whole


def test_damage_does_not_open_a_snapshot_to_being_replaced(store, folder, tmp_path):
    def write_archive():
        safetensors.torch.save_file({"w": torch.randn(1 << 16)}, tmp_path / "w.safetensors")
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            archive.add(tmp_path / "w.safetensors", "w.safetensors")
        return tmp_path / "a.tar"

    store.import_path(write_archive(), "a")
    (pack,) = packs_in(folder)
    ruin(pack, pack.stat().st_size // 3)
    with pytest.raises(tensorcas.InvalidArgumentError, match="would be lost"):
        store.import_path(write_archive(), "a")


def test_an_index_without_any_of_its_shards_is_a_plain_file(store, round_trip, tmp_path):
    write_sharded(tmp_path / "last.ckpt")
    for shard in (tmp_path / "last.ckpt").glob("*.safetensors"):
        shard.unlink()
    torch.save({"w": torch.ones(1)}, tmp_path / "last.ckpt/pytorch_model.bin")
    (tmp_path / "last.ckpt/config.json").write_text("{}")
    round_trip(tmp_path / "last.ckpt", "last.ckpt")
    assert list(store.load("last.ckpt")) == ["w"]


def write_variant(folder, index, shard):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text("{}")
    homes = {key: shard.format(f"0000{i}-of-00002") for i, key in enumerate("ab", 1)}
    for key, name in homes.items():
        save = torch.save if name.endswith(".bin") else safetensors.torch.save_file
        save({key: torch.ones(2).half()}, folder / name)
    (folder / index).write_text(json.dumps({"weight_map": homes}))
    return [folder / name for name in homes.values()]


@pytest.mark.parametrize(
    ("index", "shard"),
    [
        ("model.safetensors.index.json", "model-{}.safetensors"),
        ("model.safetensors.index.fp16.json", "model.fp16-{}.safetensors"),
        ("pytorch_model.bin.index.non_ema.json", "pytorch_model.non_ema-{}.bin"),
        (
            "diffusion_pytorch_model.safetensors.fp16.index.json",
            "diffusion_pytorch_model-{}.fp16.safetensors",
        ),
    ],
)
def test_a_variant_is_a_model_and_needs_every_shard(store, round_trip, tmp_path, index, shard):
    model = tmp_path / "model"
    first, second = write_variant(model, index, shard)
    torch.save({}, model / "training_args.bin")
    round_trip(model)
    assert (store.names(), list(store.load("a"))) == (["a"], ["a", "b"])

    def assert_refused(cause):
        with pytest.raises(tensorcas.FormatError, match=cause):
            store.import_path(model, "b")

    second.unlink()
    assert_refused(f"{second.name}.*is missing")
    (model / index).rename(tmp_path / index)
    assert_refused("only 1 of its shards")
    (tmp_path / index).rename(model / index)
    first.unlink()
    assert_refused(f"{first.name}.*is missing")
    assert store.names() == ["a"]


def test_the_model_of_a_folder_is_its_only_variant_or_the_unnamed_one(store, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text("{}")

    def add(name):
        safetensors.torch.save_file({name: torch.ones(1)}, model / name)
        return store.import_path(model, name).names

    assert list(store.load(*add("model.fp16.safetensors"))) == ["model.fp16.safetensors"]
    assert len(add("model.ema.safetensors")) == 3
    assert list(store.load(*add("model.safetensors"))) == ["model.safetensors"]
    shards = write_variant(model, "model.safetensors.index.v2.json", "model.v2-{}.safetensors")
    shards[0].unlink()
    with pytest.raises(tensorcas.FormatError, match=r"model\.v2-00001.*is missing"):
        store.import_path(model, "b")


def test_four_bit_tensors(store, round_trip, tmp_path):
    def write(shape, size):
        header = json.dumps({"w": {"dtype": "F4", "shape": shape, "data_offsets": [0, size]}})
        path = tmp_path / "a.safetensors"
        path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + bytes(range(size)))
        return path

    round_trip(write([3, 2], 3))
    assert store.load("a")["w"].view(torch.uint8).tolist() == [[0], [1], [2]]
    with safetensors.safe_open(write([2, 3], 3), "pt") as file:
        assert file.keys() == ["w"]
    round_trip(write([2, 3], 3))
    with pytest.raises(tensorcas.FormatError, match="'w' has an odd last dimension"):
        store.load("a")
    for shape, size in (([2, 3], 2), ([3, 3], 4), ([3, 3], 5)):
        with pytest.raises(tensorcas.FormatError, match="damaged"):
            store.import_path(write(shape, size), "b")


def test_a_folder_outlives_a_second_import_of_its_checkpoints(store, runs, tmp_path):
    store.import_path(runs, "r")
    whole = tree(runs)
    (runs / "a/step-10.pt").unlink()
    addresses = []
    for mode in (0o640, 0o600, 0o600):
        (runs / "a/step-9.pt").chmod(mode)
        with pytest.raises(tensorcas.IncompleteError, match="would be lost"):
            store.import_path(runs, "r")
        addresses.append(store.info("r/a/step-9.pt").address)
    assert addresses[0] != addresses[1] == addresses[2]
    assert not store.export("r", tmp_path / "out").missing
    assert tree(tmp_path / "out") == whole


def saved(**options):
    stream = io.BytesIO()
    torch.save(weights(1000), stream, **options)
    return stream.getvalue()


BAD_FILES = {
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "web page": b"\n<!DOCTYPE html><html>Sign in</html>",
    "empty": b"",
    "cut off;": saved()[:-40],
    "cut off": saved(**LEGACY)[:-1],
    "is cut off": safetensors.torch.save(weights(1000))[:-1],
    "wrong CRC": saved()[:3000] + b"\x00\x01\x02" + saved()[3003:],
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_changes_nothing(store, folder, tmp_path, cause):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    (tmp_path / "model/pytorch_model.bin").write_bytes(BAD_FILES[cause])
    for path in ("model/pytorch_model.bin", "model"):
        with pytest.raises(tensorcas.Error, match=rf"pytorch_model\.bin.*{cause}"):
            store.import_path(tmp_path / path, "a")
    assert store.names() == []
    assert packs_in(folder) == []


def test_the_rest_of_a_folder_is_imported(store, folder, runs, tmp_path):
    (runs / "b/final/model-1.safetensors").unlink()
    (runs / "a/step-9.pt").write_bytes(b"")
    (runs / "latest").symlink_to("a")
    os.mkfifo(runs / "pipe")
    problems = run("import", folder, runs, status=1)
    for cause in ("'model-1.safetensors'", "is empty", "link to a folder", "not a regular file"):
        assert cause in problems
    assert store.names("runs/a") == ["runs/a/step-10.pt"]
    assert "'runs/pipe' was left out" in run("export", folder, "runs", tmp_path / "out", status=1)
    assert (tmp_path / "out/a/step-10.pt").exists()


def test_a_file_that_changes_is_refused(store, tmp_path):
    path, stop = tmp_path / "log", threading.Event()
    path.write_bytes(random.Random(0).randbytes(1 << 20) * 64)

    def scribble():
        with path.open("r+b", buffering=0) as file:
            while not stop.is_set():
                file.write(b"x")

    thread = threading.Thread(target=scribble)
    thread.start()
    try:
        with pytest.raises(tensorcas.FormatError, match="changed while"):
            store.import_path(path, "a")
    finally:
        stop.set()
        thread.join()
    assert store.names() == []


def test_damaged_files_are_refused_or_come_back(store, tmp_path):
    generator, npz = random.Random(0), io.BytesIO()
    np.savez_compressed(npz, a=np.ones(3))
    samples = [npz.getvalue(), safetensors.torch.save(weights(2))]
    for options in ({}, LEGACY):
        torch.save(checkpoint(), stream := io.BytesIO(), **options)
        samples.append(stream.getvalue())
    refused = 0
    for sample in samples * 60:
        data = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            data[generator.randrange(len(data))] = generator.randrange(256)
        (tmp_path / "in").write_bytes(data)
        try:
            store.import_path(tmp_path / "in", "a", overwrite=True)
        except (tensorcas.FormatError, tensorcas.CorruptError, tensorcas.LimitError):
            refused += 1
        else:
            store.export("a", tmp_path / "out", overwrite=True)
            assert (tmp_path / "out").read_bytes() == data
    assert 50 < refused < 220


@pytest.mark.skipif(not SHARED.exists(), reason="other people's files are not at hand")
def test_files_that_other_people_wrote(store, round_trip):
    paths = list((SHARED / "public-files").glob("*/*"))
    assert paths
    for path in paths:
        round_trip(path)
        if path.suffix == ".safetensors":
            expected = dict(sorted(safetensors.torch.load_file(path).items()))
        else:
            expected = torch.load(path, "cpu", weights_only=False)
        sameness.assert_same(expected, store.load("a", "cpu"))


@pytest.mark.skipif(not SHARED.exists(), reason="the samples' generator is not at hand")
@pytest.mark.filterwarnings("ignore")
def test_samples_behave_as_their_sidecars_say(store, round_trip, tmp_path):
    samples = runpy.run_path(SHARED / "conformance/make_files.py")
    samples["generate"](tmp_path / "samples")
    only_exported = []
    for file in sorted((tmp_path / "samples/expected").iterdir()):
        sidecar = json.loads(file.read_text())
        path = tmp_path / "samples" / sidecar["path"]
        if sidecar["expect"] == "refuse":
            with pytest.raises(tensorcas.Error):
                store.import_path(path, file.stem)
            assert file.stem not in store
            continue
        round_trip(path, file.stem)
        try:
            loaded = store.load(file.stem, "cpu")
        except (tensorcas.FormatError, tensorcas.UnsafeError):
            only_exported.append(file.stem)
        else:
            assert samples["compare"](sidecar, loaded) is None, file.stem
    assert set(only_exported) <= {"torchscript", "zip_whole_module"}
