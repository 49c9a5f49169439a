"""load_into leaves what load_state_dict would, or else refuses and changes nothing."""

import copy
from pathlib import Path

import pytest
import tensorcas
import torch
import torch.distributed.checkpoint as dcp
import zoo
from forked_ranks import run_ranks
from sameness import same
from tensorcas._load import Loader
from torch import nn, optim
from torch.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)
MODULES = zoo.ORDINARY | zoo.SPECIAL


def twins(make):
    """Two that are equal, but share nothing."""
    return [(torch.manual_seed(1), make())[1] for _ in range(2)]


def state_after_use(make):
    torch.manual_seed(0)
    module = make()
    module(zoo.batch() + 1)
    return module.state_dict()


def assert_alike(a, b):
    """In what they compute, which shows what no state dict has, and in their state after that."""
    outputs = [(torch.manual_seed(2), module(zoo.batch()))[1] for module in (a, b)]
    torch.testing.assert_close(*outputs, rtol=0, atol=0)
    states = [
        {key: plain(value) for key, value in module.state_dict().items()} for module in (a, b)
    ]
    assert same(*states) is None


def plain(value):
    if isinstance(value, torch.ScriptObject):
        return value.__getstate__()[0][:3]
    return value.dequantize() if hasattr(value, "__tensor_flatten__") else value


def check_load(store, state, make, **options):
    store.save("a", state)
    control, target = twins(make)
    control.load_state_dict(store.load("a", **options))
    result = store.load_into("a", target, **options)
    assert (result.missing_keys, result.unexpected_keys) == ([], [])
    assert_alike(control, target)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_ends_as_after_load_state_dict(store, name):
    check_load(store, state_after_use(MODULES[name]), MODULES[name], weights_only=False)


@pytest.mark.parametrize("name", zoo.OTHER_KEYS)
def test_what_pytorch_adapts_is_taken(store, name):
    make_state, make = zoo.OTHER_KEYS[name]
    check_load(store, make_state(), make)


def test_a_counter_is_missing_only_from_a_state_that_should_have_it(store):
    state = zoo.layers().state_dict()
    del state["1.num_batches_tracked"]
    store.save("a", state)
    expected = zoo.layers().load_state_dict(state, strict=False).missing_keys
    assert store.load_into("a", zoo.layers(), strict=False).missing_keys == expected != []


def test_swapping_tensors_is_honoured(store):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        check_load(store, state_after_use(zoo.layers), zoo.layers)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.parametrize("name", zoo.ORDINARY)
def test_an_ordinary_module_needs_no_second_copy(store, name, monkeypatch):
    def read(self, entries, placement):
        assert not entries
        return {}

    store.save("a", state_after_use(MODULES[name]))
    control, target = twins(MODULES[name])
    control.load_state_dict(store.load("a"))
    monkeypatch.setattr(Loader, "read", read)
    store.load_into("a", target)
    assert_alike(control, target)


@pytest.mark.parametrize("name", MODULES)
def test_a_later_refusal_leaves_a_module_as_it_was(store, name):
    groups = [{"params": [0, 1]}]
    store.save("a", [state_after_use(MODULES[name]), {"state": {}, "param_groups": groups}])
    control, target = twins(MODULES[name])
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"(?s)SGD at '1'.*parameter group"):
        store.load_into("a", [target, optim.SGD([torch.zeros(1)])], weights_only=False)
    assert_alike(control, target)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"extra": torch.ones(1)}, r"(?s)strict=False.*'extra' is not in the target"),
        ({"1.bias": torch.ones(9)}, r"'1\.bias' has shape \(8,\), but was saved with \(9,\)"),
        ({"1.bias": torch.ones(8).double()}, r"'1\.bias' has dtype torch\.float32"),
        ({"1._extra_state": {}}, "KeyError: 'gain'"),
    ],
)
def test_a_module_that_refuses_is_left_as_it_was(store, change, problem):
    make = MODULES["dict extra state"]
    store.save("a", state_after_use(make) | change)
    control, target = twins(make)
    with pytest.raises(tensorcas.InvalidArgumentError, match=problem):
        store.load_into("a", target)
    assert_alike(control, target)


def test_a_module_that_loads_itself_keeps_the_rules_for_keys(store, device):
    state = state_after_use(zoo.hook_that_copies)
    store.save("a", {"model": {k: v.to(device) for k, v in state.items() if k != "2.weight"}})
    target = zoo.hook_that_copies().to(device)
    for strict in (True, False):
        with pytest.raises(tensorcas.InvalidArgumentError, match="under 'model'"):
            store.load_into("a", target, strict=strict)
    store.load_into("a", target, key="model")
    assert same(state, target.cpu().state_dict()) is None

    target[0].bias, target.more = None, nn.Buffer(torch.ones(1))
    result = store.load_into("a", {"model": target}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["model/more"], ["model/0.bias"])


def test_sharded_modules_and_optimizers(folder):
    job = run_ranks(2, Path(__file__).with_name("fsdp_job.py"), tensorcas.Store(folder).path)
    assert job.returncode == 0, job.stderr[-5000:]


OPTIMIZERS = [
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam, optim.ASGD),
    *(optim.Adagrad, optim.Adadelta, optim.Adafactor, optim.RMSprop, optim.Rprop, optim.LBFGS),
]
SCHEDULERS = {
    "milestones": lambda o: lr_scheduler.MultiStepLR(o, [3, 3, 4]),
    "cosine": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 3),
    "lambda": lambda o: lr_scheduler.LambdaLR(o, lambda step: 0.9**step),
    "one cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.1, 10),
    "sequence": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.ConstantLR(o), lr_scheduler.MultiStepLR(o, [2])], [1]
    ),
    "chain": lambda o: lr_scheduler.ChainedScheduler(
        [lr_scheduler.MultiStepLR(o, []), lr_scheduler.MultiStepLR(o, [4])]
    ),
}


def new_run(seed, make_optimizer=optim.Adam, make_scheduler=SCHEDULERS["milestones"]):
    torch.manual_seed(seed)
    model = nn.Linear(8, 8)
    optimizer = make_optimizer(model.parameters(), lr=0.01)
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": make_scheduler(optimizer),
        "scaler": torch.amp.GradScaler("cpu", enabled=False),
    }


def train(run, steps):
    def loss():
        run["optimizer"].zero_grad()
        (value := run["model"](zoo.batch()).square().mean()).backward()
        return value

    for _ in range(steps):
        run["optimizer"].step(loss)
        run["scheduler"].step()


def save_run(store, run, through_dcp):
    state = {key: each.state_dict() for key, each in run.items()}
    if through_dcp:
        dcp.save(state, storage_writer=tensorcas.dcp.Writer(store, "a"))
    else:
        store.save("a", state)


@pytest.mark.parametrize("through_dcp", [False, True])
@pytest.mark.parametrize(
    "makers",
    [pytest.param([each], id=each.__name__) for each in OPTIMIZERS]
    + [pytest.param([optim.Adam, each], id=name) for name, each in SCHEDULERS.items()],
)
def test_training_resumes_bit_for_bit(store, makers, through_dcp):
    saved, resumed = new_run(0, *makers), new_run(1, *makers)
    train(saved, 2)
    save_run(store, saved, through_dcp)
    store.load_into("a", resumed)
    train(saved, 3)
    train(resumed, 3)
    assert saved["scheduler"].get_last_lr() == resumed["scheduler"].get_last_lr()
    assert same(saved["model"].state_dict(), resumed["model"].state_dict()) is None


def test_dcps_keys_become_numbers_wherever_the_target_has_numbers(store):
    saved = new_run(0)
    train(saved, 2)
    state = {key: saved[key].state_dict() for key in ("optimizer", "scheduler")}
    state |= {"by rank": {0: torch.ones(2)}, "labels": {"7": "text"}}
    dcp.save(state, storage_writer=tensorcas.dcp.Writer(store, "a"))

    run = new_run(1, make_scheduler=lambda o: lr_scheduler.MultiStepLR(o, [9]))
    target = {"optimizer": run["optimizer"].state_dict(), "scheduler": run["scheduler"]}
    target |= {"by rank": {0: torch.zeros(2)}, "labels": {}}
    store.load_into("a", target)
    assert sorted(run["scheduler"].milestones.elements()) == [3, 3, 4]
    assert list(target["optimizer"]["state"]) == [0, 1]
    assert (target["by rank"][0].tolist(), target["labels"]) == ([1, 1], {"7": "text"})

    alone = run["optimizer"].state_dict()
    store.load_into("a", alone, key="optimizer")
    assert list(alone["state"]) == [0, 1]


def test_a_refusal_puts_back_what_had_loaded_before_it(store):
    class Average:
        def __init__(self, value):
            self.shadow = [torch.full((2,), value)]

        def state_dict(self):
            return {"shadow": self.shadow}

        def load_state_dict(self, state):
            self.shadow[0].copy_(state["shadow"][0])

    saved, target = new_run(0) | {"average": Average(1)}, new_run(1) | {"average": Average(2)}
    train(saved, 4)
    train(target, 1)
    save_run(store, saved | {"last": saved["optimizer"]}, through_dcp=False)
    before = copy.deepcopy({key: each.state_dict() for key, each in target.items()})
    with pytest.raises(tensorcas.InvalidArgumentError, match="parameter group"):
        store.load_into("a", target | {"last": optim.Adam([torch.zeros(1)])})
    assert same(before, {key: each.state_dict() for key, each in target.items()}) is None
