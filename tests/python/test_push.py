import json

import pytest
import tensorcas
import torch
from format_reader import record_in
from pack_files import packs_in, ruin
from test_cli import run as cli


@pytest.fixture
def target(tmp_path):
    return tensorcas.Store(tmp_path / "target")


def save_series(store, count):
    weights, states = (torch.randn(1 << 20) / 50).bfloat16(), {}
    for step in range(count):
        weights = weights.clone()
        weights[torch.rand(1 << 20) < 0.01] *= 2
        states[f"run/{step}"] = {"weights": weights, "step": step}
        store.save(f"run/{step}", states[f"run/{step}"], meta={"step": step})
    return states


def assert_holds(store, states):
    assert store.names() == list(states)
    torch.testing.assert_close({name: store.load(name) for name in states}, states, rtol=0, atol=0)
    assert store.check(deep=True).ok


def spoil(folder):
    pack = max(packs_in(folder), key=lambda each: each.stat().st_size)
    ruin(pack, pack.stat().st_size // 2)


def test_only_what_is_missing_is_sent(store, target):
    states = save_series(store, 3)
    store.save("other", torch.ones(1))
    first = store.push(target, "run/0")
    later = store.push(target, "run/")
    assert (first.names, later.names) == (["run/0"], ["run/1", "run/2"])
    assert later.sent_bytes / 2 < 0.04 * states["run/0"]["weights"].nbytes
    records = sum(2 * len(record_in(pack.read_bytes())) for pack in packs_in(target.path)[:-1])
    assert first.sent_bytes + later.sent_bytes + records == target.stats().stored_bytes
    assert store.push(target, "run/") == store.push(store) == tensorcas.PushResult([], 0)
    ours, theirs = store.info("run/2"), target.info("run/2")
    assert (ours.address, ours.meta, ours.saved_at) == (
        theirs.address,
        theirs.meta,
        theirs.saved_at,
    )
    assert_holds(target, states)


def test_deltas_bring_a_base_that_has_no_name(store, folder, target):
    states = save_series(store, 4)
    store.remove("run/0")
    del states["run/0"]
    sent = tensorcas.Store(folder, readonly=True).push(target).sent_bytes
    assert sent < store.stats().stored_bytes
    target.gc()
    assert_holds(target, states)


def test_a_target_without_compression_gets_none(store, tmp_path):
    states = save_series(store, 2)
    target = tensorcas.Store(tmp_path / "raw", compression="none")
    assert store.push(target).sent_bytes > 2 * states["run/0"]["weights"].nbytes
    assert_holds(target, states)


def test_another_snapshot_of_that_name_is_not_replaced(store, target):
    store.save("a", 1)
    store.save("b", 2)
    target.save("b", 3)
    with pytest.raises(tensorcas.InvalidArgumentError, match="another 'b'"):
        store.push(target)
    assert_holds(target, {"b": 3})
    store.push(target, overwrite=True)
    assert_holds(target, {"a": 1, "b": 2})


def test_a_later_score_follows_and_the_targets_own_stays(store, target):
    for step in 1, 2:
        store.save(f"run/{step}", torch.randn(9), meta={"loss": 1})
    store.push(target)
    target.update_meta("run/1", {"bleu": 31})
    assert store.push(target).names == []
    store.update_meta("run/1", {"loss": 0.5, "seed": 2**70})
    assert store.push(target) == tensorcas.PushResult(["run/1"], 0)
    assert target.info("run/1").meta == {"loss": 0.5, "bleu": 31, "seed": 2**70}
    assert store.push(target).names == []
    assert store.push(target, overwrite=True).names == ["run/1"]
    assert target.info("run/1").meta == store.info("run/1").meta
    assert target.latest("run/") == "run/2"


def test_damage_does_not_travel_and_a_backup_heals_it(store, folder, target, tmp_path):
    states = save_series(store, 2)
    store.push(target)
    spoil(folder)
    with pytest.raises(tensorcas.CorruptError):
        store.push(tmp_path / "third")
    assert_holds(tensorcas.Store(tmp_path / "third"), {})
    store.save("run/2", 0)
    assert 0 < target.push(store, verify=True).sent_bytes < 300_000
    assert store.names() == [*states, "run/2"]
    torch.testing.assert_close({name: store.load(name) for name in states}, states, rtol=0, atol=0)


def test_imported_files_and_pending_saves_go_too(store, folder, tmp_path):
    torch.save({"w": torch.randn(100)}, tmp_path / "step.pt")
    store.import_path(tmp_path / "step.pt", "file")
    assert json.loads(cli("push", folder, tmp_path / "new", "--json"))["names"] == ["file"]
    target = tensorcas.Store(tmp_path / "new")
    target.export("file", tmp_path / "back.pt")
    assert (tmp_path / "back.pt").read_bytes() == (tmp_path / "step.pt").read_bytes()
    store.save_async("pending", torch.ones(1 << 20))
    assert store.push(target).names == ["pending"]
    with pytest.raises(tensorcas.InvalidArgumentError, match="read-only"):
        store.push(tensorcas.Store(tmp_path / "new", readonly=True))


def test_a_delta_does_not_lean_on_a_damaged_base(store, target, tmp_path):
    states = save_series(store, 2)
    store.push(target, "run/0")
    spoil(tmp_path / "target")
    store.push(target, "run/1")
    assert target.load("run/1")["weights"].equal(states["run/1"]["weights"])


def test_a_plain_push_heals_what_the_target_knows_to_be_damaged(store, target, tmp_path):
    states = save_series(store, 1)
    store.push(target)
    spoil(tmp_path / "target")
    with pytest.raises(tensorcas.CorruptError):
        target.load("run/0")
    assert store.push(target).names == ["run/0"]
    assert target.load("run/0")["weights"].equal(states["run/0"]["weights"])
    assert store.push(target) == tensorcas.PushResult([], 0)


def test_a_hurt_snapshot_keeps_no_other_out_of_the_backup(store, folder, target):
    save_series(store, 1)
    spoil(folder)
    store.save("run/1", 1)
    with pytest.raises(tensorcas.CorruptError, match="1 pushed, but not 'run/0'"):
        store.push(target)
    assert_holds(target, {"run/1": 1})
