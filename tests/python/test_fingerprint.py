"""Which step: fingerprints of runs with planted faults, and of healthy ones."""

import collections
import json
import random
import shutil
import subprocess

import numpy as np
import pytest
import tensorcas
import torch
from gpus import on_its_way
from small_gpt2 import Centre, flip_a_bit, small_gpt2, tokens
from tensorcas import capture
from test_cli import PROGRAM
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::tensorcas.CaptureWarning")


def command(*arguments, status):
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout or result.stderr


def keys_of(found, role=None):
    return [each.key for each in found.tensors if role in (None, each.role)]


def train(store, run, fault=None):
    """The fault strikes in step 10, which comes after 9 in numbers, and before it in text."""
    torch.manual_seed(0)
    model = small_gpt2()
    mlp = model.transformer.h[0].mlp
    mlp.act = Centre(mlp.act, threads=1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    for step in (9, 10):
        batch, now = tokens(step), fault if step == 10 else None
        if now == "random state":
            torch.manual_seed(0)
        batch = {"shuffled": tokens(11), "swapped": batch[[1, 0, 2]], "short": batch[:2]}.get(
            now, batch
        )
        mlp.act.threads = 2 if now == "threads" else 1
        optimizer.param_groups[0]["lr"] *= 2 if now == "rate" else 1
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        if now == "bit":
            flip_a_bit(mlp.c_fc.weight.grad)
        state = {"model": model, "optimizer": optimizer, "batch": batch}
        capture.fingerprint(store, f"{run}/{step}", state)
        optimizer.step()


@pytest.fixture(scope="module")
def with_a_healthy_run(tmp_path_factory):
    train(store := tensorcas.Store(tmp_path_factory.mktemp("healthy")), "run")
    return store


@pytest.mark.parametrize(
    ("fault", "cause", "first_key"),
    [
        ("random state", "random", "torch.random/cpu"),
        ("shuffled", "data", "batch"),
        ("swapped", "data", "batch"),
        ("short", "data", "torch.random/cpu"),  # Dropout draws less for it.
        ("rate", "setting", "optimizer/0/lr"),
        ("bit", "arithmetic", "model/transformer.h.0.mlp.c_fc.weight.grad"),
        ("threads", "arithmetic", "model/transformer.wte.weight.grad"),
    ],
)
def test_a_planted_fault_is_located(with_a_healthy_run, store, fault, cause, first_key):
    train(store, "run", fault)
    found = capture.diverge(with_a_healthy_run, "run", "run", second_store=store)
    assert (found.step, found.last_agreed, found.cause) == ("10", "9", cause)
    assert keys_of(found)[0] == first_key and keys_of(found, "weight") == []
    assert (len(found.tensors) == 1) == (fault in ("bit", "rate"))


def test_a_thousand_healthy_steps_raise_no_alarm(store, folder):
    def run(name, is_guarded):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.LayerNorm(8))
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        state = {"model": model, "optimizer": optimizer}

        def step(batch):
            model(batch).tanh().mean().backward()

        guard = capture.Guard(store, "bad", step, state) if is_guarded else step
        for number in range(1000):
            optimizer.zero_grad()
            guard(batch := torch.randn(2, 4))
            optimizer.step()
            capture.fingerprint(store, f"{name}/{number}", state | {"x": batch}, background=True)

    run("a", is_guarded=False)
    run("b", is_guarded=True)
    store.wait()
    assert "agree in all 1000 steps" in command("diverge", folder, "a", "b", status=0)


def test_a_step_adds_few_bytes_and_none_of_the_values(store):
    state = [torch.randn(1000) for _ in range(300)]
    capture.fingerprint(store, "run/0", state)
    before = store.stats().stored_bytes
    state[0] += 1
    capture.fingerprint(store, "run/1", state)
    assert store.stats().stored_bytes - before < 50 * len(state)
    assert store.stats().unique_bytes == 0


def test_the_command(store, folder, tmp_path):
    for run, weight in (("run-1", 1.0), ("run-10", -1.0)):
        for step in (1, 2, 3):
            state = {"batch": step, "a\x1b.weight": torch.tensor(weight if step > 1 else 0.0)}
            capture.fingerprint(store, f"{run}/step-{step}", state)
    assert command("diverge", folder, "run-1", "run-10", status=1).splitlines()[:2] == [
        "'run-1' and 'run-10' diverge at step-2. They last agree at step-1.",
        r"  weight     a\x1b.weight",
    ]
    report = json.loads(command("diverge", folder, "run-1", "run-10/", "--json", status=1))
    assert (report["cause"], report["step"], report["agreed_steps"]) == ("arithmetic", "step-2", 1)
    assert "did you mean 'run-1'" in command("diverge", folder, "rum-1", "run-10", status=2)
    assert "no step and rank in common" in command(
        "diverge", folder, "run-1", "run-1/step-1", status=2
    )

    command("push", folder, other := tmp_path / "other", "--fingerprints", status=0)
    assert capture.remove_fingerprints(store, "run-1") == 3
    store.gc()
    assert capture.fingerprint_names(store) == [f"run-10/step-{step}" for step in (1, 2, 3)]
    assert "run-1/step-3" in command("ls", other, "--fingerprints", status=0)
    command("diverge", folder, "run-10", "run-10", "--second-store", other, status=0)
    command("diverge", folder, "run-10", "run-1", "--second-store", other, status=1)
    assert "diverge compares" in command("show", other, "run-1/step-3", "--fingerprints", status=1)


def compare(store, first, second):
    capture.fingerprint(store, "a/1", first, generators=False)
    capture.fingerprint(store, "b/1", second, generators=False)
    return capture.diverge(store, "a", "b")


def test_the_verdict_claims_no_more_than_the_fingerprints_show(store):
    one, two = torch.ones(1), torch.zeros(1)
    assert compare(store, {"model": one, "batch": 1}, {"model": two, "batch": 1}).cause == "start"
    assert compare(store, {"loss": one}, {"loss": two}).cause == "unknown"
    assert (
        compare(store, {"loss": one, "batch": 1}, {"loss": two, "batch": 1}).cause == "arithmetic"
    )


def test_a_resumed_run_may_lack_gradients_but_not_the_optimizers_state(store):
    model = nn.Linear(2, 2, bias=False)
    state = {"optimizer": torch.optim.SGD(model.parameters(), momentum=0.9), "model": model}
    model(torch.ones(2)).sum().backward()
    state["optimizer"].step()
    capture.fingerprint(store, "a/7", state)
    model.zero_grad()
    capture.fingerprint(store, "b/7", state | {"model": torch.compile(model, backend="eager")})
    assert not capture.diverge(store, "a", "b")
    state["optimizer"].state.clear()
    capture.fingerprint(store, "b/7", state)
    (lost,) = capture.diverge(store, "a", "b").tensors
    assert (lost.key, lost.only_in) == ("model/weight.momentum_buffer", 0)


def test_steps_of_one_number_keep_their_order_and_ranks_are_judged_together(store):
    for run in "ab":
        capture.fingerprint(store, f"{run}/start", {"batch": 0})
        for part in ("forward", "backward"):
            for rank in (0, 1):
                state = {"batch": run * rank, "grad": run}
                capture.fingerprint(store, f"{run}/rank{rank}/5/{part}", state)
    found = capture.diverge(store, "a", "b")
    assert (found.step, found.last_agreed, found.cause) == ("5/forward", "start", "data")
    assert [(each.key, each.rank) for each in found.tensors] == [
        ("batch", 1),
        ("grad", 0),
        ("grad", 1),
    ]


KINDS = {
    "sign": lambda n: torch.tensor([0.0 * (1 - 2 * n)]),
    "shape": lambda n: torch.zeros(2, 3).reshape(2 + n, -1),
    "transposed": lambda n: torch.eye(3).roll(n, 0).t(),
    "conjugate": lambda n: torch.tensor([1j]).conj() if n else torch.tensor([1j]),
    "sparse": lambda n: torch.eye(3).roll(n, 0).to_sparse(),
    "array": lambda n: np.arange(3) + n,
    "text": lambda n: ["a", f"\udcff{n}"],
    "mapping": lambda n: collections.UserDict({"\udcff": torch.tensor(n)}),
    "same key": lambda n: {1: 0, "1": n},
    "python": lambda n: random.Random(n),
    "numpy": lambda n: [np.random.default_rng(n), np.random.RandomState(0), np.random, random],
    "torch": lambda n: torch.Generator().manual_seed(n),
    "state dict": lambda n: torch.amp.GradScaler("cpu", 1.0 + n),
    "unused": lambda n: [nn.LazyLinear(1), torch.empty(1, device="meta"), torch.empty(0), n],
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_value_counts(store, kind):
    make = KINDS[kind]
    assert not compare(store, make(0), make(0))
    assert compare(store, {"it": make(0)}, {"it": make(1)})


def test_strides_and_devices_do_not_count(store, device):
    values = torch.arange(12.0).reshape(3, 4)
    assert not compare(store, values, values.to(device).t().contiguous().t())


def test_it_has_the_values_at_the_call(store, device):
    weight = torch.zeros(1000, device=device)
    for step in range(3):
        capture.fingerprint(store, f"a/{step}", weight.add_(1), generators=False, background=True)
    del weight
    torch.full((1000,), 9.0, device=device)
    for step in range(3):
        capture.fingerprint(store, f"b/{step}", torch.full((1000,), step + 1.0), generators=False)
    assert capture.diverge(store, "a", "b").agreed_steps == 3


@pytest.mark.gpu
def test_it_waits_for_a_copy_into_a_pinned_tensor(store):
    assert not compare(store, on_its_way(3), torch.full((64, 32), 3.0))


@pytest.mark.gpu
@pytest.mark.stand_in
def test_it_takes_one_launch_and_does_not_wait_for_the_gpu(store):
    import stand_in

    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)).cuda()
    tensorcas.digest(model[0].weight)  # The first use of a GPU tests the kernels.
    stand_in.take_counters()
    with stand_in.other_threads_held():
        capture.fingerprint(store, "a/1", model)
        before = stand_in.take_counters()
    store.wait()
    after = stand_in.take_counters()
    assert (before.bytes_to_host, after.bytes_to_host) == (0, 4 * 32)
    assert before.launches + after.launches == 1


def test_bad_arguments(store, folder):
    with pytest.raises(tensorcas.InvalidArgumentError, match="cannot name a fingerprint"):
        capture.fingerprint(store, "", 1)
    with pytest.raises(TypeError, match="pass a module"):
        capture.fingerprint(store, "a/1", None)
    with pytest.raises(tensorcas.InvalidArgumentError, match="no tensor"):
        capture.fingerprint(store, "a/1", {})
    with pytest.raises(tensorcas.InvalidArgumentError, match="read-only"):
        capture.fingerprint(tensorcas.Store(folder, readonly=True), "a/1", 1)
    with pytest.warns(tensorcas.CaptureWarning, match="'odd' is left out"):
        capture.fingerprint(store, "a/1", {"odd": object(), "even": 2})


def test_a_store_that_fails_only_warns(store, folder):
    shutil.rmtree(folder)
    folder.touch()
    with pytest.warns(tensorcas.CaptureWarning, match="'a/1' could not be stored"):
        capture.fingerprint(store, "a/1", 1)


def test_a_process_and_its_child_store_theirs_before_they_end(store, in_new_process):
    in_new_process("""
        import multiprocessing
        def run(name):
            for step in range(20):
                tensorcas.capture.fingerprint(store, f"{name}/{step}", step, background=True)
        run("parent")
        child = multiprocessing.get_context("fork").Process(target=run, args=["child"])
        child.start()
        child.join()
        run("last")
    """)
    assert len(capture.fingerprint_names(store)) == 60
