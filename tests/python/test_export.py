"""Any snapshot as a file of another library, and what diff and stats say about snapshots."""

import json
import os
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import safetensors
import safetensors.torch
import sameness
import tensorcas
import torch
from pack_files import object_bytes, ruin
from test_cli import run
from test_import import checkpoint, weights


def test_pt_loads_as_what_was_saved(store, tmp_path):
    tagged = torch.nn.Parameter(torch.ones(2))
    tagged.note = "x"
    state = checkpoint() | {
        "large": np.ones((70, 70)).T,
        "sparse": torch.eye(2).to_sparse(),
        "tagged": tagged,
    }
    store.save("a", state)
    store.export("a", tmp_path / "a.pt")
    sameness.assert_same(state, torch.load(tmp_path / "a.pt", weights_only=False))


def test_pt_passes_the_default_checks_of_torch_load(store, tmp_path):
    state = checkpoint()
    del state["numpy"], state["args"], state["odd"]
    store.save("a", state)
    store.export("a", tmp_path / "a.pt")
    for options in ({}, {"mmap": True}):
        loaded = torch.load(tmp_path / "a.pt", **options)
        assert torch.equal(loaded["views"][1], state["views"][1])
        assert loaded["plain"] == state["plain"]


def test_safetensors_resolves_views_and_ties(store, tmp_path):
    z = torch.complex(torch.arange(6.0), torch.ones(6)).reshape(2, 3)
    flat = weights() | {"z": z, "tied": z, "conj": z.conj().t(), "neg": z.conj().imag}
    flat |= {"int": torch._neg_view(torch.arange(-2, 300)), "wide": torch.ones(2).expand(3, 2)}
    store.save("a", {"model": OrderedDict(flat)})
    store.export("a", tmp_path / "a.safetensors", untie=True)
    with safetensors.safe_open(tmp_path / "a.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}
        assert len(file.keys()) == len(flat)
        for key, tensor in flat.items():
            assert torch.equal(file.get_tensor(f"model.{key}"), tensor), key


def test_transformers_loads_a_model_with_tied_weights(store, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=64, n_embd=8, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    store.save("a", model.state_dict())
    config.save_pretrained(tmp_path / "model")
    store.export("a", tmp_path / "model/model.safetensors")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model").state_dict()
    assert all(torch.equal(loaded[key], tensor) for key, tensor in model.state_dict().items())

    file = tmp_path / "model/model.safetensors"
    safetensors.torch.save_model(model, tmp_path / "stock.safetensors")
    assert abs(file.stat().st_size - (tmp_path / "stock.safetensors").stat().st_size) < 64
    with safetensors.safe_open(file, "pt") as opened:
        assert opened.metadata() == {"format": "pt", "lm_head.weight": "transformer.wte.weight"}
    safetensors.torch.load_model(fresh := transformers.GPT2LMHeadModel(config), file)
    assert torch.equal(fresh.lm_head.weight, model.lm_head.weight)


def test_an_import_converts_both_ways(store, tmp_path):
    safetensors.torch.save_file(weights(), tmp_path / "a.safetensors")
    for source, target in (("a.safetensors", "b.pt"), ("b.pt", "c.safetensors")):
        store.import_path(tmp_path / source, source)
        store.export(source, tmp_path / target)
        load = torch.load if target.endswith(".pt") else safetensors.torch.load_file
        loaded = load(tmp_path / target)
        assert all(torch.equal(loaded[key], tensor) for key, tensor in weights().items())


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"w": torch.ones(1), "step": 3}, "'step' is not a dense tensor"),
        ({"w": torch.eye(2).to_sparse()}, "'w' is not a dense tensor"),
        ({"w": torch.ones(1, dtype=torch.complex128)}, r"'w' is complex128\[1\]"),
        ({"a": {"b": torch.ones(1)}, "a.b": torch.ones(1)}, "'a.b' is a key that is taken"),
        ({(1, 2): torch.ones(1)}, "key that is not text"),
        (torch.ones(1), "without a key"),
    ],
)
def test_what_safetensors_cannot_hold_is_named(store, tmp_path, state, message):
    store.save("a", state)
    with pytest.raises(tensorcas.FormatError, match=message):
        store.export("a", tmp_path / "out/a.safetensors")
    assert not list((tmp_path / "out").iterdir())


def test_export_overwrites_only_when_asked_and_honours_the_umask(store, folder, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/notes").write_text("new")
    store.import_path(tmp_path / "in", "folder")
    store.save("live", torch.ones(1))
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.pt").write_text("precious")
    for name, target in (("live", "old/a.pt"), ("folder", "old")):
        with pytest.raises(tensorcas.IoError, match="exists"):
            store.export(name, tmp_path / target)
    with pytest.raises(tensorcas.IoError, match="not a folder"):
        store.export("folder", tmp_path / "in/notes", overwrite=True)
    for target in (tmp_path, folder, folder / "packs"):
        with pytest.raises(tensorcas.InvalidArgumentError, match="the store"):
            store.export("folder", target, overwrite=True)
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"\.safetensors or \.pt"):
        store.export("live", tmp_path / "live")
    assert (tmp_path / "old/a.pt").read_text() == "precious"

    before = os.umask(0o027)
    try:
        store.export("folder", tmp_path / "new")
    finally:
        os.umask(before)
    modes = [
        path.stat().st_mode & 0o777 for path in (tmp_path / "new", *(tmp_path / "new").iterdir())
    ]
    assert modes == [0o750, 0o640]
    assert not list(tmp_path.glob(".tensorcas-*"))


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float64,
        torch.bfloat16,
        torch.half,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.float8_e4m3fnuz,
        torch.float8_e5m2fnuz,
        torch.float8_e8m0fnu,
        pytest.param(torch.chalf, marks=pytest.mark.filterwarnings("ignore:ComplexHalf")),
        torch.cfloat,
    ],
)
def test_diff_agrees_with_pytorch(store, dtype):
    before = (torch.randn(300_000) * torch.logspace(-7, 1, 300_000)).to(dtype)
    after = before.to(torch.cdouble if dtype.is_complex else torch.double).clone()
    after[250_000::7] *= -0.5
    after[5] = float("nan")
    after = after.to(dtype)
    store.save("a", {"w": before})
    store.save("b", {"w": after})
    (change,) = store.diff("a", "b").changed
    wide = [
        each.to(torch.cdouble if dtype.is_complex else torch.double) for each in (before, after)
    ]
    bits = [each.view(torch.uint8).view(300_000, -1) for each in (before, after)]
    assert change.changed_share == (bits[0] != bits[1]).any(1).sum().item() / 300_000
    assert change.largest_difference == pytest.approx((wide[0] - wide[1]).abs().nan_to_num().max())
    assert change.new_nans == 1


def test_diff_pairs_by_key_and_reads_only_what_differs(store, folder):
    same, grid = torch.randn(200_000), torch.arange(6.0).reshape(2, 3)
    store.save("frozen", same)
    (pack,) = (folder / "packs").iterdir()
    store.save("a", {"same": same, "gone": grid, "grid": grid, "shape": grid, "cast": grid})
    after = {"grid": grid.t().contiguous().t(), "shape": grid.t(), "cast": grid.half(), "new": grid}
    store.save("b", after | {"same": torch.cat([same[:-1], torch.ones(1)])})
    ruin(pack, 100, 300_000)

    diff = store.diff("a", "b", quick=True)
    assert not any(each.was_known for each in store.check(deep=True).damage)
    assert diff == store.diff("a", "b")  # It does without a norm that it cannot read.
    assert (diff.added, diff.removed, diff.unchanged) == ([("new",)], [("gone",)], 1)
    assert {each.key[0]: each.changed_share for each in diff.changed} == (
        {"shape": None, "cast": 0, "same": 1 / 200_000}
    )
    printed = run("diff", folder, "a", "b")
    assert "float32[2, 3] -> float16[2, 3]" in printed
    assert printed.endswith("1 added, 1 removed, 3 changed, 1 unchanged\n")
    assert (
        json.loads(run("diff", folder, "a", "b", "--json"))["changed"][2]["changed_elements"] == 1
    )


def write_torchscript(weight, path):
    torch.save({"w": weight}, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{path.name}/constants.pkl", b"")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (write_torchscript, "TorchScript"),
        (lambda w, path: path.write_text(str(w)), "not a checkpoint"),
    ],
)
def test_diff_refuses_imports_whose_tensors_it_cannot_see(store, folder, tmp_path, write, cause):
    for number, name in enumerate("ab"):
        write(torch.full((3,), float(number)), tmp_path / name)
        store.import_path(tmp_path / name, name)
    with pytest.raises(tensorcas.FormatError, match=cause):
        store.diff("a", "b")
    assert cause in run("diff", folder, "a", "b", status=1)


def test_diff_sees_imports_that_hold_no_tensors(store, tmp_path):
    for number, name in enumerate("ab"):
        torch.save({"w": np.full(3, number)}, tmp_path / name)
        store.import_path(tmp_path / name, name)
    assert [each.key for each in store.diff("a", "b").values] == [("w",)]


def test_exclusive_bytes_are_what_gc_frees(store, folder):
    shared = torch.randn(100_000)
    store.save("a", [shared, torch.randn(50_000)], parent=None)
    store.save("b", [shared], parent=None)
    store.save("twin", [shared], parent=None)
    exclusive = store.exclusive_bytes()
    assert exclusive["b"] == exclusive["twin"] == 0
    assert (
        json.loads(run("stats", folder, "--per-snapshot", "--json"))["exclusive_bytes"] == exclusive
    )
    assert "REMOVING IT FREES" in run("stats", folder, "--per-snapshot")
    store.remove("a")
    before = object_bytes(folder)
    # Packs with parity are padded to whole shards.
    assert store.gc().freed_bytes == pytest.approx(exclusive["a"], abs=2 * 4096)
    assert before - object_bytes(folder) == pytest.approx(exclusive["a"], abs=100)


@pytest.mark.parametrize(
    ("suffix", "load"), [(".pt", torch.load), (".safetensors", safetensors.torch.load_file)]
)
def test_a_part_alone(store, folder, tmp_path, suffix, load):
    model = {"a.weight": torch.randn(3), "a.bias": torch.randn(2)}
    torch.save({"ema": {"model.0": model}, "big": torch.randn(9999), "step": 1}, tmp_path / "in.pt")
    store.import_path(tmp_path / "in.pt", "a")
    path = tmp_path / f"out{suffix}"
    assert store.export("a", path, key="ema/model.0").bytes < 2000
    torch.testing.assert_close(load(path), model, rtol=0, atol=0)
    run("export", folder, "a", path, "--key", "ema.model.0", "--overwrite")
    torch.testing.assert_close(load(path), model, rtol=0, atol=0)
    with pytest.raises(tensorcas.NotFoundError, match="no key 'emma'; did you mean 'ema'"):
        store.export("a", tmp_path / f"other{suffix}", key="emma")
    with pytest.raises(tensorcas.InvalidArgumentError, match="end the path in"):
        store.export("a", tmp_path / "other", key="ema")
