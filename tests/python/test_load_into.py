import pytest
import tensorcas
import torch
from sameness import same
from torch import nn


def make_model(seed, device="cpu"):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(50, 8), nn.BatchNorm1d(8), nn.Linear(8, 50))
    model[2].weight = model[0].weight
    return model.to(device)


def test_fills_in_place(store, device):
    saved, model = make_model(1, device), make_model(2, device)
    store.save("a", saved.state_dict())
    pointers = [p.data_ptr() for p in model.parameters()]
    store.load_into("a", model.state_dict())
    assert same(saved.state_dict(), model.state_dict()) is None
    assert [p.data_ptr() for p in model.parameters()] == pointers


def test_autograd_notices_the_write(store, device):
    model = make_model(1, device)
    store.save("a", model.state_dict())
    loss = model(torch.arange(4, device=device)).sum()
    store.load_into("a", model)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_every_problem_is_named_and_nothing_is_written(store):
    store.save("a", {name: torch.ones(2) for name in "abcdef"} | {"g": 1})
    target = {
        "a": torch.zeros(2),
        "b": torch.zeros(3),
        "c": torch.zeros(2, dtype=torch.int32),
        "d": torch.zeros(2, device="meta"),
        "e": torch.zeros(1).expand(2),
        "f": torch.zeros(2),
        "g": 0,
    }
    target["f"].untyped_storage().resize_(0)
    with pytest.raises(tensorcas.InvalidArgumentError) as caught:
        store.load_into("a", target)
    for text in (
        "'b' has shape (3,)",
        "'c' has dtype",
        "'d' has no memory",
        "'e' is expanded",
        "'f' reaches",
    ):
        assert text in str(caught.value)
    with pytest.raises(tensorcas.InvalidArgumentError, match="'g' is a tensor, but"):
        store.load_into("a", {"a": target["a"], "g": torch.zeros(())}, strict=False)
    assert (target["a"].tolist(), target["a"]._version, target["g"]) == ([0, 0], 0, 0)


def test_keys_must_match_unless_strict_is_off(store):
    store.save("a", {"model": {"w": torch.ones(2), "old": torch.ones(1)}, "step": 3})
    target = {"model": {"w": torch.zeros(2), "new": torch.zeros(1)}}
    with pytest.raises(ValueError, match=r"(?s)strict=False.*'model/new' was not saved"):
        store.load_into("a", target)
    assert target["model"]["w"].tolist() == [0, 0]
    result = store.load_into("a", target, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["model/new"], ["step", "model/old"])
    assert target["model"]["w"].tolist() == [1, 1]


def test_resumes_a_whole_training_state(store, device):
    def train(model, optimizer):
        optimizer.zero_grad()
        model(torch.arange(6, device=device)).square().sum().backward()
        optimizer.step()

    saved, model = make_model(1, device), make_model(2, device)
    saved_optimizer, optimizer = (torch.optim.AdamW(m.parameters()) for m in (saved, model))
    train(saved, saved_optimizer)
    store.save("a", {"model": saved.state_dict(), "opt": saved_optimizer.state_dict(), "step": 1})

    state = {"model": model, "opt": optimizer.state_dict(), "step": 0}
    store.load_into("a", state)
    optimizer.load_state_dict(state["opt"])
    train(saved, saved_optimizer)
    train(model, optimizer)
    assert state["step"] == 1
    assert same(saved.state_dict(), model.state_dict()) is None


def test_other_strides_and_kinds_get_the_values(store, device):
    grid = torch.arange(12.0).reshape(3, 4)
    saved = [grid, grid.t(), grid[1], torch.tensor([1j]).conj(), torch.arange(3).expand(2, 3)]
    saved += [torch.eye(2).to_sparse(), torch.empty(0)]
    store.save("a", saved)
    with torch.device(device):
        fenced = torch.zeros(9)
        target = [torch.zeros(4, 3).t(), torch.zeros(4, 3), fenced[1::2], torch.tensor([0j])]
        target += [torch.zeros(3, dtype=torch.int64).expand(2, 3), torch.zeros(2, 2).to_sparse()]
        target += [torch.empty(0)]
    store.load_into("a", target)
    assert [t.to_dense().tolist() for t in target] == [t.to_dense().tolist() for t in saved]
    assert fenced[::2].tolist() == [0] * 5


def test_fills_inference_tensors_and_a_bare_tensor(store):
    store.save("a", torch.arange(4.0).reshape(2, 2))
    with torch.inference_mode():
        targets = torch.zeros(2, 2), torch.zeros(2, 2).t()
    for target in targets:
        store.load_into("a", target)
        assert target.tolist() == [[0, 1], [2, 3]]


def test_what_cannot_be_filled_is_refused(store):
    store.save("a", (torch.ones(1), 5))
    with pytest.raises(tensorcas.InvalidArgumentError, match="immutable"):
        store.load_into("a", (torch.zeros(1), 0))
    with pytest.raises(TypeError, match=r"use load\(\)"):
        store.load_into("a", 5)
    with pytest.raises(tensorcas.InvalidArgumentError, match="not saved as the state of this SGD"):
        store.load_into("a", torch.optim.SGD([torch.zeros(1)]))


def make_training(seed, steps):
    model = make_model(seed)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for _ in range(steps):
        model(torch.arange(4)).square().sum().backward()
        optimizer.step()
        scheduler.step()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**steps)
    return {"model": model, "optimizer": optimizer, "more": (scheduler, scaler)}


def states_of(training):
    return torch.utils._pytree.tree_map(lambda each: each.state_dict(), training)


@pytest.mark.parametrize("steps", [0, 1])
def test_what_has_a_load_state_dict_is_given_its_state(store, steps):
    saved, target = states_of(make_training(1, 3)), make_training(2, steps)
    store.save("a", saved)
    optimizer = target["optimizer"]
    store.load_into("a", target)
    assert target["optimizer"] is optimizer
    torch.testing.assert_close(states_of(target), saved, rtol=0, atol=0)

    alone = make_training(3, steps)["optimizer"]
    store.load_into("a", alone, key="optimizer")
    assert [each["step"] for each in alone.state.values()] == [3] * 4


def test_a_scheduler_is_not_given_a_whole_checkpoint(store):
    scheduler, _ = make_training(1, 1)["more"]
    store.save("a", {"scheduler": scheduler.state_dict(), "optimizer": {}})
    with pytest.raises(ValueError, match=r"state of this StepLR.*under 'scheduler'"):
        store.load_into("a", scheduler)


def test_a_dict_with_attributes_is_replaced(store):
    class Config(dict):
        __getattr__ = dict.__getitem__

    store.save("a", {"config": {"lr": 1}})
    target = {"config": Config()}
    store.load_into("a", target)
    assert target == {"config": {"lr": 1}}


def test_an_optimizer_that_refuses_leaves_the_model_alone(store):
    store.save("a", states_of(make_training(1, 1)))
    target = make_training(2, 0) | {"optimizer": torch.optim.AdamW([torch.zeros(1)])}
    with pytest.raises(ValueError, match="parameter group"):
        store.load_into("a", target)
    assert same(target["model"].state_dict(), make_model(2).state_dict()) is None


def test_a_part_is_loaded_strictly(store):
    saved, model = make_model(1).state_dict(), make_model(2)
    store.save("a", {"model": saved, "step": 1})
    for strict in (True, False):
        with pytest.raises(ValueError, match=r"none of the target's tensors.*under 'model'"):
            store.load_into("a", model, strict=strict)
    with pytest.raises(ValueError, match=r"none of the target's tensors.*'model/0\.weight'"):
        store.load_into("a", {"model": nn.ModuleDict({"m": model}), "step": 0}, strict=False)
    with pytest.raises(KeyError, match="did you mean 'model'"):
        store.load_into("a", model, key="modle")
    with pytest.raises(ValueError, match=r"'2\.bias' is not in the target"):
        store.load_into("a", model[:2], key="model")
    store.load_into("a", model, key="model")
    assert same(saved, model.state_dict()) is None


def test_a_tied_weight_needs_one_key(store):
    saved, model = make_model(1).state_dict(), make_model(2)
    store.save("a", {key: value for key, value in saved.items() if key != "2.weight"})
    assert store.load_into("a", model).missing_keys == []
    assert same(saved, model.state_dict()) is None
    model[2].weight = nn.Parameter(model[0].weight.clone())
    assert store.load_into("a", model, strict=False).missing_keys == ["2.weight"]
