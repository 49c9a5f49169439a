import pytest
import tensorcas
import torch
from tensorcas import capture
from torch import nn


def train(store, steps, bad_step, loss_of, interval=4):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 4, bias=False))
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(model(batch))
        loss.backward()
        optimizer.step()
        return loss

    state = {"model": model, "optimizer": optimizer}
    guard = store and capture.Guard(store, "bad", step, state, interval=interval)
    batch, losses = torch.empty(3, 4), []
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
def test_the_first_bad_step_is_captured(store, loss_of, node, bad_step):
    with pytest.warns(tensorcas.CaptureWarning, match=f"step {bad_step} is in the trace 'bad'"):
        guard, guarded = train(store, 10, bad_step, loss_of)
    unguarded = train(None, 10, bad_step, loss_of)[1]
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
