"""Whose memory a GPU save reads, when it reads it, and how much it takes from training."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorcas
import torch
import torch.distributed.checkpoint as dcp
from gpus import MIB, background_held, device_memory_limit, on_its_way, side_stream
from tensorcas.dcp import Reader, Writer

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:torch.distributed is")]

SAVERS = {
    "save": lambda store, state: store.save("a", state),
    "save_async": lambda store, state: store.save_async("a", state),
    "dcp.save": lambda store, state: dcp.save(state, storage_writer=Writer(store, "a")),
    "dcp.async_save": lambda store, state: dcp.async_save(state, storage_writer=Writer(store, "a")),
}


@pytest.fixture(autouse=True)
def no_garbage():
    gc.collect()
    torch.cuda.empty_cache()


def finish(outcome):
    if hasattr(outcome, "result"):
        outcome.result()


@pytest.mark.parametrize("how", SAVERS)
@pytest.mark.parametrize("stream", [torch.cuda.current_stream, torch.cuda.Stream])
def test_a_copy_to_pinned_memory_arrives_before_a_save(store, how, stream):
    finish(SAVERS[how](store, {"x": on_its_way(7, stream()).t()}))
    assert store.load("a")["x"].eq(7).all()


@pytest.mark.parametrize("part", [slice(None), slice(0, 1)], ids=["large", "small"])
def test_a_copy_arrives_before_a_numpy_view_is_saved(store, part):
    store.save("a", on_its_way(7).numpy()[part])
    assert (store.load("a") == 7).all()


def test_another_thread_waits_for_a_copy_and_breaks_no_graph_capture(store):
    counter, graph = torch.zeros(1, device="cuda").add_(1), torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as thread:
        pinned = on_its_way(7)
        thread.submit(store.save, "a", pinned).result()
        with torch.cuda.graph(graph):
            counter.add_(1)
            thread.submit(store.save, "b", pinned).result()
    graph.replay()
    assert counter.item() == 2
    assert store.load("a").eq(7).all() and store.load("b").eq(7).all()


def test_a_copy_arrives_before_a_digest():
    expected = torch.full((64, 32), 7.0)
    assert tensorcas.digest(on_its_way(7)) == tensorcas.digest(expected)
    assert tensorcas.digest(on_its_way(7).t()) == tensorcas.digest(expected.t())
    digests = [tensorcas.digest(each.untyped_storage()) for each in (on_its_way(7), expected)]
    assert digests[0] == digests[1]


def test_a_copy_arrives_before_a_recording_keeps_its_input(store):
    pinned = on_its_way(7)
    with tensorcas.capture.record(store, "a") as recording:
        recording.input("x", pinned)
        torch.cuda.synchronize()
        recording.output("y", pinned + 1)
    assert recording.trace.replay()["y"].eq(8).all()


@pytest.mark.parametrize("through_dcp", [False, True])
def test_a_load_into_pinned_memory_comes_after_copies_to_and_from_it(store, through_dcp):
    def load(target):
        if through_dcp:
            dcp.load({"x": target}, storage_reader=Reader(store, "a"))
        else:
            store.load_into("a", {"x": target})

    store.save("a", {"x": torch.ones(64, 32)})
    target = on_its_way(7)
    load(target)
    torch.cuda.synchronize()
    assert target.eq(1).all()

    torch.cuda._sleep(100_000_000)
    uploaded = target.fill_(3).to("cuda", non_blocking=True)
    load(target)
    assert uploaded.eq(3).all()


@pytest.mark.parametrize("how", ["save_async", "dcp.async_save"])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, torch.from_dlpack], ids=["own", "dlpack"])
def test_a_tensor_from_another_stream_may_be_freed_at_once(store, wrap, how):
    state = {"x": wrap(torch.randn(3 * MIB, device="cuda"))}
    expected = state["x"].cpu()
    with background_held():
        with side_stream():
            future = SAVERS[how](store, state)
        state.clear()
        torch.zeros(3 * MIB, device="cuda")  # The allocator would hand out the same memory.
        torch.cuda.current_stream().synchronize()
    future.result()
    assert torch.equal(store.load("a", "cpu")["x"], expected)


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators_work_and_a_pending_save_survives_exit(
    store, in_new_process, monkeypatch, allocator
):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    in_new_process("""
        import warnings
        warnings.simplefilter("error")
        values = torch.arange(600_001, device="cuda")
        store.save("a", values)
        store.load_into("a", values.zero_())
        store.save_async("foreign", torch.from_dlpack(values[1000:]))
        tensorcas.Store(store.path, device_budget=16 << 20, host_budget=16 << 20).save_async(
            "b", values.add_(1)
        )
    """)
    assert torch.equal(store.load("foreign", "cpu"), torch.arange(1000, 600_001))
    assert torch.equal(store.load("b", "cpu"), torch.arange(1, 600_002))


def test_staging_is_pytorchs_memory_within_the_budget(folder):
    tensor = torch.randn(8 * MIB, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    tensorcas.Store(folder, device_budget=8 * MIB).save("a", tensor)
    assert 8 * MIB <= torch.cuda.max_memory_allocated() - before < 10 * MIB
    assert torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("device_budget", [None, 16 * MIB, 256 * MIB])
def test_a_save_follows_its_stream_and_returns_its_memory(folder, device_budget):
    store = tensorcas.Store(folder, device_budget=device_budget)
    with side_stream():
        weights = torch.randn(9 * MIB, device="cuda")
        expected = weights.cpu() + 1
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.cuda._sleep(100_000_000)
        future = store.save_async("a", weights.add_(1))
        assert torch.cuda.memory_allocated() == before
        weights.zero_()
    future.result()
    if device_budget:
        assert torch.cuda.max_memory_allocated() - before < device_budget + 4 * MIB
    assert torch.equal(store.load("a", "cpu"), expected)


@pytest.mark.parametrize("device_budget", [None, 1024 * MIB])
def test_the_next_step_gets_the_memory_that_it_would_have_had(folder, device_budget):
    store = tensorcas.Store(folder, device_budget=device_budget)
    weights = torch.randn(10 * MIB, device="cuda")
    with device_memory_limit(128 * MIB), background_held():
        future = store.save_async("a", weights)
        activations = torch.empty(120 * MIB, dtype=torch.uint8, device="cuda").fill_(1)
        assert activations[-1] == 1
    future.result()
    assert torch.equal(store.load("a"), weights)


def test_the_bases_of_deltas_wait_in_the_cache_until_training_needs_their_memory(store):
    weights = torch.randn(MIB, device="cuda")

    def sends_only_deltas(step):
        weights[::1000] += 1
        return store.save(f"run/{step}", weights).downloaded_bytes < weights.nbytes / 100

    with device_memory_limit(128 * MIB):
        before = torch.cuda.memory_allocated()
        assert not sends_only_deltas(1)
        assert torch.cuda.memory_allocated() == before
        torch.ones(32 * MIB, dtype=torch.uint8, device="cuda")
        assert sends_only_deltas(2)
        torch.ones(120 * MIB, dtype=torch.uint8, device="cuda")
    sends_only_deltas(3)  # It depends on where the driver puts new memory, and what that holds.
    assert sends_only_deltas(4)
    assert torch.equal(store.load("run/4"), weights)


@pytest.mark.parametrize("room", [0, 4 * MIB])
def test_a_full_gpu_still_saves_and_loads(store, room):
    weights = torch.randn(5 * MIB, device="cuda")
    expected = weights.cpu()
    with device_memory_limit(room):
        store.save("a", weights)
        store.save_async("b", weights.add_(1)).result()
        assert tensorcas.digest(weights) == tensorcas.digest(expected + 1)
        store.load_into("a", weights)
    assert torch.equal(weights.cpu(), expected)
    assert torch.equal(store.load("b", "cpu"), expected + 1)
