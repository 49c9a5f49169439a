"""Reading a part: single tensors, slices, globs, and one file or folder of an import."""

from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import safetensors
import safetensors.torch
import tensorcas
import torch
from fsspec.implementations.memory import MemoryFileSystem
from test_cli import run

INDICES = [
    (),
    ...,
    3,
    -1,
    slice(2, 5),
    slice(None, None, 3),
    slice(5, 2),
    slice(-3, 99),
    (slice(None), 2),
    (..., slice(1, None, 2)),
    (1, 2, 3),
    (None, slice(1, 4), ..., None, 0),
    torch.tensor(2),
]


def test_it_has_the_habits_of_safe_open(store, tmp_path):
    state = {"b.weight": torch.randn(6, 4).bfloat16(), "a": torch.tensor(3), "e": torch.ones(0, 2)}
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    store.save("a", state, meta={"loss": 1})
    with store.open("a") as ours, safetensors.safe_open(tmp_path / "a.safetensors", "pt") as theirs:
        assert (ours.keys(), ours.metadata()) == (list(state), {"loss": 1})
        for key in state:
            torch.testing.assert_close(ours.get_tensor(key), theirs.get_tensor(key))
            a, b = ours.get_slice(key), theirs.get_slice(key)
            assert (a.get_shape(), a.get_dtype()) == (b.get_shape(), b.get_dtype())
            assert torch.equal(a[...], state[key])
    with pytest.raises(tensorcas.InvalidArgumentError, match="closed"):
        a[...]


def test_slices_agree_with_pytorch_for_any_strides(store):
    block = torch.randn(7, 6, 5)
    state = {
        "plain": block,
        "permuted": torch.randn(5, 7, 6).permute(1, 2, 0),
        "view": torch.randn(9, 8, 11)[1:8, 2:, ::2],
        "expanded": block[0].expand(7, 6, 5),
        "conjugate": torch.complex(block, block).conj(),
        "wide": torch.randn(7, 6, 30_000),
    }
    store.save("a", state)
    with store.open("a") as file:
        for key, tensor in state.items():
            for index in INDICES:
                assert torch.equal(file.get_slice(key)[index], tensor[index]), (key, index)


def test_a_slice_larger_than_its_scratch_memory(store):
    tensor = torch.arange(5 * 2**20, dtype=torch.int32).view(-1, 1024)
    store.save("a", {"w": tensor})
    with store.open("a") as file:
        assert torch.equal(file.get_slice("w")[:, 5:9], tensor[:, 5:9])


def test_keys_are_spelt_as_elsewhere_and_nothing_is_run(store):
    with pytest.warns(tensorcas.UnsafeWarning):
        store.save("a", {"model": {"0.w": torch.ones(2)}, "hook": print, "l": [torch.zeros(1)]})
    with store.open("a") as file:
        assert list(file) == ["model/0.w", "l/0"]
        for key in "model/0.w", "model.0.w", ("model", "0.w"):
            assert file.get_tensor(key).tolist() == [1, 1]
        with pytest.raises(tensorcas.NotFoundError, match=r"did you mean 'model/0\.w'"):
            file.get_tensor("model/0.v")
        with pytest.raises(tensorcas.InvalidArgumentError, match="not a dense tensor"):
            file.get_slice("hook")
        for index, error in (
            (2, IndexError),
            ((0, 0), IndexError),
            ([0], TypeError),
            (True, TypeError),
            (slice(None, None, -1), ValueError),
        ):
            with pytest.raises(error):
                file.get_slice("model/0.w")[index]
    with store.open("a", key="model") as file:
        assert list(file.get_tensors()) == ["0.w"]


def test_threads_share_it_and_it_outlives_its_name(store):
    tensor = torch.randn(64, 5000)
    store.save("a", {"w": tensor})
    with store.open("a") as file, ThreadPoolExecutor(4) as pool:
        store.save("a", {"w": torch.zeros(1)})
        store.gc()
        rows = file.get_slice("w")
        assert torch.equal(torch.stack(list(pool.map(rows.__getitem__, range(64)))), tensor)


def test_a_forked_worker_reads_on(in_new_process):
    code = """
        import os
        store.save("a", {"w": torch.arange(6)})
        with store.open("a") as file:
            rows = file.get_slice("w")
            if (child := os.fork()) == 0:
                os._exit(rows[5].item())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), rows[2].item())
    """
    assert in_new_process(code) == "5 2"


class CountingBucket(MemoryFileSystem):
    protocol = "counting"
    served = 0

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("counting://"))

    def cat_file(self, *arguments, **options):
        data = super().cat_file(*arguments, **options)
        CountingBucket.served += len(data)
        return data


def test_rows_cost_a_bucket_only_their_chunks(tmp_path):
    fsspec.register_implementation("counting", CountingBucket, clobber=True)
    store = tensorcas.Store(f"counting://{tmp_path.name}")
    tensor = torch.randn(4096, 1024)  # 64 chunks.
    store.save("a", {"w": tensor})
    for index, chunks in (slice(1000, 1010), 1), (slice(0, None, 2048), 2):
        before = CountingBucket.served
        with store.open("a") as file:
            assert torch.equal(file.get_slice("w")[index], tensor[index])
            assert file.read_bytes == tensor[index].nbytes
        # Reading the tensor's metadata fetches up to 320 KiB around it.
        assert 0.7 * chunks < (CountingBucket.served - before) / 2**18 < chunks + 1.5


def test_a_loop_over_rows_reads_each_chunk_once(store, folder):
    flat = torch.randn(12 * 70_001)
    state = {f"w{i}": part.view(-1, 1) for i, part in enumerate(flat.chunk(12))}
    store.save("a", state)
    with store.open("a") as file:
        for start in 0, 60_000, 69_000:  # More chunks than it keeps, and rows across their ends.
            for key, tensor in state.items():
                rows = slice(start, start + 9000)
                assert torch.equal(file.get_slice(key)[rows], tensor[rows])
        for pack in (folder / "packs").iterdir():
            pack.chmod(0o644)
            pack.write_bytes(b"")
        file.get_slice("w11")[-2].zero_()
        assert torch.equal(file.get_slice("w11")[-2], flat[-2:-1])
        with pytest.raises(tensorcas.CorruptError):
            file.get_slice("w0")[0]
        assert torch.equal(file.get_slice("w11")[-3], flat[-3:-2])


def test_globs(store):
    keys = ["layers.3.w", "layers.3.b", "layers.30.w", "odd[1]", "odd1"]
    cycle = {}
    cycle["self"] = cycle
    store.save("a", {"model": dict.fromkeys(keys, torch.ones(1)), "cycle": cycle, "step": 1})

    def found(*globs):
        return list(store.load("a", keys=globs)["model"])

    assert found("model/layers.3.*") == found("model.layers.?.[bw]") == keys[:2]
    assert found("*.w", "model/odd[1]") == ["layers.3.w", "layers.30.w", "odd[1]"]
    assert found("mod*") == keys
    with pytest.raises(tensorcas.NotFoundError, match=r"no key 'model/layer\.\*'"):
        store.load("a", keys=["model/layer.*"])


@pytest.fixture
def imported(store, tmp_path):
    root = tmp_path / "in"
    for folder in "logs/deep", "logs/empty", "model/tokenizer", "step-5":
        (root / folder).mkdir(parents=True)
    for path in "a.txt", "logs/deep/b\\c", "model/config.json", "model/tokenizer/vocab":
        (root / path).write_text(path)
    safetensors.torch.save_file({"w": torch.randn(99)}, root / "model/model.safetensors")
    for path in "logs/last.pt", "step-5/model.pt", "step-5/optimizer.pt":
        torch.save(torch.randn(9), root / path)
    root.chmod(0o700)
    store.import_path(root, "in")
    return root


def contents(root):
    return {
        str(path.relative_to(root)): path.is_file() and path.read_bytes()
        for path in root.rglob("*")
    }


def test_one_file_of_an_import(store, folder, imported):
    files = {path: data for path, data in contents(imported).items() if data}
    assert store.files("in") == sorted(files)
    for path, data in files.items():
        assert store.read_file("in", path) == data
    assert store.read_file("in/model/", "./config.json") == b"model/config.json"
    assert store.read_file("in/logs/last.pt", "last.pt") == files["logs/last.pt"]
    assert run("cat", folder, "in/model", "tokenizer/vocab") == "model/tokenizer/vocab"
    assert run("files", folder, "in/step-5") == "model.pt\noptimizer.pt\n"
    store.save("live", torch.ones(1))
    for name, path, error, message in (
        ("in/model", "confg.json", tensorcas.NotFoundError, r"did you mean 'config\.json'"),
        ("in/model", "../a.txt", tensorcas.NotFoundError, "has no file"),
        ("in", "logs", tensorcas.InvalidArgumentError, "is a folder"),
        ("live", "a", tensorcas.InvalidArgumentError, "was not imported"),
        ("im", "a.txt", tensorcas.NotFoundError, "did you mean 'in'"),
    ):
        with pytest.raises(error, match=message):
            store.read_file(name, path)


@pytest.mark.parametrize("part", ["logs", "logs/deep/", "model/tokenizer", "step-5"])
def test_a_sub_folder_is_exported_alone_and_stays_private(store, imported, tmp_path, part):
    store.export(f"in/{part}", tmp_path / "out")
    assert contents(tmp_path / "out") == contents(imported / part)
    assert part.startswith("model") or (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_a_sub_folder_that_has_lost_a_file_says_so(store, imported, tmp_path):
    store.export("in/a.txt", tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "a.txt"
    store.remove("in/logs/last.pt")
    with pytest.raises(tensorcas.IncompleteError, match=r"in/logs/last\.pt"):
        store.export("in/logs", tmp_path / "out")
