"""Loads into a model that differs from the saved one: in dtype, device, keys or its head."""

from collections import OrderedDict
from types import SimpleNamespace

import pytest
import tensorcas
import torch
from sameness import assert_same
from tensorcas import InvalidArgumentError
from torch import nn


def ordinary(classes=3):
    parts = OrderedDict(body=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), twin=nn.Linear(4, 4))
    model = nn.Sequential(parts | {"head": nn.Linear(4, classes)})
    model.twin.weight = model.body.weight
    return model


def self_loading(classes=3):
    model = ordinary(classes)
    model.norm.register_load_state_dict_pre_hook(lambda *arguments: None)
    return model


both_kinds = pytest.mark.parametrize("make", [ordinary, self_loading])


def assert_holds(model, state):
    ours = model.state_dict()
    torch.testing.assert_close(list(ours.values()), list(state.values()), rtol=0, atol=0)


def test_dtype_converts_floats_and_keeps_what_they_share(store, device):
    flat = torch.randn(24, device=device)
    state = {"a": flat.view(4, 6).t(), "b": flat[2:8], "half": flat.half(), "ids": flat.long()}
    state |= {"p": nn.Parameter(flat.double()), "none": flat[:0], "same": flat.bfloat16()}
    store.save("a", state | {"sparse": torch.eye(2).to_sparse(), "bits": flat.view(torch.int32)})
    loaded = store.load("a", dtype=torch.bfloat16)
    for key, tensor in state.items():
        expected = tensor.bfloat16() if tensor.is_floating_point() else tensor
        torch.testing.assert_close(loaded[key], expected, rtol=0, atol=0)
    assert loaded["a"].stride() == (1, 6) and loaded["p"].requires_grad
    assert loaded["b"].data_ptr() == loaded["a"].data_ptr() + 4
    assert torch.equal(loaded["bits"], flat.view(torch.int32))
    assert loaded["sparse"].dtype is torch.float32
    assert store.load("a", "meta", ["a"], dtype=torch.half)["a"].dtype is torch.half
    with pytest.raises(InvalidArgumentError, match="not a floating dtype"):
        store.load("a", dtype=torch.int8)


def test_a_conversion_holds_no_second_copy(store, in_new_process):
    tensor = torch.arange(2**25, dtype=torch.float32).view(4096, -1)  # 128 MiB.
    store.save("a", {"w": tensor.t()})
    code = """
        import re
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        target = {"w": torch.ones(8192, 4096, dtype=torch.bfloat16)}
        before = peak()
        store.load_into("a", target, cast=True)
        filling = peak() - before
        loaded = store.load("a", dtype=torch.bfloat16)["w"]
        loading = peak() - before
        expected = torch.arange(2**25, dtype=torch.float32).view(4096, -1).t().bfloat16()
        assert torch.equal(target["w"], expected) and torch.equal(loaded, expected)
        print(filling, loading)
    """
    filling, loading = map(float, in_new_process(code).split())
    assert filling < 64 and loading < 64 + 64


@both_kinds
def test_a_cast_must_be_asked_for(store, make, device):
    saved, model = make(), make().to(device, torch.bfloat16)
    store.save("a", saved.state_dict())
    with pytest.raises(InvalidArgumentError, match="cast=True converts it"):
        store.load_into("a", model)
    result = store.load_into("a", model, cast=True)
    assert_holds(model.cpu(), saved.bfloat16().state_dict())
    assert 0 < result.read_bytes < store.info("a").stored_bytes
    with pytest.raises(InvalidArgumentError, match="int32"):
        store.load_into("a", {"head.bias": torch.zeros(3).int()}, cast=True, strict=False)


@both_kinds
def test_a_meta_model_gets_memory_and_its_optimizer_still_trains_it(store, make, device):
    def train(model, optimizer):
        model(torch.arange(8.0, device=device).view(2, 4)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    saved = make().to(device)
    saved_optimizer = torch.optim.Adam(saved.parameters())
    train(saved, saved_optimizer)
    store.save("a", {"model": saved.state_dict(), "opt": saved_optimizer.state_dict()})
    with torch.device("meta"):
        model = make()
    optimizer = torch.optim.Adam(model.parameters())
    assert store.load_into("a", {"model": model, "opt": optimizer}).meta_keys == []
    assert model.twin.weight is model.body.weight
    train(saved, saved_optimizer)
    train(model, optimizer)
    assert_holds(model, saved.state_dict())


@both_kinds
def test_what_is_not_filled_stays_on_the_meta_device(store, make):
    store.save("a", make().state_dict())
    with torch.device("meta"):
        model = make(classes=5)
        model.table = nn.Buffer(torch.ones(2), persistent=False)
    with pytest.raises(InvalidArgumentError, match=r"head\.weight"):
        store.load_into("a", model)
    assert all(each.is_meta for each in model.state_dict().values())
    with pytest.warns(RuntimeWarning, match="3 of the target's tensors"):
        result = store.load_into("a", model, strict=False)
    assert result.meta_keys == ["head.weight", "head.bias", "table"]
    assert model.head.weight.is_meta and model.body.weight.is_cpu


def test_weights_that_are_only_offloaded_are_refused(store):
    store.save("a", nn.Linear(2, 2).state_dict())
    model = nn.Linear(2, 2, device="meta")
    model._hf_hook = SimpleNamespace(offload=True)  # What accelerate.cpu_offload leaves.
    with pytest.raises(InvalidArgumentError, match="no memory yet"):
        store.load_into("a", model)


class Wrapper(nn.Module):
    def __init__(self, name, inner):
        super().__init__()
        self.add_module(name, inner)


@both_kinds
def test_wrappers_on_either_side_need_no_word(store, make):
    def regional(model):
        model.head = Wrapper("_orig_mod", model.head)
        return model

    wraps = [
        lambda model: model,
        lambda model: torch.compile(model, backend="eager"),
        lambda model: Wrapper("_orig_mod", nn.DataParallel(model)),
        regional,
    ]
    for number, wrap_saved in enumerate(wraps):
        state = wrap_saved(make()).state_dict()
        store.save(f"{number}", state)
        for wrap in wraps:
            model = wrap(make())
            store.load_into(f"{number}", model)
            assert_holds(model, state)


def test_a_wrapper_is_not_guessed_between_two_candidates(store):
    store.save("a", {"module.w": torch.ones(1), "_orig_mod.w": torch.ones(1), "b": torch.ones(1)})
    target = {"w": torch.zeros(1), "module.b": torch.zeros(1)}
    assert store.load_into("a", target, strict=False).missing_keys == ["w"]
    assert [each.item() for each in target.values()] == [0, 1]


def test_a_renamed_module_still_learns_the_version_of_its_state(store):
    class Versioned(nn.Linear):
        _version = 7

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.seen = metadata.get("version")
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    store.save("a", Wrapper("module", Wrapper("old", Versioned(1, 1))).state_dict())
    model = Wrapper("new", Versioned(1, 1))
    store.load_into("a", model, key_mapping={"old": "new"})
    assert model.new.seen == 7


@both_kinds
def test_a_key_mapping(store, make):
    state = make().state_dict()
    old = {"net." + key.replace("body", "trunk"): value for key, value in state.items()}
    store.save("a", {"model": old | {"net.trunks": torch.ones(1)}, "step": 5})
    for mapping in (
        {"net.": "", "net.trunk": "body", "net.trunks": None},
        lambda key: None if key == "net.trunks" else key[4:].replace("trunk", "body"),
    ):
        target = {"model": make(), "step": 0}
        store.load_into("a", target, key_mapping=mapping)
        assert_holds(target["model"], state)
        assert target["step"] == 5
    with pytest.raises(InvalidArgumentError, match=r"both 'net\.trunk\.weight' and 'net\.twin\."):
        store.load_into("a", make(), key="model", key_mapping={"net.trunk": "x", "net.twin": "x"})
    with pytest.raises(TypeError, match="into 3"):
        store.load_into("a", make(), key="model", key_mapping={"net": 3})


@both_kinds
def test_a_resized_head_is_skipped_and_reported(store, make):
    saved, model = make(), make(classes=5)
    store.save("a", {"model": saved.state_dict()})
    head = model.head.weight.clone()
    with pytest.raises(InvalidArgumentError, match="strict=False"):
        store.load_into("a", {"model": model})
    result = store.load_into("a", {"model": model}, strict=False)
    assert result == tensorcas.LoadIntoResult([], [], ["model/head.weight", "model/head.bias"])
    assert torch.equal(model.head.weight, head)
    assert_same(saved.body.state_dict(), model.body.state_dict())


def test_a_load_in_which_no_shape_fits_is_refused(store):
    store.save("a", nn.Linear(2, 3).state_dict())
    with pytest.raises(InvalidArgumentError, match="another shape for each"):
        store.load_into("a", nn.Linear(4, 5), strict=False)
