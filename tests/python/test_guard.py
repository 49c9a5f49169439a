import warnings

import pytest
import tensorcas
import torch
from tensorcas import capture
from torch import nn


def train(store, steps, bad_step, loss_of, interval=4, device="cpu"):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 4, bias=False)).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(model(batch))
        loss.backward()
        optimizer.step()
        return loss

    state = {"model": model, "optimizer": optimizer}
    guard = store and capture.Guard(store, "bad", step, state, interval=interval)
    batch, losses = torch.empty(3, 4, device=device), []
    for number in range(steps):
        batch.normal_().mul_(number != bad_step)  # Loaders reuse their buffers too.
        losses.append((guard or step)(batch).detach())
    return guard, [torch.stack(losses), model.state_dict(), torch.get_rng_state()]


@pytest.mark.parametrize(
    ("loss_of", "node"),
    [
        (lambda y: y.abs().log().sum(), "LogBackward0"),
        (lambda y: y.square().sum().sqrt(), "SqrtBackward0"),  # Its loss stays finite.
    ],
)
@pytest.mark.parametrize("bad_step", [0, 5, 7])
def test_the_first_bad_step_is_captured(store, loss_of, node, bad_step, device):
    with pytest.warns(tensorcas.CaptureWarning, match=f"step {bad_step} is in the trace 'bad'"):
        guard, guarded = train(store, 10, bad_step, loss_of, device=device)
    unguarded = train(None, 10, bad_step, loss_of, device=device)[1]
    torch.testing.assert_close(guarded, unguarded, rtol=0, atol=0, equal_nan=True)
    assert guard.bad_step == bad_step
    assert guard.trace.inputs()["model.1.weight"].isfinite().all()
    suspect = capture.NonFinite().judge(guard.trace).suspect
    assert guard.trace.ops[suspect].origin.node == node


@pytest.mark.filterwarnings("error")
def test_a_healthy_run_stores_nothing(store):
    guard, _ = train(store, 9, None, torch.sum)
    assert (guard.trace, capture.names(store)) == (None, [])


def test_state_that_the_guard_lacks_is_reported(store):
    factors = iter([1, torch.nan, 1, 1, 1])
    with pytest.warns(tensorcas.CaptureWarning, match="did not happen again"):
        train(store, 3, None, lambda y: y.sum() * next(factors))


class WithMasterWeights(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for each in group["params"]:
                master = self.state[each].setdefault("master", each.double())
                each.copy_(master.sub_(each.grad.to_dense().nan_to_num(0), alpha=group["lr"]))


@pytest.mark.filterwarnings("ignore:.*cannot be replayed")
def test_a_run_that_survives_goes_on_as_if_unguarded(store):
    def run(is_guarded):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(5, 3, sparse=True), nn.LazyLinear(2))
        model.register_buffer("count", torch.zeros(1), persistent=False)
        model.register_buffer("total", torch.zeros(1).expand(2))
        temperature = torch.ones(1, requires_grad=True)
        optimizer = WithMasterWeights([*model.parameters(), temperature], {"lr": 0.1})
        group = optimizer.param_groups[0]
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def step(scale):
            optimizer.zero_grad()
            model.count += 1
            model.total = model.total + 1
            loss = (model(torch.randint(5, (4,))) * temperature).sum() * scale
            loss.backward()
            optimizer.step()
            schedule.step()
            return loss

        state = {"model": model, "optimizer": optimizer, "schedule": schedule}
        guard = capture.Guard(store, "bad", step, state) if is_guarded else step
        for scale in (1, 1, 1, torch.nan, 1, 1):
            guard(scale)
        return [model.state_dict(), model.count, group["lr"], [*optimizer.state.values()]]

    with pytest.warns(tensorcas.CaptureWarning, match="step 3 is in the trace"):
        torch.testing.assert_close(run(True), run(False), rtol=0, atol=0)


def test_a_batch_that_cannot_be_copied_only_stops_the_guard(store):
    guard = capture.Guard(store, "bad", sum, {})
    with pytest.warns(tensorcas.CaptureWarning, match="has stopped"):
        assert guard(each for each in (1, 2)) == 3
    assert guard([3, 4]) == 7


class Loop:
    """A training loop, of which the guard sees more or less. A row of zeros has a NaN gradient."""

    def __init__(self, device="cpu", *, inside=(), accumulate=1, scale=None, fused=False, eps=1e-3):
        torch.manual_seed(0)
        self.device, self.inside, self.accumulate = torch.device(device), inside, accumulate
        layers = {"linear": nn.Linear(4, 4, bias=False), "norm": nn.BatchNorm1d(4)}
        self.model = nn.ModuleDict(layers).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), eps=eps, fused=fused)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.scaler = torch.amp.GradScaler(
            self.device.type, scale or 1, growth_interval=2, enabled=bool(scale)
        )
        self.state = {k: getattr(self, k) for k in ("model", "optimizer", "schedule", "scaler")}
        self.scales, self.weights = [], []

    def step(self, batch, is_last):
        hidden = self.model.linear(nn.functional.dropout(batch, 0.01))
        lengths = hidden.half().float().square().sum(-1).sqrt()  # Half precision can overflow.
        loss = lengths.mean() + self.model.norm(hidden).tanh().mean()
        self.scaler.scale(loss).backward()
        if is_last:
            self.finish(inside=True)
        return loss

    def finish(self, inside):
        parts = {
            "clip": lambda: (
                self.scaler.unscale_(self.optimizer),
                nn.utils.clip_grad_norm_(self.model.parameters(), 0.1),
            ),
            "step": lambda: (self.scaler.step(self.optimizer), self.scaler.update()),
            "zero": lambda: self.optimizer.zero_grad(set_to_none=self.accumulate == 1),
            "schedule": self.schedule.step,
        }
        for name, part in parts.items():
            if (name in self.inside) == inside:
                part()

    def run(self, store, steps, bad_step=None):
        guard = store and capture.Guard(store, "bad", self.step, self.state, interval=5)
        for number in range(steps):
            batch = torch.randn(3, 4)
            batch[1] *= number != bad_step
            is_last = (number + 1) % self.accumulate == 0
            self.weights.append(self.model.linear.weight.detach().clone())
            (guard or self.step)(batch.to(self.device), is_last)
            if is_last:
                self.finish(inside=False)
            self.scales.append(self.scaler.get_scale())
        return guard

    def outcome(self):
        state = [self.model.state_dict(), self.optimizer.state_dict()["state"]]
        return [*state, self.scales, self.schedule.get_last_lr(), torch.get_rng_state()]


LOOPS = [(), ("clip",), ("clip", "step"), ("clip", "step", "zero", "schedule")]
with_skipped_steps = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler")


def assert_is_caught(store, steps, bad_step, **options):
    with pytest.warns(tensorcas.CaptureWarning, match=f"step {bad_step} is in the trace"):
        guard = (guarded := Loop(**options)).run(store, steps, bad_step)
    found = guarded.outcome()
    (plain := Loop(**options)).run(None, steps, bad_step)
    torch.testing.assert_close(found, plain.outcome(), rtol=0, atol=0, equal_nan=True)
    assert guard.trace.inputs()["model.linear.weight"].equal(plain.weights[bad_step])
    suspect = capture.NonFinite().judge(guard.trace).suspect
    assert guard.trace.ops[suspect].origin.node == "SqrtBackward0"


@with_skipped_steps
@pytest.mark.parametrize("inside", LOOPS, ids="+".join)
@pytest.mark.parametrize(("accumulate", "bad_step"), [(1, 8), (3, 7)])
@pytest.mark.parametrize("scale", [None, 2.0**20])
def test_a_nan_gradient_is_caught_where_it_is_born(store, inside, accumulate, bad_step, scale):
    assert_is_caught(store, 9, bad_step, inside=inside, accumulate=accumulate, scale=scale)


def test_a_nan_gradient_is_caught_on_any_device(store, device):
    assert_is_caught(store, 6, 3, device=device)


@with_skipped_steps
@pytest.mark.parametrize("inside", LOOPS, ids="+".join)
@pytest.mark.parametrize(("fused", "is_listed"), [(False, True), (True, True), (False, False)])
def test_a_scalers_overflows_raise_no_alarm_and_change_nothing(store, inside, fused, is_listed):
    options = {"inside": inside, "accumulate": 2, "scale": 2.0**19, "fused": fused}
    guarded = Loop(**options)
    if not is_listed:
        del guarded.state["scaler"]
    with warnings.catch_warnings(action="error", category=tensorcas.CaptureWarning):
        assert guarded.run(store, 16).trace is None
    found = guarded.outcome()
    (plain := Loop(**options)).run(None, 16)
    torch.testing.assert_close(found, plain.outcome(), rtol=0, atol=0)
    assert min(plain.scales) < 2.0**19 and not plain.weights[0].equal(plain.weights[-1])


def test_a_nan_from_an_optimizer_outside_blames_no_op(store):
    loop = Loop(eps=0)
    loop.model.norm.bias.register_hook(torch.zeros_like)  # Adam then divides 0 by 0.
    with pytest.warns(tensorcas.CaptureWarning, match="'model.norm.bias' did so outside.* step 0"):
        guard = loop.run(store, 1)
    assert (guard.bad_step, guard.trace, capture.names(store)) == (0, None, [])


def test_a_nan_from_an_optimizer_inside_is_recorded_on_the_last_step(store):
    loop = Loop(eps=0, inside=LOOPS[-1])
    loop.model.norm.bias.register_hook(torch.zeros_like)
    with pytest.warns(tensorcas.CaptureWarning, match="step 0 is in the trace"):
        trace = loop.run(store, 1).trace
    assert trace.ops[capture.NonFinite().judge(trace).suspect].name == "aten::addcdiv_"


def test_a_backward_pass_outside_still_runs_after_a_capture(store):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    guard = capture.Guard(store, "bad", lambda x: model(x).sum(), {"model": model})
    with pytest.warns(tensorcas.CaptureWarning, match="step 0 is in the trace"):
        loss = guard(torch.full((2,), torch.nan))
    loss.backward()
    assert model[1].weight.grad.isnan().all()
