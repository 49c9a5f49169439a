"""load_into reads only what its target lacks."""

import pytest
import tensorcas
import torch
from drifting import CHUNK, Trainer, digests, new_model
from pack_files import invert, packs_in, ruin

METADATA = 4096


@pytest.fixture
def trainer(store):
    trainer = Trainer(store)
    trainer.save()
    return trainer


def load(trainer, target):
    result = trainer.store.load_into(f"run/{trainer.step}", target, key="model")
    assert trainer.is_in(target)
    return result.read_bytes


def test_it_reads_all_then_nothing_then_the_delta(trainer, device):
    model = new_model(seed=1).to(device)
    assert 0.6 * trainer.size < load(trainer, model) < 0.8 * trainer.size
    assert load(trainer, model) < METADATA
    stored = trainer.save()
    assert METADATA < load(trainer, model) <= stored < 0.05 * trainer.size


def test_a_target_that_someone_changed_comes_out_right(trainer, device):
    model = new_model(seed=1).to(device)
    load(trainer, model)
    for takes_a_step in (False, True):
        stored = trainer.save() if takes_a_step else METADATA
        model[1].weight.data[700, 3] += 1
        assert 0.6 * CHUNK < load(trainer, model) < 0.8 * CHUNK + stored


def test_a_rollback_with_a_frozen_base_reads_only_the_adapters(store):
    generator = torch.Generator().manual_seed(0)
    shapes = {"base": (768, 512), "down": (8, 512), "up": (768, 8)}
    state = {
        f"{layer}.{key}": torch.randn(shape, generator=generator)
        for layer in range(12)
        for key, shape in shapes.items()
    }
    before = digests(state)
    store.save("good", state)
    adapters = [tensor.normal_() for key, tensor in state.items() if "base" not in key]
    read_bytes = store.load_into("good", state).read_bytes
    assert digests(state) == before
    assert 0.8 < read_bytes / sum(each.nbytes for each in adapters) < 1.1


@pytest.mark.parametrize("how", ["load_into", "follow"])
def test_a_large_target_at_an_odd_address_is_filled_exactly(store, how):
    saved = torch.randint(256, (70 * CHUNK + 5,), dtype=torch.uint8)
    store.save("run/1", saved)
    memory = torch.zeros(len(saved) + 6, dtype=torch.uint8)
    target = memory[3:-3]
    store.load_into("run/1", target) if how == "load_into" else next(store.follow("run/", target))
    assert torch.equal(memory, torch.nn.functional.pad(saved, (3, 3)))


def test_integers_in_another_order_do_not_pass_for_the_saved_ones(store):
    store.save("a", torch.arange(100_000))
    target = torch.arange(100_000)
    target[[5, 77]] = target[[77, 5]]
    store.load_into("a", target)
    assert torch.equal(target, torch.arange(100_000))


def test_views_that_overlap_get_what_copying_in_order_leaves(store):
    first, second = torch.randn(2, CHUNK)
    store.save("a", {"first": first, "second": second})
    memory = torch.cat([first[: CHUNK // 2], second])  # The second view is right as it is.
    store.load_into("a", {"first": memory[:CHUNK], "second": memory[CHUNK // 2 :]})
    assert torch.equal(memory, torch.cat([first[: CHUNK // 2], second]))


def test_a_damaged_delta_is_mended_or_reported_and_never_applied(trainer, folder):
    model = new_model(seed=1)
    load(trainer, model)
    old, before = {key: each.clone() for key, each in trainer.state.items()}, packs_in(folder)
    trainer.save()
    (pack,) = set(packs_in(folder)) - set(before)

    invert(pack, 3000)
    with pytest.warns(tensorcas.DamageWarning):
        load(trainer, model)

    model.load_state_dict(old)
    invert(pack, 3000)
    ruin(pack, 3000)
    with pytest.raises(tensorcas.CorruptError):
        load(trainer, model)
    for key, tensor in model.state_dict().items():
        assert ((tensor == old[key]) | (tensor == trainer.state[key])).all()
