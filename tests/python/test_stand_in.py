"""The stand-in for CUDA is as strict with PyTorch as it claims, so the GPU tests can fail on it."""

import copy
import signal
import subprocess
import sys

import pytest
import tensorcas
import test_gpu_memory
import torch
from gpus import MIB, ON_STAND_IN, side_stream
from tensorcas import _gpus

if ON_STAND_IN:
    import stand_in

pytestmark = [pytest.mark.gpu, pytest.mark.stand_in]


def test_an_op_runs_only_when_somebody_waits_for_its_stream():
    values = torch.zeros(4, device="cuda")
    torch.cuda.synchronize()
    late = torch.cuda.Stream()
    with torch.cuda.stream(late):
        doubled = values.add_(1) * 2
    assert values.tolist() == [0] * 4
    torch.cuda.current_stream().wait_stream(late)
    assert (values.tolist(), doubled.tolist()) == ([1] * 4, [2] * 4)


def test_the_host_cannot_touch_device_memory():
    code = "import ctypes, torch; ctypes.string_at(torch.ones(1).cuda().data_ptr(), 1)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGSEGV


def test_mistakes_raise_at_the_call():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda:0") + torch.ones(2, device="cuda:1")
    with pytest.raises(RuntimeError, match="must match"):
        torch.ones(2, device="cuda").add_(torch.ones(3, device="cuda"))
    with pytest.raises(RuntimeError, match="does not support"):  # It would silently do nothing.
        torch._C._cuda_sleep(1)


def test_training_gives_the_cpus_weights():
    def train(model, batch):
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
        for _ in range(3):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return [each.tolist() for each in model.parameters()]

    layers = torch.nn.Embedding(50, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 4)
    model, batch = torch.nn.Sequential(*layers), torch.randint(50, (4, 8))
    expected = train(copy.deepcopy(model), batch)
    with side_stream():
        assert train(model.cuda(), batch.cuda()) == expected


def test_without_record_stream_a_test_fails(folder, monkeypatch):
    store = tensorcas.Store(
        folder, compression="none"
    )  # A save that encodes waits for its kernels.
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    with pytest.raises(AssertionError, match=r"torch\.equal"):
        test_gpu_memory.test_a_tensor_from_another_stream_may_be_freed_at_once(
            store, lambda tensor: tensor, "save_async"
        )


def test_without_the_wait_for_pinned_memory_a_test_fails(store, monkeypatch):
    monkeypatch.setattr(_gpus, "await_copies", lambda values: None)
    with pytest.raises(AssertionError, match=r"tensor\(False\)"):
        test_gpu_memory.test_a_copy_to_pinned_memory_arrives_before_a_save(
            store, "save", torch.cuda.current_stream
        )
    torch.cuda.synchronize()


def test_without_the_cores_stream_waits_a_snapshot_is_wrong(folder):
    weights = torch.randn(MIB, device="cuda")
    expected = weights.cpu()
    store = tensorcas.Store(folder, device_budget=64 * MIB, compression="none")
    stand_in.ignore_stream_waits(True)
    try:
        store.save_async("a", weights).result()
    finally:
        stand_in.ignore_stream_waits(False)
        torch.cuda.synchronize()
    assert not torch.equal(store.load("a", "cpu"), expected)


@pytest.mark.parametrize("device_budget", [None, 64 * MIB])
def test_downloaded_bytes_is_what_crossed_the_bus(folder, device_budget):
    store = tensorcas.Store(folder, device_budget=device_budget)
    state = {"frozen": torch.randn(MIB, device="cuda"), "head": torch.randn(1024, device="cuda")}
    store.save("the self-tests download too", torch.randn(1024, device="cuda"))
    for new in (4 * MIB + 4096, 4096):
        stand_in.take_counters()
        downloaded = store.save_async("a", state).result().downloaded_bytes
        counters = stand_in.take_counters()
        assert new / 2 < downloaded <= new
        assert 0 < counters.bytes_to_host - downloaded < 2000, "for the hashes"
        assert counters.device_wide_waits == 0
        state["head"].add_(1)


def moved():
    counters = stand_in.take_counters()
    return counters.bytes_to_host + counters.bytes_to_device


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_little_more_than_what_is_stored_crosses_the_bus(store, dtype):
    bits = torch.randn(MIB, device="cuda").to(dtype).view(torch.uint8)
    store.save("the self-tests", bits[:4096])
    stored = 0
    for step in range(3):
        bits[step :: 100 * dtype.itemsize] ^= step
        moved()
        result = store.save_async(f"run/{step}", bits.view(dtype)).result()
        assert moved() < 1.1 * result.stored_bytes
        stored += result.stored_bytes
    loaded = store.load("run/2")
    assert moved() < 1.1 * stored
    assert torch.equal(loaded.view(torch.uint8), bits)


def test_host_tensors_are_saved_though_the_gpu_fails(store):
    pinned = torch.ones(3).pin_memory()
    for nth in (1, 2):
        stand_in.fail_call(nth)
        store.save("a", pinned.add_(1))
        assert stand_in.fail_call(0), "the failure has happened"
        assert torch.equal(store.load("a"), pinned)


def test_a_rank_has_a_context_only_on_its_own_gpu(in_new_process):
    output = in_new_process("""
        import threading
        import torch.distributed.checkpoint as dcp
        from tensorcas.dcp import Writer

        def use():
            parking = tensorcas.Store(store.path, device_budget=64 << 20)
            store.save("a", state)
            parking.save_async("b", {"x": state["x"] + 1}).result()
            store.load_into("a", state)
            tensorcas.digest(store.load("b")["x"])
            dcp.async_save(state, storage_writer=Writer(store, "c")).result()

        torch.cuda.set_device(1)
        state = {"x": torch.ones(3, device="cuda"), "pinned": torch.ones(3).pin_memory()}
        thread = threading.Thread(target=use)  # It has chosen no device.
        thread.start()
        thread.join()
        print(store.names(), torch._C._cuda_hasPrimaryContext(0))
    """)
    assert output == "['a', 'b', 'c'] False"
