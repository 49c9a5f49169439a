"""Deltas, prune and gc."""

import subprocess
import sys

import format_reader
import pytest
import tensorcas
import torch
from pack_files import content_size, packed_bytes
from test_cli import PROGRAM


def drifting(count, size=500_000):
    """bf16 weights that move as they do in a fine-tune."""
    torch.manual_seed(0)
    weights = torch.randn(size) * 0.02
    return [weights.add_(torch.randn(size), alpha=1e-4).bfloat16() for _ in range(count)]


def share(result):
    return content_size(result.stored_bytes) / result.logical_bytes


def test_the_parent_is_the_latest_of_the_series_also_after_a_restart(folder):
    steps = drifting(6)

    def save(name, step, **options):
        return share(tensorcas.Store(folder).save(name, {"w": steps[step]}, **options))

    assert save("run/a/1", 0) > 0.6
    assert save("run/b/1", 1) > 0.6
    assert save("run/a/2", 2) < 0.4
    assert save("run/a/3", 3, parent=None) > 0.6
    assert save("other", 4, parent="run/a/3") < 0.4
    assert save("other", 5) < 0.4
    assert torch.equal(tensorcas.Store(folder).load("other")["w"], steps[5])


@pytest.mark.parametrize("jumps_from", ["run/step-0/model", "run/step-1/ema"])
def test_a_run_gives_up_a_base_that_it_has_jumped_away_from(store, jumps_from):
    """The first delta is weak, and later ones from the same base would never get smaller."""
    first, *steps = drifting(7)
    store.save(jumps_from, {"w": first * 3})
    names = [f"run/step-{step}/model" for step in range(1, 7)]
    shares = [share(store.save(name, {"w": w})) for name, w in zip(names, steps, strict=True)]
    assert 0.4 < shares[0] < 0.6
    assert max(shares[2:]) < 0.3
    assert torch.equal(store.load(names[-1])["w"], steps[-1])


def test_variants_of_one_model_all_rest_on_it(store):
    """Their deltas do not grow either, but none is a better base for the next."""
    (weights,) = drifting(1)
    store.save("variant-0", weights)
    for number in range(1, 6):
        variant = weights + torch.randn_like(weights) * 1e-3
        assert 0.3 < share(store.save(f"variant-{number}", variant)) < 0.55


def test_a_few_changed_elements_cost_little(store):
    (weights,) = drifting(1)
    store.save("1", weights)
    weights[torch.randperm(len(weights))[: len(weights) // 100]] = drifting(1, 5000)[0]
    assert share(store.save("2", weights)) < 0.03
    assert torch.equal(store.load("2"), weights)


@pytest.fixture
def run(store):
    losses = [5, 1, float("nan"), 4, 2, 3]
    for step, loss in enumerate(losses, 1):
        store.save(f"run2/step-{step * 50}", step, meta={"loss": torch.tensor(loss)})
    store.save("run22/step-1", 0)
    return store


@pytest.mark.parametrize(
    ("rules", "steps"),
    [
        ({"keep_last": 2}, [250, 300]),
        ({"keep_last": 99}, [50, 100, 150, 200, 250, 300]),
        ({"keep_every": 150}, [150, 300]),
        ({"keep_best": "loss"}, [100, 300]),
        ({"keep_best": ("loss", 2)}, [100, 250, 300]),
        ({"keep_best": ("loss", 2, "max")}, [50, 200, 300]),
        ({"keep_last": 1, "keep_every": 200, "keep_best": "loss"}, [100, 200, 300]),
    ],
)
def test_prune_keeps_what_any_rule_keeps(run, rules, steps):
    before, kept = run.names(), [f"run2/step-{step}" for step in steps]
    plan = run.prune("run2/", dry_run=True, **rules)
    assert (plan.kept, run.names()) == (kept, before)
    assert run.prune("run2/", **rules) == plan
    assert run.names() == [*kept, "run22/step-1"]
    assert sorted(plan.removed + run.names()) == sorted(before)


def test_keep_best_keeps_all_until_a_value_is_known(store):
    for step, loss in enumerate([None, float("nan")]):
        store.save(f"{step}", step, meta={"loss": loss})
    assert store.prune("", keep_best="loss").removed == []
    assert store.prune("", keep_best="loss", keep_last=1).removed == ["0"]


def test_keep_every_prefers_the_meta_and_keeps_what_has_no_step(store):
    store.save("run3/best", 0)
    store.save("run3/7", 0, meta={"step": 10})
    store.save("run3/10", 0, meta={"step": 7})
    store.save("run3/11", 0)
    assert store.prune("run3/", keep_every=10).removed == ["run3/10"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({}, "would keep nothing"),
        ({"keep_last": 0}, "keep_last is 0"),
        ({"keep_last": -1, "keep_every": 2}, "keep_last is -1"),
        ({"keep_best": "los"}, "no snapshot has 'los'"),
        ({"keep_best": ("loss", 1, "highest")}, "keep_best is"),
        ({"keep_best": 3}, "keep_best is 3"),
    ],
)
def test_a_doubtful_prune_removes_nothing(run, rules, message):
    with pytest.raises(tensorcas.InvalidArgumentError, match=message):
        run.prune("run2/", **rules)
    assert len(run.names()) == 7


@pytest.mark.parametrize("rules", [{"keep_last": 1}, {"keep_last": 4}, {"keep_every": 6}])
def test_gc_comes_near_a_fresh_store(store, folder, tmp_path, rules):
    steps = drifting(20)
    for step, weights in enumerate(steps):
        store.save(f"{step}", {"w": weights})
    fresh = tensorcas.Store(tmp_path / "fresh")
    for name in store.prune("", **rules).kept:
        fresh.save(name, {"w": steps[int(name)]})

    before = store.stats().stored_bytes
    estimate = store.gc(dry_run=True)
    assert store.stats().stored_bytes == before
    result = store.gc()
    on_disk = packed_bytes(folder)
    assert on_disk == store.stats().stored_bytes == before - result.freed_bytes
    assert on_disk < 1.1 * fresh.stats().stored_bytes
    assert estimate.freed_bytes == pytest.approx(result.freed_bytes, rel=0.02)
    assert store.gc() == tensorcas.GcResult(0, 0, 0, 0, 0)

    independent = format_reader.Reader(folder)
    for name in store.names():
        assert torch.equal(store.load(name)["w"], steps[int(name)])
        _, elements = independent.snapshot(name)[1]["w",]
        assert elements.tobytes() == steps[int(name)].view(torch.uint8).numpy().tobytes()


def test_gc_runs_beside_the_saves_and_loads_of_another_process(store, folder):
    collect = (
        "import select, subprocess, sys\n"
        "while not select.select([0], [], [], 0)[0]:\n"
        "    subprocess.run([sys.argv[1], 'gc', sys.argv[2]], check=True)"
    )
    command = [sys.executable, "-c", collect, PROGRAM, folder]
    steps = drifting(12, 200_000)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as collector:
        collector.stdout.readline()
        for turn in range(60):  # Old content keeps coming back, just as gc lets go of it.
            store.save(f"{turn}", {"w": steps[turn % 12], "old": steps[turn // 3 % 4]})
            for name in store.prune("", keep_last=2).kept:
                assert torch.equal(store.load(name)["w"], steps[int(name) % 12])
        output = collector.communicate()[0].decode()
    assert collector.returncode == 0
    assert "KiB" in output
