"""keys= and map_location."""

import argparse
import fractions

import pytest
import tensorcas
import torch
from sameness import same
from tensorcas import _core, _encode, _memory
from torch import nn


@pytest.fixture
def state(store):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).state_dict()
    value = {
        "model": model,
        "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}, "groups": [{"lr": 0.1}]},
        "args": argparse.Namespace(mean=torch.zeros(2), seed=4),
        "model.0": "a key that looks like a path",
    }
    store.save("a", value)
    return value


def test_keys_select_branches_and_leaves(store, state):
    assert same({"model": state["model"]}, store.load("a", keys=["model"])) is None
    assert store.load("a", keys="model.0") == {"model.0": state["model.0"]}
    assert store.load("a", keys=["optimizer/groups/0/lr", "args.seed"]) == {
        "optimizer": {"groups": {0: {"lr": 0.1}}},
        "args": {"seed": 4},
    }
    assert store.load("a", keys=[]) == {}
    for key in (("model", "0.bias"), "model/0.bias", "model.0.bias"):
        loaded = store.load("a", keys=[key])["model"]
        assert list(loaded) == ["0.bias"]
        assert torch.equal(loaded["0.bias"], state["model"]["0.bias"])
        assert loaded._metadata == state["model"]._metadata
    assert len(store.load("a", keys=["model", "model/0.bias"])["model"]) == len(state["model"])


def test_a_missing_key_suggests_near_ones(store, state):
    with pytest.raises(tensorcas.NotFoundError, match=r"did you mean 'model/0\.weight'"):
        store.load("a", keys=["model/0.wieght"])
    with pytest.raises(tensorcas.NotFoundError, match="did you mean 'optimizer/state/0'"):
        store.load("a", keys=[("optimizer", "state", 1)])


def test_keys_read_nothing_else(store, folder):
    large = torch.randn(1 << 20)
    store.save("first", large)
    (pack,) = (folder / "packs").iterdir()
    with pytest.warns(tensorcas.UnsafeWarning):
        store.save(
            "a", {"large": large, "small": torch.ones(2), "foreign": fractions.Fraction(1, 3)}
        )
    pack.unlink()
    assert store.load("a", keys=["small"])["small"].tolist() == [1, 1]
    with pytest.raises(tensorcas.CorruptError):
        store.load("a", keys=["large"])


def save_as_if_from(store, device, value):
    """Records another device for tensors that are on the CPU, as a save on that device would."""
    encoded, tensors = _encode.encode(value), _core.TensorsToSave()
    for key, tensor in value.items():
        storage = _memory.buffer_of(tensor.untyped_storage())
        tensors.add(tensor, _memory.layout_of(tensor), storage, device)
        tensors.add_key(tensor, (key,))
    store._core.save("a", tensors, encoded.structure, "{}", None, False)


@pytest.mark.parametrize("saved_on", ["cuda:63", "xpu:63", "later:0"])
def test_an_absent_device_needs_map_location(store, saved_on):
    base = torch.arange(6.0)
    value = {"a": base, "b": base[2:]}
    save_as_if_from(store, saved_on, value)
    with pytest.raises(tensorcas.DeviceError, match=f"saved on '{saved_on}'.*map_location='cpu'"):
        store.load("a")

    seen = []
    for map_location in (
        "cpu",
        torch.device("cpu"),
        {saved_on: "cpu"},
        lambda storage, location: seen.append(location) or storage,
    ):
        assert same(value, store.load("a", map_location)) is None
    assert seen == [saved_on]

    target = {"a": torch.empty(6), "b": torch.empty(4)}
    store.load_into("a", target)
    assert torch.equal(target["b"], value["b"])


def test_meta_gives_shapes(store, state):
    weight = store.load("a", "meta")["model"]["0.weight"]
    assert (weight.is_meta, weight.shape) == (True, (3, 2))


def test_bad_map_locations_are_refused(store, state):
    with pytest.raises(tensorcas.InvalidArgumentError, match="'gpu' is not a device"):
        store.load("a", "gpu")
    with pytest.raises(TypeError, match="map_location"):
        store.load("a", ["model"])


def test_tensors_saved_without_a_pickle_nest_by_key(store):
    value = {"model": {"w": torch.ones(2)}, "steps": {0: torch.tensor(3)}}
    encoded = _encode.encode(value)
    store._core.save("a", encoded.tensors, b"", "{}", None, False)
    assert same(value, store.load("a")) is None
    twice = _encode.encode({"steps": value["steps"]})
    twice.tensors.add_key(value["steps"][0], ("steps", 0))
    store._core.save("a", twice.tensors, b"", "{}", None, False)
    assert store.load("a") == [3, 3]
