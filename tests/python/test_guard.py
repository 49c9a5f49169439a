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
