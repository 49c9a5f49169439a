"""Which op: traces with digests, compared with each other and with their replays."""

import ctypes
import importlib
import json
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest
import tensorcas
import torch
from small_gpt2 import Centre, flip_a_bit, small_gpt2, tokens
from tensorcas import capture
from tensorcas.capture.__main__ import main as repro_command
from test_cli import PROGRAM
from test_fingerprint import command
from test_minify import run_script
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::tensorcas.CaptureWarning")

SUM_LINE = f"small_gpt2.py:{Centre.centred.__code__.co_firstlineno + 4}"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all tests, so that the model's weights are stored once."""
    return tensorcas.Store(tmp_path_factory.mktemp("traces"))


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def record_gpt2(store, name, seed=0, rows=(0, 1, 2), threads=1, in_backward=False, logs=False):
    model, batch = small_gpt2(), tokens(0)[list(rows)]
    mlp = model.transformer.h[0].mlp
    mlp.act = Centre(mlp.act, threads, in_backward)
    if logs:  # They add ops of the very kind that the fault is in.
        for module in (mlp.c_fc, mlp.act.inner):
            module.register_forward_hook(lambda _, __, y: (y.detach().sum(), y.clone())[1])
    torch.manual_seed(seed)
    with capture.record(store, name, {"batch": batch}, digests=True):
        model(batch, labels=batch).loss.backward()


@pytest.fixture(scope="module")
def healthy(store):
    record_gpt2(store, "healthy")
    return "healthy"


def test_a_healthy_run_agrees_with_one_that_logs_and_with_its_replay(store, healthy):
    record_gpt2(store, "logs", logs=True)
    assert "Ops only in 'logs': 4." in command("diverge", store.path, healthy, "logs", status=0)
    assert not capture.diverge(store, healthy)


def test_a_random_state_and_swapped_rows_are_told_from_arithmetic(store, healthy):
    record_gpt2(store, "seed", seed=1, logs=True)
    found = capture.diverge(store, healthy, "seed")
    assert (found.cause, found.op.name) == ("random", "aten::bernoulli_.float")
    assert found.op.origin.module == "transformer.drop"
    record_gpt2(store, "rows", rows=(1, 0, 2))
    found = capture.diverge(store, healthy, "rows")
    assert (found.cause, found.input, found.op.name) == ("input", "batch", "aten::embedding")
    with pytest.raises(tensorcas.InvalidArgumentError, match="'batch' differs from the start"):
        found.write_repro("unused")


def test_a_thread_count_is_traced_to_its_reduction_and_becomes_a_script(
    store, healthy, tmp_path, capsys
):
    record_gpt2(store, "threads", threads=2, logs=True)
    report = json.loads(command("diverge", store.path, healthy, "threads", "--json", status=1))
    op = report["op"]
    assert (report["cause"], op["name"], op["is_backward"]) == ("arithmetic", "aten::sum", False)
    assert op["module"] == "transformer.h.0.mlp.act" and op["source"].endswith(SUM_LINE)

    with pytest.raises(tensorcas.InvalidArgumentError, match="with --against"):
        repro_command(store.path, healthy, str(tmp_path), "", "", "text")
    repro_command(store.path, healthy, str(tmp_path), "", "threads", "text")
    assert "The results differ in 1 of 1 elements" in capsys.readouterr().out
    script = tmp_path / "repro.py"
    assert script.read_text().count("torch.ops.") == 1
    assert "AssertionError: 1 of 1 elements differ" in run_script(script).stderr
    script.write_text(script.read_text().replace("set_num_threads(2)", "set_num_threads(1)"))
    assert "bit for bit" in run_script(script).stdout


def test_a_fault_in_the_backward_pass(store):
    for threads in (1, 2):
        record_gpt2(store, f"backward {threads}", threads=threads, in_backward=True)
    found = capture.diverge(store, "backward 1", "backward 2")
    assert (found.cause, found.op.name) == ("arithmetic", "aten::sum")
    assert found.op.origin.is_backward and found.op.origin.source.endswith(SUM_LINE)
    assert found.op.origin.module.startswith("transformer.h.0.mlp.act")
    assert "The thread count was 1 in 'backward 1', and 2 in" in str(found)


def record(store, name, function, device="cpu"):
    torch.manual_seed(0)
    x = torch.randn(300, 300).to(device)
    with capture.record(store, name, {"x": x}, digests=True) as recording:
        recording.output("y", function(x))
    return recording.trace


def compare(store, first, second):
    record(store, "a", first)
    record(store, "b", second)
    return capture.diverge(store, "a", "b")


def test_a_replay_names_the_op_and_the_size_of_the_difference(store, tmp_path):
    torch.set_num_threads(2)
    trace = record(store, "two", lambda x: (x * 3).sum().item() + x)
    on_two = (trace.inputs()["x"] * 3).sum()
    torch.set_num_threads(1)
    distance = abs(on_two.item() - (trace.inputs()["x"] * 3).sum().item())
    with pytest.warns(tensorcas.CaptureWarning, match="op 1, aten::sum, at"):
        trace.replay(guards=False)
    found = capture.diverge(store, "two")
    assert (found.op.name, found.measure()) == ("aten::sum", capture.Difference(1, 1, distance))
    assert torch.get_num_threads() == 1
    assert "AssertionError: 1 of 1" in run_script(found.write_repro(tmp_path)).stderr


def test_the_command_replays_a_single_trace(store, tmp_path, capsys):
    if Path(PROGRAM).read_bytes().startswith(b"#!"):
        pytest.skip("a wheel's launcher always runs the Python that it was installed for")
    torch.set_num_threads(2)
    record(store, "single", torch.sum)
    torch.set_num_threads(1)
    # The program runs the Python beside it. This one only shows its arguments, and imports nothing.
    program = shutil.copy(PROGRAM, tmp_path)
    (python := tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o755)
    printed = subprocess.check_output(
        [program, "diverge", store.path, "single", "--json"], text=True
    )
    _, _, module, *arguments = printed.splitlines()
    assert importlib.import_module(module).main(*arguments) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["op"]["name"], report["difference"]["changed_elements"]) == ("aten::sum", 1)


@torch.library.custom_op("diverging::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    y = x * 2
    if FAULTS and FAULTS.pop():
        flip_a_bit(y)
    return y


FAULTS = []


def test_a_passing_fault_is_found_and_its_script_holds_the_sound_result(store, tmp_path):
    FAULTS[:] = [False, False, False, True]
    assert compare(store, *[lambda x: double(x[:, 1]) + double(x[:, 1])] * 2).positions == [1, 1]
    found = capture.diverge(store, "a", "b", allow="diverging")
    assert (found.cause, found.op.name, found.measure()) == (
        "arithmetic",
        "diverging::double",
        None,
    )
    exec((script := found.write_repro(tmp_path)).read_text(), {"__file__": script})
    assert "The expected result is that of 'b'" in script.read_text()
    (column,) = torch.load(tmp_path / "tensors.pt")
    assert torch.empty(0).set_(column.untyped_storage()).count_nonzero() == 300
    with pytest.raises(tensorcas.FormatError, match="allow the namespace"):
        capture.diverge(store, "a")


def scribble(tensor, value):
    """Writes as faulty memory would, without an op."""
    ctypes.memset(tensor.untyped_storage().data_ptr(), value, 4)
    return tensor


@pytest.mark.parametrize(
    ("second", "cause", "op"),
    [
        (lambda x: (x.sin() * 3).cos(), "setting", "aten::mul.Tensor"),
        (lambda x: (x.sin() * 2).abs().clamp(0.5).cos(), "other-ops", "aten::clamp"),
        (lambda x: (x.tanh() * 2).cos(), "other-ops", "aten::sin"),
        (lambda x: (x.sin() * 2).tan(), "other-ops", "aten::cos"),
        (lambda x: (x.sin() * 2).cos().neg_(), "other-ops", "aten::neg_"),
        (lambda x: (x.sin().t() * 2).cos(), "other-ops", "aten::mul.Tensor"),
        (lambda x: (scribble(x.sin(), 1) * 2).cos(), "unknown", "aten::mul.Tensor"),
        (lambda x: scribble((x.sin() * 2).cos(), 1), "unknown", "aten::cos"),
    ],
)
def test_no_op_is_blamed_for_what_it_was_given(store, second, cause, op):
    found = compare(store, lambda x: (x.sin() * 2).cos(), second)
    assert (found.cause, found.op.name) == (cause, op)
    assert capture.diverge(store, "b", "a").cause == cause


def test_ops_may_come_in_another_order(store):
    assert not compare(store, lambda x: x.sin() + x.cos(), lambda x: (c := x.cos(), x.sin() + c)[1])


def test_uninitialised_memory_raises_no_alarm(store):
    def with_garbage(value):
        def function(x):
            rows, out = (scribble(torch.empty_like(x), value) for _ in range(2))
            zeros = torch.zeros_like(rows.clone())
            rows[torch.tensor([7])] = x[7]
            rows[:100], rows[100:] = x[:100], 2
            torch._foreach_mul_([torch.add(rows, zeros, out=out)], 2)
            return out * scribble(torch.empty_like(x), value).bernoulli_()

        return function

    assert not compare(store, with_garbage(1), with_garbage(2))
    assert not capture.diverge(store, "a")


def test_layers_with_workspaces_and_statistics_raise_no_alarm(store):
    def step(x):
        lstm, norm, bag = nn.LSTM(8, 8), nn.BatchNorm1d(8), nn.EmbeddingBag(9, 8)
        y = norm(lstm(x[:6, None, :8])[0][:, 0]) + bag(torch.arange(6)[None])
        nn.functional.logsigmoid(y).sum().backward()
        torch.optim.AdamW(lstm.parameters(), foreach=True).step()
        return y

    assert not compare(store, step, step)
    assert not capture.diverge(store, "a")


def test_a_gpu_hashes_each_value_before_a_later_op_changes_it(store, device):
    def function(x):
        y = x[:4].t() + 1
        for _ in range(40):  # More launches than the recorder leaves pending.
            y.add_(1)
        return y

    record(store, "host", function)
    record(store, "device", function, device)
    assert "Ops that both have: 41." in str(capture.diverge(store, "host", "device"))
    assert not capture.diverge(store, "host", device=device)


def test_a_block_that_raised(store):
    with pytest.raises(RuntimeError):
        record(store, "raised", lambda x: x.sin().mm(x[:2]))
    assert not capture.diverge(store, "raised")
    assert not capture.diverge(store, "raised", "raised")


def test_digests_change_nothing_else_and_are_needed(store):
    hashed = record(store, "hashed", torch.sin)
    x = hashed.inputs()["x"]
    with capture.record(store, "plain", {"x": x}) as recording:
        recording.output("y", x.sin())
    assert recording.trace.graph_address == hashed.graph_address
    assert "with digests=True" in command("diverge", store.path, "hashed", "plain", status=2)
    assert "did you mean 'hashed'" in command("diverge", store.path, "plain", "hushed", status=2)
    fields = pickle.loads(hashed._graph.core.encode())
    fields[3][0] = (*fields[3][0][:8], (b"", b"", 1))
    with pytest.raises(tensorcas.FormatError, match="too few digests"):
        tensorcas._core.Trace.decode(pickle.dumps(fields, 4))
