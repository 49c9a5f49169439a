"""What C++ saves with tensorcas::torch, Python loads, and the reverse."""

import argparse
import collections
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorcas
import torch
from torch import nn

BUILT = Path(__file__).parents[2] / "build/release/tests/clients/torch_tests"
PROGRAM = os.environ.get("TENSORCAS_TORCH_TESTS") or (BUILT if BUILT.exists() else None)

pytestmark = pytest.mark.skipif(PROGRAM is None, reason="`make test-cpp` builds the C++ side")

TUNED = {
    "SGD": {"lr": 0.01, "momentum": 0.9, "nesterov": True},
    "Adam": {"lr": 0.01, "betas": (0.8, 0.9), "amsgrad": True},
    "AdamW": {"lr": 0.01, "weight_decay": 0.1},
    "RMSprop": {"lr": 0.01, "momentum": 0.5, "centered": True},
    "Adagrad": {"lr": 0.01, "lr_decay": 0.1},
    "LBFGS": {"lr": 0.1, "max_iter": 1, "max_eval": 5, "history_size": 3},
}


class Trainer:
    """The twin of tests/clients/trainer.h."""

    def __init__(self, optimizer, is_tuned):
        layers = {
            "body": nn.Linear(4, 8, bias=False),
            "norm": nn.BatchNorm1d(8),
            "tanh": nn.Tanh(),
            "head": nn.Linear(8, 1),
        }
        self.model = nn.Sequential(collections.OrderedDict(layers)).double()
        groups = parameters = list(self.model.parameters())
        if optimizer != "LBFGS":
            groups = [{"params": parameters[:3]}, {"params": parameters[3:], "lr": 0.02}]
        options = TUNED[optimizer] if is_tuned else {}
        self.optimizer = getattr(torch.optim, optimizer)(groups, **options)

    def train(self, steps):
        for _ in range(steps):
            x = torch.randn(16, 4, dtype=torch.float64)

            def closure(x=x):
                self.optimizer.zero_grad()
                loss = (self.model(x) - x.sum(1, True)).square().mean()
                loss.backward()
                return loss.detach()

            self.optimizer.step(closure)
        return self

    def checkpoint(self):
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "rng": torch.get_rng_state(),
        }

    def resume(self, checkpoint):
        self.model.load_state_dict(checkpoint["model"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        torch.set_rng_state(checkpoint["rng"])
        return self


@pytest.fixture
def peer(folder):
    """Runs the C++ program, and returns its error, if it has one."""

    def run(*words):
        command = [PROGRAM, "peer", folder, *words]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert result.returncode == (1 if result.stderr else 0), result.stderr
        return result.stderr

    return run


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("optimizer", TUNED)
def test_training_goes_on_from_python_to_cpp_and_back(store, peer, optimizer):
    torch.manual_seed(0)
    unbroken = Trainer(optimizer, is_tuned=True).train(1)
    store.save("python", unbroken.checkpoint())
    expected = unbroken.train(7).checkpoint()

    assert not peer("resume", optimizer, "python", "cpp", "4")
    resumed = Trainer(optimizer, is_tuned=False).resume(store.load("cpp")).train(3).checkpoint()
    torch.testing.assert_close(resumed["model"], expected["model"], rtol=1e-9, atol=1e-9)
    assert torch.equal(resumed["rng"], expected["rng"])


def outline(value):
    """Keeps the keys in order, and the dtype and shape of tensors that are not mere numbers."""
    if isinstance(value, dict):
        return [(key, outline(item)) for key, item in value.items()]
    if isinstance(value, list):
        return [outline(element) for element in value]
    return (value.dtype, value.shape) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("optimizer", TUNED)
def test_cpp_lays_out_a_checkpoint_as_python_does(store, peer, optimizer):
    assert not peer("start", optimizer, "cpp")
    theirs, ours = store.load("cpp"), Trainer(optimizer, is_tuned=True).train(1).checkpoint()
    if optimizer == "LBFGS":  # These depend on the weights, which are random.
        for checkpoint in theirs, ours:
            checkpoint["optimizer"]["state"][0].update(t=None, prev_loss=None)
    assert outline(theirs) == outline(ours)


def test_values_survive_a_trip_through_cpp(store, peer, device):
    base = torch.arange(12.0, device=device).reshape(3, 4)
    plain = {"atoms": (None, True, -(2**63), 1e300, "é" * 200, b"\xff"), 7: [[], {}, ()]}
    wrapped = [collections.Counter("aab"), collections.defaultdict(list, a=[1]), base.shape]
    tensors = [
        base.t(),
        base[1],
        nn.Parameter(torch.ones(2)),
        torch.tensor([1j]).conj(),
        *(torch.ones(3).to(dtype) for dtype in (torch.bfloat16, torch.uint16, torch.bool)),
    ]
    store.save(
        "python", {"plain": plain, "wrapped": wrapped, "tensors": tensors, "twin": tensors[0]}
    )
    assert not peer("copy", "python", "cpp")

    loaded = store.load("cpp")
    assert loaded["plain"] == plain
    assert loaded["wrapped"] == [{"a": 2, "b": 1}, {"a": [1]}, (3, 4)]
    torch.testing.assert_close(loaded["tensors"], tensors, rtol=0, atol=0, check_stride=True)
    assert [t.requires_grad for t in loaded["tensors"]] == [t.requires_grad for t in tensors]
    assert loaded["twin"] is loaded["tensors"][0]
    assert loaded["tensors"][0].untyped_storage() is loaded["tensors"][1].untyped_storage()
    assert torch.equal(store.load("cpp", keys="tensors/1")["tensors"][1], base[1])


@pytest.mark.parametrize(
    ("key", "path"),
    [
        ("model/0.bias", ("model", "0.bias")),
        ("model.0.bias", ("model", "0.bias")),
        ("state/3", ("state", 3)),
        ("twins.1", ("twins", "1")),
        ("layers/1", ("layers", 1)),
        ("a.b.c", ("a.b", "c")),
        ("a.b.d", ("a", "b", "d")),
        ("model/0", None),
        ("layers/2", None),
    ],
)
def test_a_key_means_the_same_in_python_cpp_and_export(store, peer, tmp_path, key, path):
    parts = ({"w": torch.tensor([float(number)])} for number in range(9))
    state = {
        "model": {"0.bias": next(parts)},
        "state": {3: next(parts)},
        "twins": {1: next(parts), "1": next(parts)},
        "layers": [next(parts), next(parts)],
        "a": {"b": {"c": next(parts), "d": next(parts)}},
        "a.b": {"c": next(parts)},
    }
    store.save("python", state)
    target, file = {"w": torch.tensor([-1.0])}, tmp_path / "part.pt"
    calls = [
        lambda: store.load("python", keys=[key]),
        lambda: store.load_into("python", target, key=key),
        lambda: store.export("python", file, key=key),
    ]
    error_of_cpp = peer("copy", "python", "cpp", key)
    if path is None:
        for call in calls:
            with pytest.raises(tensorcas.NotFoundError, match="has no key") as caught:
                call()
            assert error_of_cpp.strip() in str(caught.value)
        assert "has no key" in error_of_cpp
        return

    selected, _, _ = (call() for call in calls)
    for step in path:
        assert list(selected) == [step]
        selected, state = selected[step], state[step]
    assert not error_of_cpp
    assert selected == target == torch.load(file) == store.load("cpp") == state


def test_cpp_names_what_it_cannot_load_and_loads_the_rest(store, peer):
    cycle = []
    cycle.append(cycle)
    foreign = {
        "needs 'argparse.Namespace'": argparse.Namespace(lr=1),
        "_rebuild_sparse_tensor": torch.ones(2).to_sparse(),
        "is a NumPy array": np.zeros(4096),
        "more than 64 bits": 2**64,
        "neither text nor an integer": {(1, 2): 3},
        "contains itself": cycle,
    }
    store.save("python", {"foreign": foreign, "weight": torch.ones(2)})
    for problem in foreign:
        key, reason = peer("copy", "python", "cpp", "foreign", problem).split(" of 'python': ")
        assert f"foreign/{problem}" in key
        assert problem in reason

    assert not peer("copy", "python", "cpp", "weight")
    assert torch.equal(store.load("cpp"), torch.ones(2))


def test_python_replays_what_cpp_recorded(store, peer):
    assert not peer("record", "AdamW", "steps")
    outputs, state = tensorcas.capture.load(store, "steps").replay(), store.load("steps")
    assert "norm.running_mean" in state
    torch.testing.assert_close({key: outputs[key] for key in state}, dict(state), rtol=0, atol=0)


def test_cpp_replays_what_python_recorded(store, peer):
    trainer = Trainer("AdamW", is_tuned=True)
    with tensorcas.capture.record(store, "steps") as recording:
        trainer.train(2)
        with torch.autocast("cpu"):
            images = torch.rand(1, 2, 3, 3).contiguous(memory_format=torch.channels_last)
            rows = (images @ images)[0, 0][torch.tensor([0, 2])].split(1)
            recording.output(
                "mixed", torch.cat(rows).to(torch.complex64) * 2j + sum(rows[0].tolist()[0])
            )
    assert not peer("replay", "steps", "outputs")
    torch.testing.assert_close(
        dict(store.load("outputs")), recording.trace.replay(), rtol=0, atol=0
    )
