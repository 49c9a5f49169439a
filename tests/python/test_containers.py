"""Imports of DCP folders, of archives, and of whole pickled modules."""

import gzip
import io
import shutil
import tarfile
import zipfile

import pytest
import safetensors.torch
import tensorcas
import torch
import torch.distributed.checkpoint as dcp
from test_lazy import contents
from torch import nn
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def model_of(width=300):
    return nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Linear(width, 7))


def assert_equal(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def assert_comes_back(store, name, path):
    back = path.with_name("back" + path.suffix)
    store.export(name, back)
    if path.is_dir():
        assert contents(back) == contents(path)
    else:
        assert back.read_bytes() == path.read_bytes()


class ShardingPlanner(dcp.DefaultSavePlanner):
    """Writes each matrix in three shards, as three ranks would."""

    def __init__(self, dimension, transposes=False):
        super().__init__()
        self.dimension, self.transposes, self.shards = dimension, transposes, {}

    def create_local_plan(self):
        plan = super().create_local_plan()
        for item in list(plan.items):
            whole = self.state_dict[item.index.fqn]
            if getattr(whole, "ndim", 0) != 2:
                continue
            plan.items.remove(item)
            offsets = [0, 0]
            for shard in whole.chunk(3, self.dimension):
                index = MetadataIndex(item.index.fqn, offsets)
                self.shards[index] = shard.t().contiguous().t() if self.transposes else shard
                chunk = ChunkStorageMetadata(torch.Size(offsets), shard.shape)
                data = TensorWriteData(chunk, TensorProperties(whole.dtype), whole.shape)
                plan.items.append(WriteItem(index, WriteItemType.SHARD, tensor_data=data))
                offsets[self.dimension] += shard.size(self.dimension)
        return plan

    def lookup_object(self, index):
        return self.shards[index] if index in self.shards else super().lookup_object(index)


def save_dcp(state, path, *sharding):
    planner = ShardingPlanner(*sharding) if sharding else None
    dcp.save(state, storage_writer=dcp.FileSystemWriter(path, thread_count=3), planner=planner)


@pytest.mark.parametrize("sharding", [(), (0,), (1,), (0, True)], ids=str)
def test_a_dcp_folder_loads_converts_and_diffs(store, tmp_path, sharding):
    weights = dict(model_of().state_dict())
    state = {"model": weights, "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}], "step": 7}
    whole = store.save("live", state).stored_bytes
    save_dcp(state, tmp_path / "dcp", *sharding)
    added = store.import_path(tmp_path / "dcp", "dcp").stored_bytes
    assert added < whole / 10 or sharding not in [(), (0,)]
    assert_equal(store.load("dcp"), state)
    assert store.diff("live", "dcp") == tensorcas.Diff([], [], [], len(weights))
    store.export("dcp", tmp_path / "a.safetensors", key="model")
    assert_equal(safetensors.torch.load_file(tmp_path / "a.safetensors"), weights)
    with store.open("dcp") as file:
        assert_equal(
            file.get_slice("model/0.weight")[90:210, 95:], weights["0.weight"][90:210, 95:]
        )
    store.remove("live")
    store.gc()
    assert_comes_back(store, "dcp", tmp_path / "dcp")


def test_an_optimizer_resumes_from_a_dcp_folder(store, tmp_path):
    model = nn.Linear(2, 2)
    saved, fresh = (torch.optim.Adam(model.parameters()) for _ in range(2))
    model(torch.ones(2)).sum().backward()
    saved.step()
    save_dcp({"opt": saved.state_dict()}, tmp_path / "dcp")
    store.import_path(tmp_path / "dcp", "dcp")
    store.load_into("dcp", {"opt": fresh})
    assert_equal(fresh.state_dict()["state"], saved.state_dict()["state"])


def test_a_dcp_folder_with_a_bad_or_a_missing_shard(store, tmp_path):
    save_dcp(model_of().state_dict(), tmp_path / "dcp", 0)
    shard = tmp_path / "dcp/__0_1.distcp"
    sound = shard.read_bytes()
    for data, message in (sound[:-100], "cut off"), (sound[:9000] + b"x" * 9 + sound[9009:], "CRC"):
        shard.write_bytes(data)
        with pytest.raises(tensorcas.Error, match=f"__0_1.distcp.*{message}"):
            store.import_path(tmp_path / "dcp", "dcp")
    assert store.names() == []
    shard.unlink()  # Each node of a job may have written to a disk of its own.
    store.import_path(tmp_path / "dcp", "dcp")
    with pytest.raises(tensorcas.FormatError, match=r"'__0_1\.distcp' is missing"):
        store.load("dcp")
    assert_comes_back(store, "dcp", tmp_path / "dcp")


@pytest.mark.filterwarnings("ignore:Detected an existing checkpoint")
def test_files_that_were_stored_whole_are_imported_again_as_tensors(store, tmp_path):
    save_dcp(model_of().state_dict(), tmp_path / "dcp", 0)
    shutil.move(tmp_path / "dcp/.metadata", tmp_path)
    store.import_path(tmp_path / "dcp", "dcp")
    shutil.move(tmp_path / ".metadata", tmp_path / "dcp")
    store.import_path(tmp_path / "dcp", "dcp")
    assert "0.weight" in store.load("dcp")
    save_dcp(model_of().state_dict(), tmp_path / "dcp", 0)
    with pytest.raises(tensorcas.InvalidArgumentError, match="another version"):
        store.import_path(tmp_path / "dcp", "dcp")


def saved_bytes(state):
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()


def write_tar(path, members, form=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=form) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def write_nemo(model, path):
    weights = saved_bytes(model.state_dict())
    write_tar(path, {"./config.yaml": b"a: 1", "./weights.ckpt": weights, "./junk.bin": b""})


def write_pt2(model, path):
    torch.export.save(torch.export.export(model.eval(), (torch.ones(2, 300),)), path)


def write_zip(model, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.safetensors", safetensors.torch.save(model.state_dict()))


@pytest.mark.parametrize(
    ("write", "name"), [(write_nemo, "a.nemo"), (write_pt2, "a.pt2"), (write_zip, "a.zip")]
)
def test_an_archive_shares_its_weights_and_loads(store, tmp_path, write, name):
    model = model_of()
    whole = store.save("live", model.state_dict()).stored_bytes
    write(model, tmp_path / name)
    assert store.import_path(tmp_path / name, "a").stored_bytes < whole / 10
    assert_equal(store.load("a"), model.state_dict())
    assert_comes_back(store, "a", tmp_path / name)


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_several_checkpoints_in_an_archive_load_by_their_paths(store, tmp_path, form):
    states = {"d" * 120 + "/a.pt": {"w": torch.randn(3)}, "b.pt": [torch.randn(2), 5]}
    write_tar(tmp_path / "a.tar", {path: saved_bytes(each) for path, each in states.items()}, form)
    store.import_path(tmp_path / "a.tar", "a")
    assert_equal(store.load("a"), states)
    (tmp_path / "a.tar").write_bytes((tmp_path / "a.tar").read_bytes()[:2500])
    with pytest.raises(tensorcas.FormatError, match="cut off"):
        store.import_path(tmp_path / "a.tar", "b")


def write_tar_gz(path, members):
    """In two gzip members and with padding, as parallel compressors and tapes leave it."""
    write_tar(path, members)
    data = path.read_bytes()
    path.write_bytes(gzip.compress(data[:70_000], 1) + gzip.compress(data[70_000:], 1) + bytes(9))


def write_deflated_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("sharding", [(), (0,), (1,), (0, True)], ids=str)
@pytest.mark.parametrize("write", [write_tar, write_tar_gz, write_deflated_zip])
def test_a_dcp_folder_within_an_archive_loads(store, tmp_path, write, sharding):
    state = {"model": dict(model_of().state_dict()), "step": 7}
    whole = store.save("live", state).stored_bytes
    save_dcp(state, tmp_path / "dcp", *sharding)
    members = {f"w/{k}": v for k, v in contents(tmp_path / "dcp").items()}
    write(path := tmp_path / "a.nemo", members | {"w/common.pt": saved_bytes([torch.ones(2)])})
    added = store.import_path(path, "a").stored_bytes
    assert added < whole / 10 or write is not write_tar or sharding not in [(), (0,)]
    assert store.diff("live", "a") == tensorcas.Diff([], [], [], len(state["model"]))
    write(tmp_path / "two.nemo", {"ema.pt": saved_bytes([torch.ones(2)])} | members)
    store.import_path(tmp_path / "two.nemo", "two")
    store.remove("live")
    store.gc()
    assert_equal(store.load("a"), state)
    assert_equal(store.load("two"), {"ema.pt": [torch.ones(2)], "w": state})
    assert_comes_back(store, "a", path)


def test_an_archive_with_a_bad_dcp_folder_says_why_it_does_not_load(store, tmp_path):
    save_dcp(model_of().state_dict(), tmp_path / "dcp", 0)
    members = contents(tmp_path / "dcp")
    members["__0_1.distcp"] = members["__0_1.distcp"][:-100]
    write_tar_gz(tmp_path / "a.nemo", members)
    store.import_path(tmp_path / "a.nemo", "a")
    with pytest.raises(tensorcas.FormatError, match=r"__0_1\.distcp.*cut off"):
        store.load("a")
    assert_comes_back(store, "a", tmp_path / "a.nemo")


def test_a_compressed_archive_loads_and_comes_back(store, tmp_path):
    state = model_of().state_dict()
    whole = store.save("live", state).stored_bytes
    (folder := tmp_path / "in").mkdir()
    write_tar_gz(path := folder / "a.tar.gz", {"config": b"a: 1", "a.ckpt": saved_bytes(state)})
    write_tar_gz(folder / "data.tar.gz", {"a.bin": b"no checkpoint"})
    write_deflated_zip(folder / "data.zip", {"a.bin": b"no checkpoint"})
    (folder / "log.gz").write_bytes(gzip.compress(b"text")[:-3])
    result = store.import_path(folder, "in")
    assert result.names == ["in/a.tar.gz", "in/data.zip", "in"]
    assert result.stored_bytes < 1.1 * whole + path.stat().st_size / 2
    assert_equal(store.load("in/a.tar.gz"), state)
    assert_comes_back(store, "in", folder)

    sound = path.read_bytes()
    for data, message in (sound[:-999], "cut off"), (sound[:-15] + b"xx" + sound[-13:], "damaged"):
        path.write_bytes(data)
        with pytest.raises(tensorcas.Error, match=message):
            store.import_path(path, "bad")
    assert "bad" not in store


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(()))
        self.scale.note = "an attribute"
        self.cache = nn.Buffer(torch.randn(2), persistent=False)
        self.layers = nn.ModuleList([nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2)])
        self.again = self.layers[0]

    def __setstate__(self, state):
        raise AssertionError("its code ran")


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickled_module_gives_up_its_state_dict_without_its_code(store, tmp_path, is_zip):
    saved, model = Net(), Net()
    checkpoint = {"model": saved, "epoch": 3}
    torch.save(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    store.import_path(tmp_path / "a.pt", "a")
    store.load_into("a", {"model": model, "epoch": 0})
    assert_equal(model.state_dict(), saved.state_dict())
    store.export("a", tmp_path / "a.safetensors", key="model", untie=True)
    assert_equal(safetensors.torch.load_file(tmp_path / "a.safetensors"), saved.state_dict())
    with store.open("a", key="model") as file:
        assert file.keys() == list(saved.state_dict())
    saved.layers[1].bias.data += 1
    store.save("state", {"model": saved.state_dict()})
    assert [each.key for each in store.diff("a", "state").changed] == [("model", "layers.1.bias")]


def test_a_module_that_contains_itself_is_refused(store, tmp_path):
    module = nn.Linear(1, 1)
    module.loop = module
    torch.save(module, tmp_path / "a.pt")
    store.import_path(tmp_path / "a.pt", "a")
    with pytest.raises(tensorcas.LimitError, match="contains itself"):
        store.load_into("a", nn.Linear(1, 1))
