import concurrent.futures
import ctypes
import os
import pickle
import sys
import threading
from pathlib import Path

import fork_server
import pytest
import tensorcas
import torch


def test_the_snapshot_holds_the_values_at_the_call(folder, device):
    store = tensorcas.Store(folder, host_budget=8 << 20)
    state = {"weights": torch.randn(3_000_000, device=device), "history": []}
    expected, futures = [], []
    for step in range(6):
        expected.append(state["weights"].clone())
        futures.append(store.save_async(f"run/{step}", state))
        state["weights"].mul_(1.001)
        state["history"].append(step)
    del state
    assert not concurrent.futures.wait(futures, timeout=60).not_done
    assert store.names() == [f"run/{step}" for step in range(6)]
    for step, future in enumerate(futures):
        loaded = store.load(f"run/{step}")
        assert torch.equal(loaded["weights"], expected[step])
        assert loaded["history"] == list(range(step))
        assert future.result().address == store.info(f"run/{step}").address


def test_it_is_an_ordinary_future(store):
    called = threading.Event()
    future = store.save_async("a", torch.ones(1_000_000))
    future.add_done_callback(lambda done: called.set())
    assert isinstance(future, concurrent.futures.Future)
    assert not future.cancel()
    assert called.wait(60)
    assert (future.result(1).logical_bytes, future.exception()) == (4_000_000, None)
    later = store.save_async("b", torch.ones(5))
    store.wait()
    assert later.done()


def test_a_callback_may_use_the_store(store):
    nested = concurrent.futures.Future()
    future = store.save_async("a", torch.randn(1_000_000))
    future.add_done_callback(lambda _: nested.set_result(store.save_async("b", 1).result()))
    assert nested.result(60).address == store.info("b").address


def test_a_save_commits_while_another_thread_holds_the_gil(store, folder):
    record = os.fsencode(folder / "log" / f"{1:020}")
    libc = ctypes.PyDLL(None)  # Its calls keep the GIL.
    state = torch.randn(20_000_000)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        future = store.save_async("a", state)
        for _ in range(6000):
            if committed := libc.access(record, os.F_OK) == 0:
                break
            libc.usleep(10_000)
    finally:
        sys.setswitchinterval(interval)
    assert committed
    assert future.result().new_bytes == state.nbytes


def test_bad_arguments_fail_in_the_call(store):
    store.save("run/1", 1)
    with pytest.raises(tensorcas.NotFoundError, match="did you mean 'run/1'"):
        store.save_async("a", 1, parent="run/2")
    with pytest.raises(tensorcas.InvalidArgumentError, match="cannot be a name"):
        store.save_async("", 1)
    with pytest.raises(tensorcas.InvalidArgumentError, match="read-only"):
        tensorcas.Store(store.path, readonly=True).save_async("a", 1)


def test_a_failure_reaches_the_future_or_else_a_load_or_a_wait(store, folder):
    (folder / "packs").touch()
    with pytest.raises(tensorcas.IoError, match="background save of 'a'"):
        store.save_async("a", 1).result()
    assert store.names() == []

    concurrent.futures.wait([store.save_async("b", 1)])
    with pytest.raises(tensorcas.IoError, match="background save of 'b'"):
        store.load("b")
    concurrent.futures.wait([store.save_async("c", 1)])
    with pytest.raises(tensorcas.IoError, match="background save of 'c'"):
        store.wait()
    store.wait()


@pytest.mark.parametrize("how", ["save", "save_async"])
def test_an_unseen_failure_blocks_no_rescue(store, folder, tmp_path, how):
    (folder / "packs").touch()
    concurrent.futures.wait([store.save_async("run/1", 1)])
    (folder / "packs").unlink()
    assert store.latest("run/") is None
    store.prune("run/", keep_last=1), store.gc(), store.check(), store.push(tmp_path / "backup")
    with pytest.raises(tensorcas.IoError, match=r"'run/2' is saved, but .* 'run/1' failed"):
        getattr(store, how)("run/2", 2)
    assert store.load("run/2") == 2


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 1), ("sys.exit(0)", 1), ("sys.exit(3)", 3), ("future.exception()", 0)],
)
def test_a_failed_last_save_fails_the_script(store, folder, ending, status):
    (folder / "packs").touch()
    code = "import sys, tensorcas\nfuture = tensorcas.Store(sys.argv[1]).save_async('a', 1)\n"
    result = fork_server.run("-c", code + "print('buffered')\n" + ending, folder)
    assert (result.returncode, result.stdout) == (status, "buffered\n")
    assert ("background save of 'a' failed" in result.stderr) == (status != 0)


def test_pending_saves_finish_at_exit_and_failures_are_printed(in_new_process, store):
    printed = in_new_process(
        """
        import atexit, multiprocessing, os, pathlib
        os.dup2(1, 2)
        broken = tensorcas.Store(store.path + "-broken")
        pathlib.Path(broken.path, "packs").touch()

        def work(name):
            store.save_async(name, torch.ones(5_000_000))
            broken.save_async(name, 1)

        child = multiprocessing.get_context("fork").Process(target=work, args=["child"])
        child.start()
        child.join()
        print("status", child.exitcode)
        work("main")
        late = torch.randn(20_000_000)
        atexit.register(store.save_async, "from an exit handler", late)
        atexit.register(store.save_async, "so is this", 1)
    """,
        status=1,
    )
    assert "status 1" in printed
    assert store.names() == ["child", "main", "so is this", "from an exit handler"]
    assert printed.count("background save of 'child' failed") == 1
    assert printed.count("background save of 'main' failed") == 1


@pytest.mark.parametrize("value", ["1", "[[] for _ in range(100_000)]"], ids=["core", "pickler"])
def test_a_thread_that_is_saving_when_python_exits_aborts_nothing(in_new_process, store, value):
    in_new_process(f"""
        import threading
        def forever():
            while True:
                store.save("daemon", {value})
        threading.Thread(target=forever, daemon=True).start()
        store.save_async("a", torch.randn(20_000_000))
    """)
    assert "a" in store


def test_a_daemon_thread_that_keeps_saving_does_not_keep_python_alive(in_new_process, store):
    in_new_process("""
        import signal, threading
        busy = threading.Event()
        def forever():
            pending = [store.save_async("daemon", 1) for _ in range(20)]
            while True:
                pending.append(store.save_async("daemon", 1))
                pending.pop(0).result()
                busy.set()
        threading.Thread(target=forever, daemon=True).start()
        busy.wait()
        signal.alarm(60)
    """)
    assert store.load("daemon") == 1


class OpenFiles(torch.utils.data.Dataset):
    def __init__(self, store):
        self.store = store

    def __len__(self):
        return 2

    def __getitem__(self, index):
        held = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
        held += Path("/proc/self/maps").read_text().splitlines()
        return [each for each in held if self.store.path in each], self.store.load("first")


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_forked_workers_hold_nothing_and_may_use_the_store(store):
    store.save("first", 7)
    weights = torch.randn(10_000_000)
    for step in range(4):
        future = store.save_async(f"{step}", weights + step, parent=None)
        loader = torch.utils.data.DataLoader(
            OpenFiles(store), None, num_workers=2, multiprocessing_context="fork", timeout=60
        )
        assert list(loader) == [[[], 7]] * 2
        future.result()
    assert torch.equal(store.load("3"), weights + 3)


def test_a_store_can_be_sent_to_another_process(store):
    store.save("a", 1)
    copy = pickle.loads(pickle.dumps(tensorcas.Store(store.path, readonly=True)))
    assert copy.load("a") == 1
    with pytest.raises(tensorcas.InvalidArgumentError, match="read-only"):
        copy.remove("a")
