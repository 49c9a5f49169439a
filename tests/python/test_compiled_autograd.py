import copy

import pytest
import torch
from fork_server import COMPILER
from tensorcas import capture
from tensorcas.capture import compiled_autograd
from torch import nn


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    torch.compiler.reset()


@pytest.mark.filterwarnings("error::tensorcas.CaptureWarning")
@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize("accumulates", [False, True])
def test_one_graph_serves_all_batch_sizes(store, has_hook, accumulates):
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    twin, graphs, calls = copy.deepcopy(model), [], []

    def backward(module, batch):
        output = module(batch)
        if has_hook:
            output.register_hook(lambda grad: calls.append(module) or grad * 2)
        output.square().sum().backward()

    for parameter in (*model.parameters(), *twin.parameters()):
        parameter.grad = torch.ones_like(parameter) if accumulates else None
    for size in (3, 5, 9):
        if not accumulates:
            model.zero_grad()
            twin.zero_grad()
        batch = torch.randn(size, 4)
        with compiled_autograd.enable(store, lambda graph: graphs.append(graph) or graph):
            backward(model, batch)
            with compiled_autograd.disable():
                backward(twin, batch)
        for ours, eager in zip(model.parameters(), twin.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, eager.grad)
    assert len(graphs) == 1 and calls == [model, twin] * 3 * has_hook
    (name,) = capture.names(store, "compiled-autograd/")
    assert "aten::tanh_backward" in [op.name for op in capture.load(store, name).ops]


def test_a_second_process_compiles_nothing(store, in_new_process, tmp_path, monkeypatch):
    code = """
        from torch._dynamo.utils import counters
        torch._inductor.config.cpp.vec_isa_ok = False
        torch._inductor.config.cpp_cache_precompile_headers = False
        torch.manual_seed(0)
        w = torch.randn(5, requires_grad=True)
        with tensorcas.capture.compiled_autograd.enable(store, torch.compile):
            w.sin().sum().backward()
        torch.testing.assert_close(w.grad, w.detach().cos())
        print(counters["inductor"]["fxgraph_cache_miss"], counters["inductor"]["fxgraph_cache_hit"])
    """
    assert in_new_process(code, preload=COMPILER) == "1 0"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "another"))
    assert in_new_process(code, preload=COMPILER) == "0 1"
