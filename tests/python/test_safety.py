"""By default a load runs no foreign code."""

import argparse
import dataclasses
import datetime
import decimal
import pathlib
import pickle
import types
import uuid

import numpy as np
import pytest
import tensorcas
import torch
from tensorcas import _unpickle


@dataclasses.dataclass
class Config:
    size: int


class Calls:
    """Pickles as a call, with an optional state."""

    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def test_a_foreign_class_warns_on_save_and_needs_consent_on_load(store):
    with pytest.warns(tensorcas.UnsafeWarning, match="test_safety.Config.*weights_only=False"):
        store.save("a", Config(3))
    with pytest.raises(tensorcas.UnsafeError, match=r"test_safety\.Config.*weights_only=False"):
        store.load("a")
    assert store.load("a", weights_only=False) == Config(3)
    with torch.serialization.safe_globals([Config]):
        store.save("b", Config(4))
        assert store.load("b") == Config(4)


class Tagged(torch.Tensor):
    pass


class Table(dict):
    pass


@pytest.mark.parametrize(
    "value",
    [Config, print, Table(), torch.ones(1).as_subclass(Tagged)],
    ids=lambda v: type(v).__name__,
)
def test_a_save_warns_of_a_foreign_name_among_plain_tensors(store, value):
    with pytest.warns(tensorcas.UnsafeWarning):
        store.save("a", {"w": torch.ones(1), "other": [value]})


def test_no_way_of_loading_calls_a_foreign_function(store, tmp_path):
    marker = tmp_path / "marker"
    with pytest.warns(tensorcas.UnsafeWarning):
        store.save("a", {"x": Calls(pathlib.Path.touch, (marker,)), "w": torch.ones(1)})
    for load in (
        lambda: store.load("a"),
        lambda: store.load("a", keys=["x"]),
        lambda: store.load_into("a", {"x": None, "w": torch.ones(1)}),
    ):
        with pytest.raises(tensorcas.UnsafeError):
            load()
    assert store.info("a").tensors[0].key == ("w",)
    assert not marker.exists()
    store.load("a", weights_only=False)
    assert marker.exists()


def test_paths_and_other_plain_values_need_no_consent(store):
    arguments = argparse.Namespace(
        paths=[pathlib.Path("runs/a"), pathlib.PurePosixPath("/b"), pathlib.PureWindowsPath("C:/")],
        started=datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC),
        when=[datetime.date(2024, 1, 1), datetime.time(3), datetime.timedelta(minutes=30)],
        run=uuid.UUID(int=7),
        more=types.SimpleNamespace(budget=decimal.Decimal("1.50")),
    )
    store.save("a", {"args": arguments, "step": 1})
    assert store.load("a")["args"] == arguments
    assert store.load("a", keys=["args"])["args"] == arguments


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (b"pathlib\nWindowsPath", pathlib.PureWindowsPath("a")),
        (b"pathlib._local\nPosixPath", pathlib.Path("a")),
    ],
)
def test_paths_from_other_systems_and_pythons_load(store, name, expected):
    assert load_pickle(store, b"c" + name + b"\n(\x8c\x01atR.") == expected


def load_pickle(store, structure):
    store._core.save("a", tensorcas._core.TensorsToSave(), structure, "{}", None, False)
    return store.load("a")


def test_an_allowed_class_cannot_be_modified(store):
    set_attribute = pickle.dumps((None, {"marker": 1}), 2)[2:-1] + pickle.BUILD + pickle.STOP
    with pytest.raises(tensorcas.Error):
        load_pickle(store, pickle.dumps(argparse.Namespace, 2)[:-1] + set_attribute)
    assert not hasattr(argparse.Namespace, "marker")


RECONSTRUCT = np.empty(0).__reduce__()[:2]
SCALAR = np.float64().__reduce__()[0]
OBJECTS_POSING_AS_BYTES = Calls(
    np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0)
)


@pytest.mark.parametrize(
    "value",
    [
        Calls(np.ndarray, ((1,), "O", bytes(8))),
        Calls(SCALAR, (OBJECTS_POSING_AS_BYTES, bytes(8))),
        Calls(*RECONSTRUCT, (1, (1,), OBJECTS_POSING_AS_BYTES, False, bytes(8))),
        Calls(*RECONSTRUCT, (1, (9,), np.dtype("O"), False, [1])),
    ],
)
def test_numpy_is_not_allowed_to_treat_bytes_as_objects(store, value):
    with pytest.raises(tensorcas.UnsafeError):
        load_pickle(store, pickle.dumps(value, 4))


@pytest.mark.parametrize("structure", [b"not a pickle", b"\x80\x04K\x07Q.", b"\x80\x04)Q."])
def test_a_malformed_structure_is_reported_as_damage(store, structure):
    with pytest.raises(tensorcas.CorruptError):
        load_pickle(store, structure)


def frame(size):
    return pickle.FRAME + size.to_bytes(8, "little")


@pytest.mark.parametrize(
    ("structure", "problem"),
    [
        (b"\x80\x04" + frame(2) + b"M\x01N.", "overruns a frame"),
        (b"\x80\x04Nr\x00\x00\x10\x00.", "skips too many slots"),
        (b"\x80\x04ccollections\nOrderedDict\n}b.", "sets the state of plain data"),
    ],
)
def test_the_fast_unpickler_gets_only_what_it_reads_as_the_core_does(store, structure, problem):
    with pytest.raises(tensorcas.CorruptError, match=problem):
        load_pickle(store, structure)


def test_only_dicts_take_the_fast_unpickler(store, monkeypatch):
    state = torch.nn.BatchNorm1d(2).state_dict()
    store.save("dicts", {"model": state, "text": ["x" * 70_000, *map(str, range(20_000))]})
    store.save("more", {"model": state, "seeds": range(3)})
    monkeypatch.setattr(_unpickle._Restricted, "load", lambda self: "checked")
    loaded = store.load("dicts")
    assert loaded["model"]._metadata == state._metadata
    assert loaded["text"][-1] == "19999"
    assert store.load("more") == "checked"


def test_sparse_indices_are_checked(store):
    store.save("a", torch.sparse_coo_tensor([[9]], [1.0], (2,), check_invariants=False))
    with pytest.raises(RuntimeError, match="inconsistent with indices"):
        store.load("a")
