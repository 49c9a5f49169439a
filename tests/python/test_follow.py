import collections
import contextlib
import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorcas
import torch
from drifting import CHUNK, Trainer, digests, drift, new_model
from pack_files import packs_in, ruin
from tensorcas._urls import Storage

STEPS = 7


class Traffic:
    """Watches the requests of the stores that have been opened with open()."""

    def __init__(self, monkeypatch, url):
        self.url, self.requests, self.bytes = url, [], 0
        self.before_request = lambda: None
        self._watched = set()
        for method in ("size", "get", "read", "put", "put_if_absent", "list", "remove"):
            monkeypatch.setattr(Storage, method, self._watching(getattr(Storage, method)))

    def open(self, folder):
        return tensorcas.Store(self.url, index_dir=folder / "follower", retry_seconds=0)

    def _watching(self, method):
        def request(storage, name, *arguments):
            if storage.retry_seconds:
                return method(storage, name, *arguments)
            self.requests.append(name)
            self.before_request()
            answer = method(storage, name, *arguments)
            self.bytes += len(answer) if isinstance(answer, bytes) else 0
            return answer

        return request


def refuse():
    raise tensorcas.IoError(errno.EAGAIN, "connection refused")


@pytest.fixture
def trainer(store):
    trainer = Trainer(store)
    trainer.save()
    return trainer


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A trainer and a follower on different hosts, with the follower up to date."""
    traffic = Traffic(monkeypatch, f"memory://{tmp_path.name}")
    trainer = Trainer(tensorcas.Store(traffic.url))
    trainer.save()
    model = new_model(seed=1)
    with traffic.open(tmp_path).follow("run/", model, key="model", poll_seconds=0) as follower:
        next(follower)
        yield trainer, follower, model, traffic


def test_each_update_is_exact_and_reads_what_the_step_stored(store, trainer, device):
    model = new_model(seed=1).to(device)
    stored = trainer.size
    for update in store.follow("run/", model, key="model"):
        assert (update.name, update.meta) == (f"run/{trainer.step}", {"step": trainer.step})
        assert trainer.is_in(model)
        assert 0.2 * stored < update.read_bytes <= stored
        if trainer.step == STEPS:
            break
        stored = trainer.save()


@pytest.mark.parametrize("width", [512, 1280], ids=["twinned", "with parity"])
def test_a_follower_downloads_no_more_than_the_step_stored(tmp_path, monkeypatch, width):
    traffic = Traffic(monkeypatch, f"memory://{tmp_path.name}")
    trainer, model = Trainer(tensorcas.Store(traffic.url), width), new_model(width, seed=1)
    trainer.save()
    follower = traffic.open(tmp_path).follow("run/", model, key="model")
    next(follower)
    for _ in range(STEPS - 1):
        stored, traffic.bytes = trainer.save(), 0
        update = next(follower)
        assert trainer.is_in(model)
        assert 0.95 * traffic.bytes <= update.read_bytes <= traffic.bytes <= 1.2 * stored


def test_a_fetch_only_reads_and_applying_needs_no_store(bucket):
    trainer, follower, model, traffic = bucket
    before, version = digests(model.state_dict()), model[0].weight._version
    trainer.save()
    with ThreadPoolExecutor() as pool:
        update = pool.submit(follower.fetch).result()
    assert (digests(model.state_dict()), model[0].weight._version) == (before, version)
    traffic.requests.clear()
    update.apply()
    assert trainer.is_in(model) and model[0].weight._version > version
    assert not traffic.requests
    assert follower.fetch(timeout=0) is None


def test_a_fetch_that_fails_at_any_request_changes_nothing(bucket):
    trainer, follower, model, traffic = bucket
    before = digests(model.state_dict())
    trainer.save()
    for last in range(1, 100):
        traffic.requests.clear()
        traffic.before_request = lambda last=last: len(traffic.requests) >= last and refuse()
        with contextlib.suppress(tensorcas.IoError):
            update = follower.fetch(timeout=0)
            break
        assert digests(model.state_dict()) == before
    update.apply()
    assert last > 3 and trainer.is_in(model)


def test_it_waits_out_an_outage_and_says_so_once(bucket):
    trainer, follower, model, traffic = bucket
    trainer.save()
    traffic.requests.clear()
    traffic.before_request = lambda: 3 < len(traffic.requests) < 12 and refuse()
    with pytest.warns(RuntimeWarning, match="connection refused.*keeps trying") as caught:
        next(follower)
    assert len(caught) == 1 and trainer.is_in(model)


def test_an_idle_follower_only_looks_for_the_next_record_or_at_its_fence(bucket):
    _, follower, _, traffic = bucket
    traffic.requests.clear()
    traffic.before_request = lambda: len(traffic.requests) == 32 and follower.close()
    assert list(follower) == []
    folders = collections.Counter(name.split("/")[0] for name in traffic.requests)
    assert folders == {"log": 22, "summaries": 8, "spare-log": 2}


@pytest.mark.parametrize("timeout", [0, None])
def test_it_notices_records_that_came_and_went_between_two_polls(bucket, timeout):
    trainer, follower, model, _ = bucket
    for number in range(40):
        trainer.store.update_meta("run/1", {"number": number})
    trainer.save()
    trainer.store.prune("run/", keep_last=1)
    trainer.store.gc()
    follower.fetch(timeout).apply()
    assert trainer.is_in(model)


def test_it_goes_on_to_the_next_when_gc_takes_the_checkpoint_at_any_request(bucket):
    trainer, follower, model, traffic = bucket
    lock = threading.Lock()

    def overtake():
        with lock:
            if len(traffic.requests) >= last and trainer.step == step:
                trainer.state["1.weight"].normal_()
                trainer.save()
                trainer.store.prune("run/", keep_last=1)
                trainer.store.gc(grace=0)

    skipped = 0
    for last in range(1, 18, 2):  # noqa: B007
        trainer.state["1.weight"].normal_()
        trainer.state["0.weight"].normal_()
        trainer.save()
        step, expected = trainer.step, {trainer.step: digests(trainer.state)}
        traffic.requests.clear()
        traffic.before_request = overtake
        update = next(follower)
        expected[trainer.step] = digests(trainer.state)
        assert digests(model.state_dict()) == expected[update.meta["step"]]
        skipped += update.meta["step"] > step
    assert skipped > 2


def test_a_damaged_checkpoint_is_an_error_that_changes_nothing(store, trainer, folder):
    model = new_model(seed=1)
    follower = store.follow("run/", model, key="model")
    next(follower)
    before, packs = digests(model.state_dict()), packs_in(folder)
    trainer.save()
    ruin(*set(packs_in(folder)) - set(packs), 3000)
    with pytest.raises(tensorcas.CorruptError):
        next(follower)
    assert digests(model.state_dict()) == before
    trainer.state["0.weight"].normal_()
    trainer.state["1.weight"].normal_()
    trainer.save()
    assert next(follower).name == "run/3" and trainer.is_in(model)


def test_it_skips_steps_and_follows_a_restarted_trainer(store, trainer):
    model = new_model(seed=1)
    follower = store.follow("run/", model, key="model")
    next(follower)
    stored = sum(trainer.save() for _ in range(4))
    update = next(follower)
    assert update.name == "run/5" and update.read_bytes <= stored and trainer.is_in(model)

    store.load_into("run/2", trainer.model, key="model")
    for name in ("run/3", "run/3"):
        trainer.save(name)
        assert next(follower).name == name and trainer.is_in(model)
    store.update_meta("run/3", {"reward": 1})
    store.save("other/1", torch.ones(1))
    assert follower.fetch(timeout=0) is None


@pytest.mark.parametrize("key", ["0.weight", "1.weight"], ids=["frozen", "trained"])
@pytest.mark.parametrize("when", ["before the fetch", "after the fetch", "moved"])
def test_a_target_that_someone_changed_comes_out_right(store, trainer, device, key, when):
    model = new_model(seed=1).to(device)
    follower = store.follow("run/", model, key="model")
    next(follower)
    trainer.save(keys=["1.weight"])
    update = None if when == "before the fetch" else follower.fetch()
    weight = model.get_parameter(key)
    if when == "moved":
        weight.data = weight.data.clone()
    else:
        weight.data[300, 3] += 1
    update = update or follower.fetch()
    update.apply()
    assert trainer.is_in(model)
    assert update.read_bytes < CHUNK


def test_without_a_target_it_gives_the_changed_tensors_by_name(store, trainer):
    follower, server = store.follow("run/", key="model"), {}

    def load_weights(weights):
        server.update({name: tensor.clone() for name, tensor in weights})

    load_weights(next(follower).changed.items())
    assert trainer.is_in(server)
    stored = trainer.save(keys=["1.weight", "0.bias"])
    update = next(follower)
    assert list(update.changed) == ["0.bias", "1.weight"] and update.read_bytes <= stored
    load_weights(update.changed.items())
    assert trainer.is_in(server)


def test_tensors_may_be_untied_resized_and_added_when_there_is_no_target(store):
    follower, tied = store.follow("run/"), torch.randn(64)
    states = [
        {"embed": tied, "head": tied},
        {"embed": tied + 1, "head": tied + 2},
        {"embed": torch.randn(8, 16).t(), "head": tied, "new": torch.ones(0)},
    ]
    for step, state in enumerate(states):
        store.save(f"run/{step}", state)
        torch.testing.assert_close(next(follower).changed, state, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["cast", "transposed", "hooked", "meta"])
def test_a_target_of_any_kind_reads_only_the_deltas(store, trainer, kind):
    model = new_model(seed=1)
    if kind == "cast":
        model.float()
    elif kind == "transposed":
        model[1].weight.data = model[1].weight.t().contiguous().t()
    elif kind == "hooked":
        model.register_load_state_dict_post_hook(lambda *_: None)
    else:
        model.to("meta")
    follower = store.follow("run/", model, key="model", cast=True)
    next(follower)
    for _ in range(STEPS - 1):
        stored, before = trainer.save(), digests(model.state_dict())
        update = follower.fetch()
        assert digests(model.state_dict()) == before
        update.apply()
        assert trainer.is_in({key: each.bfloat16() for key, each in model.state_dict().items()})
        assert update.read_bytes <= stored and update.changed.keys() == trainer.state.keys()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "float32", "float64", "int64"])
def test_sparse_and_dense_changes_of_any_width_arrive_exactly(store, dtype):
    dtype, generator = getattr(torch, dtype), torch.Generator().manual_seed(0)
    saved = torch.randn((CHUNK + 4000) // dtype.itemsize, generator=generator).mul(99).to(dtype)
    target, elements = torch.zeros_like(saved), saved.view(torch.uint8).view(len(saved), -1)
    follower = store.follow("run/", target)
    for step, share in enumerate([0, 0.001, 0.002, 0.001, 0.002, 0.05, 0.6]):
        chosen = torch.rand(len(saved), generator=generator) < share
        chosen[[0, -1]] = True
        elements[chosen, 0] ^= 1
        elements[chosen, -1] ^= 0x80
        store.save(f"run/{step}", saved)
        if step != 3:  # The next update then has two deltas.
            read_bytes = next(follower).read_bytes
            assert torch.equal(target.view(torch.uint8), saved.view(torch.uint8))
            assert not 0 < share < 0.01 or read_bytes < CHUNK / 20


@pytest.mark.parametrize("kind", ["compiled", "ddp", "inference", "inference with a hook"])
def test_it_follows_into_a_module_as_servers_prepare_it(store, trainer, kind, request):
    with torch.inference_mode(kind.startswith("inference")):
        served = model = new_model(seed=1)
    if kind == "compiled":
        served = torch.compile(model, backend="eager")
    elif kind == "ddp":
        request.getfixturevalue("mesh")
        served = torch.nn.parallel.DistributedDataParallel(model.requires_grad_(), init_sync=False)
    elif kind == "inference with a hook":
        model.register_load_state_dict_post_hook(lambda *_: None)
    follower, inputs, stored = store.follow("run/", served, key="model"), torch.ones(512), CHUNK**2
    for _ in range(3):
        assert next(follower).read_bytes <= stored and trainer.is_in(model)
        with torch.inference_mode():
            assert torch.equal(served(inputs.bfloat16()), trainer.model(inputs.bfloat16()))
        stored = trainer.save()


def test_a_loop_within_autocast_computes_with_the_new_weights(store, trainer):
    model, inputs = new_model(seed=1).float().requires_grad_(), torch.ones(512).bfloat16()
    follower = store.follow("run/", model, key="model", cast=True)
    with torch.autocast("cpu"):
        for _ in range(2):
            next(follower)
            assert torch.equal(model(inputs), trainer.model(inputs))
            trainer.save()


def test_tied_weights_stay_tied_when_the_trainer_saves_them_apart(store):
    model = torch.nn.Sequential(torch.nn.Embedding(900, 512), torch.nn.Linear(512, 900, False))
    model[1].weight = model[0].weight
    follower, weight = store.follow("run/", model.bfloat16()), torch.randn(900, 512).bfloat16()
    for step in range(3):
        drift([weight], step)
        saved = store.save(f"run/{step}", {"0.weight": weight, "1.weight": weight.clone()})
        assert next(follower).read_bytes <= saved.stored_bytes
        assert model[1].weight is model[0].weight and torch.equal(model[0].weight, weight)


def test_tensors_that_trade_names_after_the_fetch_come_out_right(store):
    saved, first, second = {"a": torch.ones(4), "b": torch.zeros(4)}, torch.rand(4), torch.rand(4)
    store.save("run/1", saved)
    target = {"a": first, "b": second}
    update = store.follow("run/", target).fetch()
    target.clear()
    target.update(b=first, a=second)
    update.apply()
    torch.testing.assert_close(target, saved)


def test_it_says_that_its_store_is_gone_and_goes_on_when_one_is_back(store, trainer, folder):
    model = new_model(seed=1)
    follower = store.follow("run/", model, key="model")
    next(follower)
    trainer.save()
    moved = folder.rename(folder.with_name("moved"))
    with (
        pytest.warns(RuntimeWarning, match="is gone; put it back"),
        pytest.raises(tensorcas.IoError, match="is gone"),
    ):
        follower.fetch(timeout=0.5)
    assert not folder.exists()
    moved.rename(folder)
    assert next(follower).read_bytes < CHUNK and trainer.is_in(model)

    shutil.rmtree(folder)
    trainer = Trainer(tensorcas.Store(folder))
    trainer.save()
    assert next(follower).name == "run/1" and trainer.is_in(model)


def test_what_is_beyond_the_host_budget_is_read_again(folder, trainer):
    model = new_model(seed=1).float()
    store = tensorcas.Store(folder, host_budget=trainer.size // 2)
    follower = store.follow("run/", model, key="model", cast=True)
    everything = next(follower).read_bytes
    trainer.save()
    assert 0.4 < next(follower).read_bytes / everything < 0.7


def test_views_that_overlap_get_what_copying_in_order_leaves(store):
    first, second = torch.randn(2, CHUNK)
    store.save("run/1", {"first": first, "second": second})
    memory = torch.cat([first[: CHUNK // 2], second])
    next(store.follow("run/", {"first": memory[:CHUNK], "second": memory[CHUNK // 2 :]}))
    assert torch.equal(memory, torch.cat([first[: CHUNK // 2], second]))


@pytest.fixture
def mesh():
    """This process as rank 1 of 4. A follower needs no collective."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
    yield torch.distributed.init_device_mesh("cpu", (4,))
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("dimension", [0, 1])
def test_a_sharded_follower_reads_only_its_part(store, mesh, dimension):
    from torch.distributed.tensor import Shard, zeros

    trainer = Trainer(store, width=1500)
    whole = trainer.state["1.weight"]
    trainer.save()
    shard = zeros(whole.shape, dtype=whole.dtype, device_mesh=mesh, placements=[Shard(dimension)])
    follower = store.follow("run/", {"1.weight": shard}, key="model", strict=False)
    share = 0.3 if dimension == 0 else 1  # Every chunk has some of each block of columns.
    assert next(follower).read_bytes < share * 0.7 * whole.nbytes
    for _ in range(STEPS - 1):
        stored = trainer.save(keys=["1.weight"])
        assert next(follower).read_bytes <= share * stored
        assert torch.equal(shard.to_local(), whole.chunk(4, dimension)[1])

    store.save("run/9", {"model": {"1.weight": torch.cat([whole, whole])}})
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"saved with \(9000, 1500\)"):
        next(follower)


def test_an_fsdp_module_gets_its_shards_and_drops_its_gathered_weights(store, trainer, mesh):
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(new_model(seed=1), mesh=mesh)
    follower = store.follow("run/", model, key="model")
    for _ in range(2):
        model.unshard()
        next(follower)
        for key, shard in model.named_parameters():
            assert torch.equal(shard.to_local(), trainer.state[key].chunk(4)[1])
        trainer.save()


def test_it_waits_for_the_weights_of_a_folder(store):
    target = torch.zeros(4)
    follower = store.follow("run/", target)
    for step in (1, 2):
        store.save(f"run/step-{step}/optimizer", {"lr": 1})
        assert follower.fetch(timeout=0) is None
        store.save(f"run/step-{step}/model", torch.full((4,), float(step)))
        assert next(follower).name == f"run/step-{step}" and target[0] == step
    for name in ("3/actor", "3/critic", "4/actor", "4/critic"):
        store.save(f"run/step-{name}", target)
    with pytest.raises(tensorcas.NotFoundError, match="save those as 'run/step-3/model'"):
        next(follower)


def test_mistakes_get_a_clear_error(store, trainer):
    model = new_model(seed=1)
    with pytest.raises(tensorcas.InvalidArgumentError, match="under 'model', which key="):
        next(store.follow("run/", model))
    with pytest.raises(tensorcas.NotFoundError, match="did you mean 'model'"):
        next(store.follow("run/", model, key="modle"))
    with pytest.raises(tensorcas.InvalidArgumentError, match="need a target"):
        store.follow("run/", cast=True)

    follower = store.follow("run/", model, key="model")
    void, update = follower.fetch(), follower.fetch()
    update.apply()
    for each in (void, update):
        with pytest.raises(tensorcas.InvalidArgumentError, match="apply each update once"):
            each.apply()


def test_closing_ends_a_wait_and_leaves_a_meta_module_without_memory(store, trainer):
    follower = store.follow("nothing/", new_model())
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(follower.fetch)
        follower.close()
        assert waiting.result() is None

    model = new_model().to("meta")
    with store.follow("run/", model, key="model") as follower:
        follower.fetch()
    assert model[0].weight.is_meta
