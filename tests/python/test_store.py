"""Names, metadata, errors and the store's behaviour in a process."""

import errno
import math
import os
import threading
from datetime import UTC, datetime

import numpy as np
import pytest
import tensorcas
import torch
from pack_files import content_size, ruin


def test_results_count_logical_new_and_stored_bytes(store, folder, device):
    weights = torch.randn(1 << 20, device=device).bfloat16()
    first = store.save("a", {"w": weights, "tied": weights, "copy": weights.clone()})
    assert (first.logical_bytes, first.new_bytes) == (4 << 20, 2 << 20)
    assert first.stored_bytes == sum(p.stat().st_size for p in (folder / "packs").iterdir())
    assert content_size(first.stored_bytes) < 0.68 * first.new_bytes

    weights[0] += 1
    assert store.save("b", {"w": weights}).new_bytes == 256 << 10
    stats = store.stats()
    assert (stats.snapshots, stats.logical_bytes, stats.packs) == (2, 6 << 20, 2)


def test_compression_can_be_turned_off(folder):
    result = tensorcas.Store(folder, compression="none").save("a", torch.arange(1e6))
    assert result.stored_bytes > result.new_bytes == 4_000_000


def test_names_are_text_in_the_order_of_saving(store, folder):
    names = ["run/9", "run/10", "../../escape", "/abs", "RUN/9", "two\nlines", "權重", "x" * 4096]
    for name in names:
        store.save(name, name)
    assert store.names() == names
    assert [store.load(name) for name in names] == names
    assert (store.names("run/"), store.latest("run/")) == (["run/9", "run/10"], "run/10")
    assert store.latest("absent") is None
    assert sorted(os.listdir(folder.parent)) == ["store"]  # noqa: PTH208

    store.remove("run/10")
    assert "run/10" not in store
    assert "run/9" in store
    assert 9 not in store


def test_info_describes_without_loading(store):
    weight = torch.ones(2, 3)
    meta = {"loss": torch.tensor(1.5), "lr": np.float32(0.5), "tags": ("a",), "bad": math.nan}
    result = store.save("a", {"model": {"w": weight, "tied": weight}, "l": [weight.t()]}, meta=meta)
    info = store.info("a")
    assert (info.name, info.address, info.logical_bytes) == ("a", result.address, 24)
    assert info.meta == {"loss": 1.5, "lr": 0.5, "tags": ["a"], "bad": None}
    assert abs((datetime.now(UTC) - info.saved_at).total_seconds()) < 600
    assert {t.key: (t.dtype, t.shape, t.device, t.alias_group) for t in info.tensors} == {
        ("model", "w"): ("float32", (2, 3), "cpu", 0),
        ("model", "tied"): ("float32", (2, 3), "cpu", 0),
        ("l", 0): ("float32", (3, 2), "cpu", 0),
    }


def test_a_missing_name_suggests_near_ones(store):
    with pytest.raises(tensorcas.NotFoundError, match="it has no snapshots"):
        store.load("a")
    store.save("run1/step-100", 1)
    for method in (store.load, store.info, store.remove):
        with pytest.raises(KeyError, match=r"^there is no .* did you mean 'run1/step-100'\?"):
            method("run1/step-1000")
    with pytest.raises(TypeError, match=r"latest\(\) gives None"):
        store.load(store.latest("run2/"))


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("name", "value", "meta", "message"),
    [
        ("", lambda: 1, None, "cannot be a name"),
        ("\ud800", lambda: 1, None, "not valid Unicode"),
        ("a", lambda: {"f": lambda: 1}, None, "cannot be pickled"),
        ("a", lambda: {"lock": threading.Lock()}, None, "cannot be pickled"),
        ("a", lambda: {"w": freed()}, None, "'w'.*freed or resized"),
        ("a", lambda: 1, {"x": object()}, "JSON values"),
    ],
)
def test_a_bad_save_changes_nothing(store, name, value, meta, message):
    store.save("a", "before")
    before = store.stats()
    with pytest.raises(tensorcas.InvalidArgumentError, match=message):
        store.save(name, value(), meta=meta)
    assert (store.load("a"), store.stats()) == ("before", before)


@pytest.mark.parametrize("option", [{"compression": "lz4"}, {"threads": 0}, {"host_budget": -1}])
def test_bad_options_are_refused_before_creating_anything(folder, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        tensorcas.Store(folder, **option)
    assert not folder.exists()


def test_other_folders_and_newer_formats_are_refused_untouched(folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(tensorcas.FormatError, match=r"notes\.txt"):
        tensorcas.Store(folder)
    (folder / "config").write_text('{"format": "tensorcas", "version": 99}')
    with pytest.raises(tensorcas.FormatError, match=r"version 99.*upgrade"):
        tensorcas.Store(folder)
    assert sorted(p.name for p in folder.iterdir()) == ["config", "notes.txt"]


@pytest.mark.parametrize("inner", ["run", "run/deeper", "packs", "log", "summaries"])
@pytest.mark.parametrize("readonly", [False, True])
def test_no_store_is_made_inside_another(store, folder, inner, readonly):
    store.save("run/step-1", 1)
    before = sorted(folder.rglob("*"))
    with pytest.raises(tensorcas.FormatError, match=f"inside the store '{folder}';.* '{inner}'"):
        tensorcas.Store(folder / inner, readonly=readonly)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("inner", ["run", "packs", "summaries"])
def test_a_store_that_is_inside_another_already_opens_and_outlives_gc(store, folder, inner):
    first_place = folder.with_name("apart")
    tensorcas.Store(first_place).save("inner", 1)
    first_place.rename(folder / inner)
    store.save("outer", torch.randn(1 << 20))
    store.save("small", 2)
    for name in store.names():
        store.remove(name)
    assert store.gc().freed_bytes > 1 << 20 and store.repair().check.ok
    nested = tensorcas.Store(folder / inner)
    assert nested.load("inner") == 1 and nested.check(deep=True).ok


def test_a_store_stays_put_and_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = tensorcas.Store("a/b")
    monkeypatch.chdir("/")
    store.save("x", 1)
    moved = (tmp_path / "a/b").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert tensorcas.Store(moved, readonly=True).load("x") == 1
    assert tensorcas.Store(moved).path == str(moved)


def test_damage_beyond_parity_raises(store, folder):
    store.save("a", torch.randn(100_000))
    (pack,) = (folder / "packs").iterdir()
    ruin(pack, 1000)
    with pytest.raises(tensorcas.CorruptError, match=pack.name):
        store.load("a")


def test_a_failing_disk_raises_an_os_error_and_leaves_no_trace(store, folder, in_new_process):
    store.save("a", 1)
    before = sorted((folder / "packs").iterdir())
    output = in_new_process("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))
        try:
            store.save("a", torch.randn(5 << 20))
        except tensorcas.IoError as error:
            print(error.errno, isinstance(error, OSError))
    """)
    assert output == f"{errno.EFBIG} True"
    assert (store.load("a"), sorted((folder / "packs").iterdir())) == (1, before)


def test_other_threads_run_and_ctrl_c_cancels(store, in_new_process):
    # The second thread can only see the pack, and send the signal, if the GIL is free.
    output = in_new_process("""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        def interrupt():
            while not os.path.exists(sys.argv[1] + "/packs"):
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        weights = torch.empty(100 << 20).uniform_()
        threading.Thread(target=interrupt).start()
        try:
            store.save("a", weights)
        except KeyboardInterrupt:
            print(store.names(), os.listdir(sys.argv[1] + "/packs"))
    """)
    assert output == "[] []"


def test_threads_share_a_store_and_leave_no_file_open(store):
    def work(worker):
        for step in range(5):
            store.save(f"{worker}/{step}", torch.full((1000,), step))
            results.append(store.load(f"{worker}/{step}")[0].item() == step)

    results = []
    open_files = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 20
    assert len(os.listdir("/proc/self/fd")) <= open_files  # noqa: PTH208


def test_data_loader_workers_can_use_the_parents_store(store):
    for i in range(4):
        store.save(str(i), torch.full((100_000,), i))
    loader = torch.utils.data.DataLoader(
        store.names(),
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda names: store.load(names[0])[0].item(),
    )
    assert list(loader) == [0, 1, 2, 3]
