"""Seeded sequences of operations match a dict, and what saves also loads."""

import collections
import json
import shutil
import struct
import tempfile
from pathlib import Path

import pytest
import sameness
import tensorcas
import torch
from hypothesis import HealthCheck, given, settings, stateful
from hypothesis import strategies as st

SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
NAMES = st.sampled_from(["a/1", "a/2", "a/3", "b"])


def version(number):
    """Neighbours share one tensor, and differ a little in the other."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(3000, generator=generator)
    weights[number::50] += 1
    return {"weights": weights, "frozen": torch.randn(999, generator=generator) * (number // 2)}


class Operations(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.store = tensorcas.Store(self.folder)
        self.model = {}

    def teardown(self):
        assert self.store.check(deep=True).damage == []
        shutil.rmtree(self.folder)

    @stateful.rule(name=NAMES, number=st.integers(0, 5), waits=st.booleans())
    def save(self, name, number, waits):
        (self.store.save if waits else self.store.save_async)(name, version(number))
        self.store.wait()
        if self.model.get(name) != number:  # The same tensors again keep their place.
            self.model.pop(name, None)
        self.model[name] = number

    @stateful.rule(name=NAMES)
    def remove(self, name):
        if self.model.pop(name, None) is None:
            with pytest.raises(tensorcas.NotFoundError):
                self.store.remove(name)
        else:
            self.store.remove(name)

    @stateful.rule(count=st.integers(1, 2))
    def prune(self, count):
        removed = [name for name in self.model if name.startswith("a/")][:-count]
        assert self.store.prune("a/", keep_last=count).removed == removed
        for name in removed:
            del self.model[name]

    @stateful.rule()
    def gc(self):
        self.store.gc()

    @stateful.rule()
    def repair(self):
        assert self.store.repair().actions == []

    @stateful.rule()
    def lose_the_index(self):
        shutil.rmtree(self.folder / "index", ignore_errors=True)

    @stateful.invariant()
    def matches_the_model(self):
        assert self.store.names() == list(self.model)
        for name, number in self.model.items():
            sameness.assert_same(version(number), self.store.load(name))


TestOperations = Operations.TestCase
TestOperations.settings = settings(SEEDED, max_examples=12, stateful_step_count=25)

ATOMS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.binary()
)
OBJECTS = st.recursive(
    ATOMS | st.lists(st.integers(0, 3), max_size=3).map(torch.ones),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(ATOMS, inner)
        | st.dictionaries(ATOMS, inner).map(collections.OrderedDict)
    ),
)


@settings(SEEDED, max_examples=60)
@given(OBJECTS)
def test_any_nesting_of_plain_values_comes_back(store, value):
    store.save("a", value)
    sameness.assert_same(value, store.load("a"))
    store.info("a")


@pytest.mark.parametrize("depth", [100, 300, 480, 3000])
def test_what_is_nested_too_deeply_to_load_does_not_save(store, depth):
    value = torch.ones(1)
    for _ in range(depth):
        value = [value]
    try:
        store.save("a", {"x": value})
    except tensorcas.InvalidArgumentError:
        assert depth > 300 and "a" not in store
        return
    loaded = store.load("a")["x"]
    for _ in range(depth):
        (loaded,) = loaded
    assert loaded.tolist() == [1]


def test_a_few_bytes_cannot_ask_for_unbounded_memory(store, tmp_path):
    store.save("a", {"x": torch.ones(1).expand(2**20, 2**20)})
    assert store.load("a")["x"].stride() == (0, 0)
    with pytest.raises(tensorcas.LimitError, match="repeats its elements"):
        store.export("a", tmp_path / "a.safetensors")

    def import_header(text):
        (tmp_path / "b.safetensors").write_bytes(struct.pack("<Q", len(text)) + text.encode())
        store.import_path(tmp_path / "b.safetensors", "b")

    with pytest.raises(tensorcas.LimitError, match="nested more than 64"):
        import_header('{"x":' + "[" * 10**6)
    with pytest.raises(tensorcas.LimitError, match="33 million values"):
        import_header('{"x":[' + "0," * 2**25)
    import_header(json.dumps({"__metadata__": {"x": '\\"' + "[" * 100}}))
