"""Recording and replay. A replay must follow new inputs: frozen values would pass on old ones."""

import copy
import ctypes
import pickle
import shutil
import subprocess

import pytest
import tensorcas
import torch
from tensorcas import capture
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::tensorcas.CaptureWarning")


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, grad):
        return 3 * context.saved_tensors[0] ** 2 * grad


def hooks(x, w):
    y = x @ w
    y.register_hook(lambda grad: grad * x.mean())
    y.grad_fn.register_prehook(lambda grads: (grads[0] + 1,))
    y.grad_fn.register_hook(lambda grads, _: (None, grads[1].clamp(-2, 2)))
    return y


def in_place(x, w):
    y = x @ w
    y[1:, ::2].mul_(y[:1, 1::2].clone())
    y.t_().unsqueeze_(0).clamp_(min=-1)
    y[0, torch.tensor([0, 2])] += 1
    return y


def autocast(x, w):
    with torch.autocast(x.device.type, torch.bfloat16):
        return (x @ w).softmax(1) @ w


def past_the_dispatcher(x, w):
    y = x * 2
    return w * nn.Parameter(y[1:].data, requires_grad=False)[0] + y.data


def attention(x, w):
    q = (x @ w)[None, None]
    return nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)


def second_order(x, w):
    return torch.autograd.grad((x @ w).sin().sum(), w, create_graph=True)[0]


def dropped(x, w):
    return nn.functional.dropout(x @ w) * torch.rand_like(x)


FORWARDS = {
    **{each.__name__: each for each in (hooks, in_place, autocast, past_the_dispatcher)},
    **{each.__name__: each for each in (attention, second_order, dropped)},
    "function": lambda x, w: Cube.apply(x @ w),
    "checkpoint": lambda x, w: checkpoint(dropped, x, w, use_reentrant=False).sin(),
    "reentrant": lambda x, w: checkpoint(dropped, x, w, use_reentrant=True).sin(),
    "complex": lambda x, w: (torch.complex(x, w).conj() * 2j).imag,
    "lists": lambda x, w: torch.cat((x @ w).split(3)[::-1]).max(1).values,
    "compiled": torch.compile(lambda x, w: (x @ w).cos(), backend="aot_eager"),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_a_replay_gives_the_eager_results(store, device, name):
    def run(x, w):
        torch.manual_seed(1)
        w.grad = None
        loss = FORWARDS[name](x, w).float().square().sum()
        loss.backward()
        return {"loss": loss.detach(), "w.grad": w.grad}

    old, new = (
        {
            "x": torch.randn(4, 4, device=device),
            "w": torch.randn(4, 4, device=device).requires_grad_(),
        }
        for _ in range(2)
    )
    with capture.record(store, "step", old) as recording:
        recorded = run(**old)
        recording.output("loss", recorded["loss"])
    trace = capture.load(store, "step")
    for given, expected in [({}, recorded), (new, run(**new))]:
        outputs = trace.replay(given)
        assert_equal({key: outputs[key] for key in expected}, expected)
    from_fx = dict(zip(trace.output_names, trace.to_fx()(*trace.inputs().values()), strict=True))
    assert_equal({key: from_fx[key] for key in recorded}, recorded)


class Training:
    def __init__(self, width=8):
        self.model = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout())
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.batch = torch.randn(2, width)
        self.step()

    def step(self):
        self.optimizer.zero_grad()
        self.model(self.batch).square().mean().backward()
        self.optimizer.step()


def test_a_whole_step_replays_in_a_new_process(store, in_new_process):
    training = Training()
    twin, state = copy.deepcopy(training), torch.get_rng_state()
    with capture.record(store, "step"):
        training.step()
    torch.set_rng_state(state)
    twin.step()
    assert_equal(training.model.state_dict(), twin.model.state_dict())
    store.gc()
    in_new_process("""
        import warnings
        warnings.simplefilter("error", tensorcas.CaptureWarning)
        before = torch.get_rng_state()
        store.save("outputs", tensorcas.capture.load(store, "step").replay())
        assert torch.get_rng_state().equal(before)
    """)
    outputs, expected = store.load("outputs"), dict(training.model.state_dict())
    assert_equal({key: outputs[key] for key in expected}, expected)


def test_a_backward_pass_alone(store):
    w = torch.randn(3, requires_grad=True)
    loss = w.exp().sum()
    with capture.record(store, "backward", {"w": w}) as recording:
        loss.backward()
    assert_equal(recording.trace.replay()["w.grad"], w.grad)
    assert "ExpBackward0" in {op.origin.node for op in recording.trace.ops}


def test_checkpointed_state_is_not_stored_again(store):
    training = Training(width=1024)
    state = {"model": training.model.state_dict(), "optimizer": training.optimizer.state_dict()}
    size = store.save("checkpoint", state).logical_bytes
    with capture.record(store, "step") as recording:
        training.step()
    assert recording.trace.input_bytes > size * 0.99
    assert recording.stored_bytes < size / 100


def test_equal_graphs_share_an_address(store):
    def address(function):
        with capture.record(store, "graph", {"x": (x := torch.randn(3))}) as recording:
            recording.output("y", function(x))
        return recording.trace.graph_address

    assert address(lambda x: x * 2) == address(lambda x: x.mul(2)) != address(lambda x: x * 3)


def test_ops_know_their_node_module_and_line(store):
    training = Training()
    with capture.record(store, "step") as recording:
        training.step()
    line = f"{__file__}:{Training.step.__code__.co_firstlineno + 2}"
    origins = {op.name: op.origin[1:] for op in recording.trace.ops}
    assert origins["aten::addmm"] == ("AddmmBackward0", False, "0", line)
    assert origins["aten::mm"] == ("AddmmBackward0", True, "0", line)
    assert f"in AddmmBackward0, module '0', at {line}" in recording.trace.show()
    dot = recording.trace.show("dot")
    assert dot.startswith("digraph") and "aten::addmm" in dot
    if shutil.which("dot"):
        subprocess.run(["dot", "-Tplain"], input=dot.encode(), check=True, capture_output=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[0].item(),
        lambda x: x if x[0] > 0 else -x,
        lambda x: x * x.tolist()[0],
        lambda x: x * float(x.numpy()[0]),
        lambda x: x * ctypes.c_float.from_address(x.data_ptr()).value,
        lambda x: torch.from_dlpack(x * 2) + 1,
        lambda x: torch.tensor([[x.sum()], [x.max()]]) * 2,
        lambda x: torch.arange(6).tensor_split(x.argmax()[None])[0].sum(),
        lambda x: x * len(x[x > 0]),
    ],
)
def test_what_left_pytorch_is_guarded(store, function):
    x = torch.tensor([1.0, 2.0, -3.0])
    with capture.record(store, "branch", {"x": x}) as recording:
        recording.output("y", function(x))
    assert_equal(recording.trace.replay({"x": x})["y"], function(x))
    with pytest.raises(tensorcas.GuardError, match="record it again"):
        recording.trace.replay({"x": -x})
    with pytest.raises(tensorcas.GuardError, match="record it again"):
        recording.trace.to_fx()(-x, *list(recording.trace.inputs().values())[1:])
    recording.trace.replay({"x": -x}, guards=False)


def test_the_lengths_of_packed_sequences_are_guarded(store):
    lstm, lengths = nn.LSTM(2, 2), torch.tensor([4, 3, 1])
    with capture.record(store, "packed", {"lengths": lengths}) as recording:
        packed = nn.utils.rnn.pack_padded_sequence(torch.ones(4, 3, 2), lengths)
        recording.output("hidden", lstm(packed)[1][0])
    recording.trace.replay()
    with pytest.raises(tensorcas.GuardError):
        recording.trace.replay({"lengths": torch.tensor([4, 2, 2])})


def test_a_module_keeps_the_recorded_defaults_to_itself(store):
    torch.set_default_dtype(torch.float64)
    try:
        with capture.record(store, "wide") as recording:
            recording.output("y", y := torch.rand(2) + torch.arange(2) / 3)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.rand(1)
    state = torch.get_rng_state()
    assert_equal(recording.trace.to_fx()(*recording.trace.inputs().values()), (y,))
    assert torch.get_rng_state().equal(state) and torch.get_default_dtype() == torch.float32


def test_checkpointing_recomputes_no_more_than_usual(store):
    calls = []
    with capture.record(store, "checkpoint"):
        x = torch.ones(2, requires_grad=True)
        checkpoint(lambda x: (x.sin(), calls.append(1))[0], x, use_reentrant=False).sum().backward()
    assert calls == [1]


def test_a_higher_order_op_runs_and_is_reported(store):
    with pytest.warns(tensorcas.CaptureWarning, match="cond"), capture.record(store, "cond"):
        y = torch.cond(torch.tensor(True), torch.neg, torch.exp, [torch.ones(1)])
    assert y == -1


def test_a_write_past_pytorch_is_reported(store):
    x = torch.ones(3)
    array = x.numpy()
    with capture.record(store, "sly", {"x": x}) as recording:
        array[0] = 5
        recording.output("y", x * 2)
    with pytest.warns(tensorcas.CaptureWarning, match="'y', differ"):
        recording.trace.replay()


@pytest.mark.parametrize("is_used", [False, True])
def test_a_write_through_a_raw_pointer_is_never_replayed_without_it(store, is_used):
    with (
        pytest.warns(tensorcas.CaptureWarning, match="cannot be replayed"),
        capture.record(store, "kernel", {"x": (x := torch.ones(3))}) as recording,
    ):
        y = torch.zeros(3)
        ctypes.memmove(y.data_ptr(), x.data_ptr(), x.nbytes)
        recording.output("y", y * 2 if is_used else y)
    with pytest.raises(tensorcas.FormatError, match="raw_pointer"):
        recording.trace.replay({"x": x + 1})


def scale_the_next_column(columns):
    columns[0].as_strided((4,), (6,), 1).mul_(2)
    return columns[0] + columns[1]


# Each gets the columns of a 4 x 6 matrix, and reaches those that are listed.
REACHES = {
    "one": (lambda c: c[0] * 2, [0]),
    "interleaved": (lambda c: c[2] - c[0] + c[4], [0, 2, 4]),
    "changed first": (lambda c: c[0].add_(1) * c[2], [0, 2]),
    "as_strided": (lambda c: c[0].as_strided((4, 2), (6, 3)) + 1, [0, 3]),
    "copy": (lambda c: c[0] + torch.as_strided_copy(c[5], (4,), (6,), 3), [0, 3, 5]),
    "changed before it is met": (scale_the_next_column, [0, 1]),
}


@pytest.mark.parametrize("name", REACHES)
def test_a_trace_holds_only_the_bytes_that_its_ops_reach(store, tmp_path, device, name):
    function, reached = REACHES[name]
    matrix = torch.arange(1.0, 25.0, device=device).view(4, 6)
    expected = {*matrix[:, reached].flatten().tolist()}
    columns = matrix.unbind(1)
    with capture.record(store, "step") as recording:
        recording.output("y", y := function(columns))
    assert_equal(recording.trace.replay()["y"], y)
    recording.trace.write_repro(tmp_path / "repro")
    for inputs in recording.trace.inputs().values(), torch.load(tmp_path / "repro/tensors.pt"):
        (storage,) = {each.untyped_storage() for each in inputs}
        assert {*torch.empty(0).set_(storage.cpu()).tolist()} - {0} == expected


def test_the_rest_of_a_matrix_does_not_reach_the_disk(store):
    column = torch.randn(1000, 1000)[:, 0]
    with capture.record(store, "step") as recording:
        recording.output("y", column * 2)
    assert store.stats().stored_bytes < 100_000
    assert_equal(recording.trace.replay()["y"], column * 2)


def test_a_sparse_tensor_is_recorded_and_refused(store):
    with (
        pytest.warns(tensorcas.CaptureWarning, match="cannot be replayed"),
        capture.record(store, "sparse") as recording,
    ):
        torch.eye(2).to_sparse().to_dense()
    with pytest.raises(tensorcas.FormatError, match="sparse_coo"):
        recording.trace.replay()


def test_wrong_inputs_are_named(store):
    with capture.record(store, "t", {"batch": (x := torch.ones(3))}, keep_data=False) as recording:
        recording.output("y", x + 1)
    for given, message in [
        ({}, "no data for 'batch'"),
        ({"bacth": x}, "'batch'"),
        ({"batch": x.double()}, "float64"),
        ({"batch": x[:1]}, r"\[1\]"),
    ]:
        with pytest.raises(tensorcas.InvalidArgumentError, match=message):
            recording.trace.replay(given)
    assert capture.names(store) == ["t"]
    capture.remove(store, "t")
    with pytest.raises(tensorcas.NotFoundError):
        capture.load(store, "t")


def test_a_path_serves_as_the_store(folder):
    x = torch.ones(2)
    with pytest.raises(TypeError, match="inputs must be a dict"), capture.record(folder, "a", x):
        pass
    with capture.record(str(folder), "a", {"x": x}) as recording:
        recording.output("y", -x)
    assert capture.load(folder, "a").name == "a"
    capture.remove(folder, "a")
    assert capture.names(folder) == []


def test_a_failing_store_does_not_end_the_step(store, folder):
    store.save("first", 1)
    read_only = tensorcas.Store(folder, readonly=True)
    with (
        pytest.warns(tensorcas.CaptureWarning, match="was not recorded"),
        capture.record(read_only, "step") as recording,
    ):
        total = torch.arange(4).sum()
    assert (total, recording.trace) == (6, None)


def test_an_op_that_touches_files_is_not_replayed(store, tmp_path):
    path = tmp_path / "mapped"
    with capture.record(store, "stranger"):
        torch.from_file(str(path), shared=True, size=4)
    path.unlink()
    trace = capture.load(store, "stranger")
    for act in (trace.replay, trace.to_fx, trace.minify, lambda: trace.write_repro(tmp_path / "r")):
        with pytest.raises(tensorcas.FormatError, match="could touch files"):
            act()
    assert not path.exists()


def test_a_custom_op_needs_leave(store):
    @torch.library.custom_op("tensorcas_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    with capture.record(store, "custom") as recording:
        recording.output("y", twice(torch.ones(1)))
    with pytest.raises(tensorcas.FormatError, match="tensorcas_test"):
        recording.trace.replay()
    assert capture.load(store, "custom", allow=["tensorcas_test"]).replay()["y"] == 2


@pytest.mark.parametrize("spoil", [list.reverse, lambda ops: ops[-1][1].clear()])
def test_a_malformed_trace_is_refused(store, spoil):
    with capture.record(store, "t") as recording:
        torch.ones(1).exp().tolist()
    fields = pickle.loads(recording.trace._graph.core.encode())
    spoil(fields[3])
    with pytest.raises(tensorcas.FormatError):
        tensorcas._core.Trace.decode(pickle.dumps(fields, 4))
