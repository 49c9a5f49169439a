"""CUDA tensors through PyTorch. The other files run on a GPU too, where they take `device`."""

import os

import pytest
import tensorcas
import torch
from sameness import same
from tensorcas import _gpus

pytestmark = pytest.mark.gpu


def test_the_kernels_work_on_every_gpu():
    """Otherwise the other tests would pass through the host."""
    for index in range(torch.cuda.device_count()):
        assert _gpus.why_no_kernels(torch.device("cuda", index)) == ""


def test_mixed_devices_and_views_come_back(store):
    base = torch.randn(1 << 22, device="cuda").bfloat16()
    value = {
        "base": base,
        "odd": base[3:1001:2],
        "alone": torch.arange(1 << 20, device="cuda").view(torch.uint8)[5:],
        "empty": torch.empty(0, device="cuda"),
        "parameter": torch.nn.Parameter(torch.randn(9, device="cuda")),
        "sparse": torch.eye(3, device="cuda").to_sparse(),
        "host": torch.randn(100),
        "pinned": torch.randn(100).pin_memory(),
    }
    store.save("a", value)
    assert same(value, store.load("a")) is None
    assert same(value, store.load("a", "cpu"), ignore=["device"]) is None
    assert store.load("a", "cuda")["host"].is_cuda
    assert store.save("b", store.load("a", "cpu")).new_bytes == 0


def test_work_is_ordered_after_the_current_stream(store):
    tensor = torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        tensor.fill_(1)
        store.save("a", tensor)
        torch.cuda._sleep(200_000_000)
        tensor.fill_(2)
        store.load_into("a", tensor)
    torch.cuda.synchronize()
    assert tensor.eq(1).all()


def test_calls_in_a_graph_capture_are_refused_and_leave_it_whole(in_new_process):
    # In a new process, so that the core's own CUDA runtime starts during the capture.
    output = in_new_process("""
        store.save("a", torch.ones(3))
        tensor = torch.zeros(3, device="cuda").add_(1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            tensor.add_(1)
            for call in store.save, store.save_async, store.load_into:
                try:
                    call("a", tensor)
                except tensorcas.InvalidArgumentError as error:
                    print("capturing" in str(error), end=" ")
        graph.replay()
        print(tensor.tolist())
    """)
    assert output == "True True True [2.0, 2.0, 2.0]"


def test_a_background_save_does_not_break_a_graph_capture(folder):
    store = tensorcas.Store(folder, device_budget=128 << 20)
    weights = torch.randn(16 << 20, device="cuda")
    counter = torch.zeros(1, device="cuda").add_(1)
    graph = torch.cuda.CUDAGraph()
    future = store.save_async("a", weights)
    with torch.cuda.graph(graph):
        counter.add_(1)
        future.result()
    graph.replay()
    assert counter.item() == 2
    assert torch.equal(store.load("a"), weights)


def test_a_new_thread_keeps_its_current_device(in_new_process):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    output = in_new_process("""
        import threading

        def save(tensor):
            store.save("a", tensor)
            print(torch.cuda.current_device(), torch._C._cuda_hasPrimaryContext(0))

        threading.Thread(target=save, args=[torch.ones(3, device="cuda:1")]).start()
    """)
    assert output == "0 False"


def test_a_machine_without_a_gpu_needs_map_location(store, in_new_process, monkeypatch):
    store.save("a", torch.ones(3, device="cuda"))
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "")
    output = in_new_process("""
        try:
            store.load("a")
        except tensorcas.DeviceError as error:
            print("map_location" in str(error), store.load("a", "cpu").tolist())
    """)
    assert output == "True [1.0, 1.0, 1.0]"
