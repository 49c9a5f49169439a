import inspect

import pytest
import tensorcas
import torch
from fork_server import COMPILER
from tensorcas import content_store
from tensorcas.content_store import ContentStoreReader, ContentStoreWriter, hash_storage
from torch.utils import _content_store as stock


def parameters_of(function):
    return [
        (each.name, each.kind, each.default)
        for each in inspect.signature(function).parameters.values()
    ]


def test_the_signatures_are_pytorchs():
    assert parameters_of(hash_storage) == parameters_of(stock.hash_storage)
    for ours in (ContentStoreWriter, ContentStoreReader):
        for name, method in inspect.getmembers(getattr(stock, ours.__name__), inspect.isfunction):
            assert parameters_of(getattr(ours, name)) == parameters_of(method)


def test_hashing_is_exact_and_leaves_the_generator_alone(device):
    state = torch.get_rng_state()
    contents = [[], [0], [0, 0], [0, 0, 0, 0], [1, 2, 3], [1, 2, 3, 0], [3, 2, 1]]
    storages = [
        torch.tensor(each, dtype=torch.uint8, device=device).untyped_storage() for each in contents
    ]
    hashes = [hash_storage(each) for each in storages]
    assert len(set(hashes)) == len(contents)
    assert hashes == [hash_storage(each.cpu(), stable_hash=True) for each in storages]
    assert torch.get_rng_state().equal(state)


def test_only_what_shared_memory_does_so_again(tmp_path, device):
    base = torch.arange(6.0, device=device)
    tensors = {"base": base, "../view": base.view(2, 3).t(), "equal": base.clone()}
    tensors |= {"conjugate": torch.tensor([1j]).conj(), "empty": torch.ones(0)}
    writer = ContentStoreWriter(tmp_path / "dump")
    for name, tensor in tensors.items():
        writer.write_tensor(name, tensor)
    reader = ContentStoreReader(tmp_path / "dump")
    found = {name: reader.read_tensor(name) for name in tensors}
    torch.testing.assert_close(found, tensors, rtol=0, atol=0, check_stride=True)
    found["base"].zero_()
    assert not found["../view"].any() and found["equal"].any()
    assert reader.read_tensor_metadata("base") == writer.compute_tensor_metadata(base)
    assert [each.name for each in (tmp_path / "dump").iterdir()] == ["tensorcas"]
    with pytest.raises(tensorcas.NotFoundError, match="copy that folder"):
        reader.read_storage("0" * 64)
    with pytest.raises(FileNotFoundError):
        reader.read_tensor("absent")


def test_a_stock_dump_is_read(tmp_path):
    tensor = torch.randn(3, 4).t()
    writer = stock.ContentStoreWriter(str(tmp_path), stable_hash=True)
    writer.write_tensor("group/t", tensor)
    reader = content_store.ContentStoreReader(tmp_path)
    assert reader.read_tensor("group/t").equal(tensor)
    storage = reader.read_storage(writer.write_storage(tensor.untyped_storage()))
    assert storage.tolist() == tensor.untyped_storage().tolist()


def test_pytorchs_repro_finds_its_data_in_a_new_process(in_new_process, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_new_process(
        """
        from torch._dynamo.repro.after_aot import save_graph_repro
        from torch.fx.experimental.proxy_tensor import make_fx
        tensorcas.content_store.install()
        x = torch.arange(5.0)
        with open("repro.py", "w") as file:
            graph = make_fx(lambda x: (x.relu(),))(x)
            save_graph_repro(file, graph, [x], "inductor", save_dir="data", command="get_args")
    """,
        preload=COMPILER,
    )
    assert [each.name for each in (tmp_path / "data").iterdir()] == ["tensorcas"]
    assert (
        in_new_process(
            """
        import runpy
        from torch._dynamo.debug_utils import InputReader
        load_args = runpy.run_path("repro.py")["load_args"]
        load_args(inputs := InputReader("data"))
        print(inputs.args[0].tolist())
    """,
            preload=COMPILER,
        )
        == "[0.0, 1.0, 2.0, 3.0, 4.0]"
    )
