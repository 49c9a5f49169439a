import functools
import json
import os
import pickle
import re
import time

import fork_server
import pytest
import tensorcas
import torch
from tensorcas import capture
from tensorcas.capture._graph import Graph
from test_cli import run as cli
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        return (x * (x > 0)).sqrt()  # Its slope at 0 is infinite.


def record_step(store, middle):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.1), middle, nn.Linear(32, 8))
    mask = torch.full((8, 8), -torch.inf).triu(1)
    with capture.record(store, "step") as recording:
        (model(torch.randn(8, 16)) + mask).softmax(1).square().sum().backward()
    return recording.trace


def names_of(trace):
    return [op.name for op in trace.ops]


def run_script(path):
    """Without tensorcas, and from another folder."""
    code = f"import runpy, sys; sys.modules['tensorcas'] = None; runpy.run_path({str(path)!r})"
    return fork_server.run("-c", code)


def test_a_nan_from_backward_becomes_a_script(store, folder, tmp_path):
    record_step(store, Norm())
    report = json.loads(cli("repro", folder, "step", tmp_path / "out", "--json"))
    assert len(report["ops"]) == 1 and report["input_bytes"] <= 8
    line = f"{__file__}:{Norm.forward.__code__.co_firstlineno + 1}"
    assert f"Backward0, module '2', at {line}" in (tmp_path / "out/repro.py").read_text()
    assert "AssertionError: not finite" in run_script(report["script"]).stderr

    assert "step/minified" in cli("ls", folder, "--traces")
    assert "SqrtBackward0" in cli("show", folder, "step", "--traces")
    assert cli("show", folder, "step", "--dot").startswith("digraph")
    cli("rm", folder, "step", "--traces")
    assert capture.names(store) == ["step/minified"]
    assert "step" in cli("repro", folder, "step", tmp_path / "other", status=1)


@pytest.mark.filterwarnings("error::tensorcas.CaptureWarning")
def test_a_real_model_replays_and_shrinks(store):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    model.transformer.h[3].mlp.act = Norm()
    tokens = torch.arange(8)[None]
    with capture.record(store, "step") as recording:
        recording.output("loss", loss := model(tokens, labels=tokens).loss)
        loss.backward()
    assert recording.trace.replay()["loss"] == loss
    (op,) = recording.trace.minify().ops
    assert (op.origin.node, op.origin.module) == ("SqrtBackward0", "transformer.h.3.mlp.act")


def test_a_mask_is_no_fault(store):
    with pytest.raises(tensorcas.InvalidArgumentError, match="does not fail"):
        record_step(store, nn.Tanh()).minify()


def test_an_overflow_shrinks_to_one_element(store):
    x = torch.rand(50, 30).half()
    x[37, 11] = 300
    with capture.record(store, "half") as recording:
        recording.output("y", (x * x).sum(1).softmax(0))
    small = recording.trace.minify()
    assert names_of(small) == ["aten::mul.Tensor"]
    assert [each.tolist() for each in small.inputs().values()] == [[[300]]]


def test_an_exception(store, tmp_path):
    with pytest.raises(IndexError), capture.record(store, "lookup"):
        nn.functional.embedding((torch.arange(40) * 3).flip(0), torch.randn(100, 16).tanh())
    small = capture.load(store, "lookup").minify()
    assert names_of(small) == ["aten::embedding"] and small.input_bytes < 100
    with pytest.raises(IndexError):
        exec((script := small.write_repro(tmp_path / "r")).read_text(), {"__file__": script})


def wrong_tanh(graph, inputs):
    for node in graph.graph.nodes:
        if node.target == torch.ops.aten.tanh.default:
            node.target = torch.ops.aten.sigmoid.default
    graph.recompile()
    return graph


def test_a_wrong_backend(store, tmp_path):
    failure = capture.Compiled(wrong_tanh)
    small = record_step(store, nn.Tanh()).minify(failure)
    assert (names_of(small), small.input_bytes) == (["aten::tanh"], 4)
    script = small.write_repro(tmp_path / "r", failure)
    with pytest.raises(AssertionError):
        exec(script.read_text(), {"__file__": script})


def test_a_device_that_agrees_is_no_failure(store, device):
    with pytest.raises(tensorcas.InvalidArgumentError, match="does not fail"):
        record_step(store, nn.Tanh()).minify(capture.OnDevice(str(device)))


def test_a_device_that_raises(store):
    with capture.record(store, "count") as recording:
        recording.output("y", torch.arange(8.0).sin().nonzero().sum())
    assert names_of(recording.trace.minify(capture.OnDevice("meta"))) != names_of(recording.trace)


def needs_tanh_or_dies(mark, trace):
    names = names_of(trace)
    if "aten::tanh" in names and "aten::tanh_backward" in names:
        return True
    if "aten::tanh_backward" in names:
        os.kill(os.getpid(), 9)
    if not mark.exists():  # It hangs once, so the timeout can be long enough for a busy machine.
        mark.touch()
        time.sleep(600)
    return False


def test_crashes_and_hangs_do_not_end_the_search(store, tmp_path):
    lines, predicate = [], functools.partial(needs_tanh_or_dies, tmp_path / "has hung")
    timeout = 30 if torch.cuda.is_available() else 5  # A spawned worker must import torch.
    small = record_step(store, nn.Tanh()).minify(predicate, timeout=timeout, progress=lines.append)
    assert names_of(small) == ["aten::tanh", "aten::tanh_backward"]
    assert (tmp_path / "has hung").exists()
    assert int(re.fullmatch(r"2 ops.*, (\d+) crashed or hung", lines[-1])[1]) > 1


def has_tanh(trace):
    return "aten::tanh" in names_of(trace)


def test_a_search_goes_on_where_it_was_stopped(store):
    trace, lines = record_step(store, nn.Tanh()), []

    def interrupt(line):
        if int(line.split()[0]) < len(trace.ops) / 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trace.minify(has_tanh, progress=interrupt)
    reached = len(capture.load(store, "step/minified").ops)
    small = trace.minify(has_tanh, progress=lines.append)
    assert 1 == len(small.ops) <= int(lines[0].split()[0]) <= reached
    assert all(not each.any() for each in small.inputs().values())
    with pytest.raises(tensorcas.InvalidArgumentError, match="would be lost"):
        small.minify(has_tanh, name="step")


def test_names_stay_text_in_a_script(store, tmp_path):
    model = nn.Sequential()
    model.add_module("a\nraise SystemExit\r\x0c#'\"", Norm())
    with capture.record(store, "odd") as recording:
        recording.output("\nraise SystemExit", model(torch.ones(1)))
    script = recording.trace.write_repro(tmp_path / "r")
    exec(script.read_text(), {"__file__": script})
    with pytest.raises(tensorcas.InvalidArgumentError, match="holds a repro"):
        recording.trace.write_repro(tmp_path / "r")


def test_another_predicate_starts_afresh(store):
    trace = record_step(store, nn.Tanh())
    for name in ("aten::tanh", "aten::_softmax"):
        assert names_of(trace.minify(lambda t, name=name: name in names_of(t))) == [name]


def test_a_healthy_lstm_does_not_differ_from_itself(store):
    lstm = nn.LSTM(2, 2)
    with capture.record(store, "lstm") as recording:
        lstm(torch.ones(3, 1, 2))[0].sum().backward()
    assert capture.Compiled("eager").judge(recording.trace) is None


def test_beside_a_gpu_the_worker_is_spawned(store, monkeypatch):
    trace = record_step(store, Norm())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert len(trace.minify().ops) == 1
    with pytest.raises(tensorcas.InvalidArgumentError, match="top level of a module"):
        trace.minify(lambda trace: True)


def test_a_repro_leaves_out_the_gaps_that_an_older_trace_holds(store, tmp_path):
    rows = torch.full((100, 2), -7.0)
    with capture.record(store, "a") as recording:
        recording.output("y", rows.log())
    # Narrowing the input to a column leaves the other column in its data.
    fields = pickle.loads(recording.trace._graph.core.encode())
    (dtype, size, _, _, *rest), *place = fields[1][0]
    fields[1][0] = ((dtype, size, [100], [2], *rest), *place)
    older = capture.Trace(Graph(tensorcas._core.Trace.decode(pickle.dumps(fields, 4))), store, "a")

    def nonzero(tensor):
        return torch.empty(0).set_(tensor.untyped_storage()).count_nonzero()

    assert nonzero(*older.inputs().values()) == 199
    older.write_repro(tmp_path)
    (saved,) = torch.load(tmp_path / "tensors.pt")
    assert torch.equal(saved, rows[:, 0]) and nonzero(saved) == 100
