"""Cycles and tensor subclasses, in imports and live saves, and in what they are converted to."""

import collections
import json
import random

import pytest
import safetensors.torch
import tensorcas
import torch
from omegaconf import OmegaConf
from test_import import LEGACY
from torch.testing._internal.two_tensor import TwoTensor

pytestmark = pytest.mark.filterwarnings("ignore::tensorcas.UnsafeWarning")

Pair = collections.namedtuple("Pair", "first second")


class Node:
    pass


class Copier:
    """Is made from a list that exists only in its pickle."""

    def __init__(self, items):
        self.items = tuple(items)

    def __reduce__(self):
        return Copier, (list(self.items),)

    def __iter__(self):
        return iter(self.items)


class Keeper(Copier):
    """Is made from a list that others may hold, and that may hold it."""

    def __init__(self, items):
        self.items = items

    def __reduce__(self):
        return Keeper, (self.items,)


class Tagged(torch.Tensor):
    pass


@pytest.fixture(params=["live", "zip", "legacy", "protocol 4"])
def put(request, store, tmp_path):
    """Makes the snapshot "a" of an object."""

    def put(state):
        if request.param == "live":
            store.save("a", state)
            return
        options = {"zip": {}, "legacy": LEGACY, "protocol 4": {"pickle_protocol": 4}}
        torch.save(state, tmp_path / "in", **options[request.param])
        store.import_path(tmp_path / "in", "a", overwrite=True)

    return put


@pytest.fixture
def loads(store, tmp_path):
    """Gives a part of the snapshot "a" as it loads, and as its conversion to .pt does."""

    def loads(key):
        store.export("a", tmp_path / "out.pt", key=key, overwrite=True)
        return [
            store.load("a", weights_only=False)[key],
            store.load("a", keys=[key], weights_only=False)[key],
            torch.load(tmp_path / "out.pt", weights_only=False),
        ]

    return loads


def test_a_checkpoint_with_a_hydra_config(store, put, loads, tmp_path):
    config = OmegaConf.create({"lr": 0.1, "model": {"layers": [1, {"rate": "${lr}"}]}})
    weights = {"w": torch.arange(3.0)}
    put({"state_dict": weights, "model": config.model, "config": config})
    torch.testing.assert_close(store.load("a", keys=["state_dict"])["state_dict"], weights)
    store.export("a", tmp_path / "w.safetensors", key="state_dict")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "w.safetensors"), weights)
    assert loads("config") == [config] * 3
    assert [model.layers[1].rate for model in loads("model")] == [0.1] * 3
    with pytest.raises(tensorcas.UnsafeError, match="omegaconf"):
        store.load("a")

    store.save("b", {"state_dict": {"w": weights["w"] + 1}})
    assert [each.key for each in store.diff("a", "b").changed] == [("state_dict", "w")]


def test_keys_lead_through_a_cycle(store, put, tmp_path):
    state = {"model": {"w": torch.ones(2)}, "child": {}}
    state["child"]["parent"] = state
    put(state)
    loaded = store.load("a")
    assert loaded["child"]["parent"] is loaded
    assert list(store.load("a", keys=["child/parent/model"])["child"]["parent"]) == ["model"]
    store.export("a", tmp_path / "a.safetensors", key="child/parent/model")
    assert list(safetensors.torch.load_file(tmp_path / "a.safetensors")) == ["w"]
    store.export("a", tmp_path / "a.pt", key="child")
    child = torch.load(tmp_path / "a.pt", weights_only=True)
    assert child["parent"]["child"] is child
    with pytest.raises(tensorcas.FormatError, match=r"'child\.parent' refers back"):
        store.export("a", tmp_path / "b.safetensors")


def random_graph(generator):
    kinds = (list, dict, Node, collections.OrderedDict, collections.deque)
    holders = [generator.choice(kinds)() for _ in range(5)]
    nodes = [Node(), Node()]
    holders += nodes
    values = [*holders, torch.ones(1), set(nodes), frozenset(nodes)]
    values += [tuple(generator.sample(values, 2)), Pair(*generator.sample(values, 2))]
    values += [Copier(generator.sample(values, 2)), Keeper(kept := [])]
    for holder in [*holders, kept]:
        for key in "ab":
            value = generator.choice(values)
            if isinstance(holder, list | collections.deque):
                holder.append(value)
            else:
                (holder if isinstance(holder, dict) else vars(holder))[key] = value
    for number, node in enumerate(nodes):
        node.number = torch.tensor(number)
    return {"first": generator.choice(values), "second": generator.choice(values)}


def shape_of(root):
    """List each object once, with the positions in this list of those that it holds."""
    objects, positions, rows = [root], {id(root): 0}, []
    for each in objects:
        if isinstance(each, torch.Tensor):
            rows.append(each.tolist())
            continue
        items = vars(each) if isinstance(each, Node) else each
        if isinstance(items, set | frozenset):
            items = sorted(items, key=lambda node: node.number)
        row = {}
        for key, child in items.items() if isinstance(items, dict) else enumerate(items):
            if positions.setdefault(id(child), len(objects)) == len(objects):
                objects.append(child)
            row[key] = positions[id(child)]
        rows.append((type(each), row))
    return rows


def test_random_graphs_keep_their_shape(put, loads):
    for seed in range(20):
        state = random_graph(random.Random(seed))
        put(state)
        for key, part in state.items():
            assert list(map(shape_of, loads(key))) == [shape_of(part)] * 3, seed


@pytest.mark.parametrize("kind", [set, frozenset, Copier, lambda nodes: Keeper(list(nodes))])
def test_members_that_point_to_their_group(put, loads, kind):
    nodes = [Node(), Node()]
    group = kind(nodes)
    for node in nodes:
        node.group = group
    put({"node": nodes[0], "group": group})
    for loaded in loads("group"):
        assert [node.group is loaded for node in loaded] == [True, True]


def test_a_parameter_that_points_to_its_owner(put, loads):
    owner = {"w": torch.nn.Parameter(torch.arange(2.0))}
    owner["w"].owner = owner
    put({"owner": owner})
    for loaded in loads("owner"):
        assert (loaded["w"].tolist(), loaded["w"].owner is loaded) == ([0, 1], True)


def test_a_cycle_that_starts_at_a_parameter(put, loads):
    weight = torch.nn.Parameter(torch.arange(2.0))
    weight.owner = {"w": weight}
    put({"weight": weight, "owner": weight.owner})
    assert [loaded["w"].tolist() for loaded in loads("owner")] == [[0, 1]] * 3


def subclasses(scale):
    noted, parameter = torch.ones(2) * scale, torch.nn.Parameter(torch.ones(3) * scale)
    noted.note = parameter.note = "x"
    return {
        "two": TwoTensor(torch.ones(4), torch.ones(4) * scale),
        "tagged": (torch.ones(5) * scale).as_subclass(Tagged),
        "noted": noted,
        "parameter": parameter,
        "pair": Pair(torch.ones(6), collections.deque([torch.ones(7)])),
    }


def test_tensors_of_a_subclass_have_keys(store, put, loads):
    put({"model": subclasses(2)})
    store.save("b", {"model": subclasses(3)})
    diff = store.diff("a", "b")
    assert (diff.added, diff.removed, diff.unchanged) == ([], [], 3)
    changed = [each.key[1:] for each in diff.changed]
    assert changed == [("two", "b"), ("tagged",), ("noted",), ("parameter",)]
    assert store.load("a", keys=["model/two/b"])["model"]["two"]["b"].tolist() == [2] * 4
    for loaded in loads("model"):
        assert list(map(type, loaded.values())) == list(map(type, subclasses(2).values()))
        assert (loaded["noted"].note, loaded["parameter"].note) == ("x", "x")
        assert (loaded["two"].b.tolist(), loaded["tagged"].tolist()) == ([2] * 4, [2] * 5)


def test_a_tensor_in_an_attribute_of_an_imported_tensor_has_a_key(store, tmp_path):
    weight = torch.ones(2).as_subclass(Tagged)
    weight.scale = torch.full((1,), 3.0)
    torch.save({"w": weight}, tmp_path / "shard.bin")
    store.import_path(tmp_path / "shard.bin", "a")
    assert [each.key for each in store.info("a").tensors] == [("w",), ("w", "scale")]
    assert store.load("a", keys=["w/scale"])["w"]["scale"].tolist() == [3]
    store.export("a", tmp_path / "scale.pt", key="w/scale")
    assert torch.load(tmp_path / "scale.pt").tolist() == [3]

    # A sharded model is only its tensors, which would lose their class.
    (model := tmp_path / "model").mkdir()
    (tmp_path / "shard.bin").rename(model / "shard.bin")
    index = json.dumps({"weight_map": {"w": "shard.bin"}})
    (model / "pytorch_model.bin.index.json").write_text(index)
    store.import_path(model, "model")
    with pytest.raises(tensorcas.FormatError, match="plain tensor"):
        store.load("model", weights_only=False)
