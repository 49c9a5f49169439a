"""Writes inputs/*/seed-*: small, valid inputs, in the forms that targets.cpp describes."""

import collections
import contextlib
import gzip
import io
import pickle
import struct
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import tensorcas
import torch
import torch.distributed.checkpoint as dcp

sys.path.append(str(Path(__file__).parents[1] / "python"))
from format_reader import Reader, blob, body_of, record_in, table_start

INPUTS = Path(__file__).parent / "inputs"


def seed(target, name, data):
    (INPUTS / target).mkdir(parents=True, exist_ok=True)
    (INPUTS / target / f"seed-{name}").write_bytes(data)


def written(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def without_crcs(archive):
    """As torch.save can write it, so that a change to an entry reaches its parser."""
    head, *entries = archive.split(b"PK\x01\x02")
    return b"PK\x01\x02".join([head, *(entry[:12] + bytes(4) + entry[16:] for entry in entries)])


def deflated(archive):
    def save(stream):
        with (
            zipfile.ZipFile(io.BytesIO(archive)) as old,
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name))

    return written(save)


def checkpoint():
    flat = torch.arange(12.0)
    return {
        "model": torch.nn.Linear(2, 1).state_dict(),
        "views": [flat.view(3, 4).t(), flat[2:5], torch.nn.Parameter(flat[:1].expand(3))],
        "step": 7,
    }


def seed_files():
    archive = written(lambda to: torch.save(checkpoint(), to))
    seed("zip", "torch", without_crcs(archive))
    seed("zip", "deflated", deflated(archive))
    seed("zip", "npz", without_crcs(written(lambda to: np.savez(to, a=np.eye(2), b=np.arange(3)))))
    legacy = {"_use_new_zipfile_serialization": False}
    seed("legacy_torch", "a", written(lambda to: torch.save(checkpoint(), to, **legacy)))
    seed("npy", "fortran", written(lambda to: np.save(to, np.ones((2, 3), "<f2", order="F"))))
    seed("npy", "text", written(lambda to: np.save(to, np.array(["ab"]))))
    tensors = {"a": torch.ones(2, 2).bfloat16(), "b": torch.tensor(True)}
    seed("safetensors", "a", safetensors.torch.save(tensors, {"format": "pt"}))

    shared = [1.5, None, True]
    value = [shared, shared, {2**40: (b"x", "é")}, {1}, frozenset(), collections.OrderedDict(a=1)]
    for protocol in (1, 2, 4, 5):
        seed(
            "pickle",
            protocol,
            pickle.dumps([*value, bytearray(2), 2**70 if protocol > 1 else 0], protocol),
        )


def seed_archives():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        dcp.save({"model": {"w": torch.eye(2)}, "steps": [{"n": 7}]}, checkpoint_id="dcp")
        torch.save(checkpoint(), "weights.ckpt")
        for name, path in ("dcp", "dcp"), ("nemo", "weights.ckpt"):
            with tarfile.open(name + ".tar", "w") as archive:
                archive.add(path)
            seed("tar", name, without_crcs(Path(name + ".tar").read_bytes()))
        seed("tar", "gzip", gzip.compress(without_crcs(Path("nemo.tar").read_bytes()), mtime=0))
    program = torch.export.export(torch.nn.Linear(2, 1), (torch.ones(2),))
    whole = zipfile.ZipFile(io.BytesIO(written(lambda to: torch.export.save(program, to))))

    def without_graph(stream):  # That names the files of this installation.
        with zipfile.ZipFile(stream, "w") as archive:
            for name in filter(lambda name: "/data/" in name, whole.namelist()):
                archive.writestr(name, whole.read(name))

    seed("zip", "pt2", without_crcs(written(without_graph)))


def seed_encodings(store, folder):
    weights = (torch.randn(1100) / 50).bfloat16()
    later = weights.clone()
    later[::40] *= 1.01
    seed("codec", "a", b"\5" + torch.cat([later, weights]).view(torch.uint8).numpy().tobytes())
    store.save("a", [weights, torch.zeros(300, dtype=torch.uint8)], meta={"loss": 1.5})
    store.save("b", [later])
    cache = tensorcas.cache.Cache(store)
    for number in range(2):
        cache.put("a", str(number), repr(list(range(number, 600))).encode())
    reader = Reader(folder)
    for number, body in enumerate(reader.bodies.values()):
        seed("pack", number, blob(body[: table_start(body)]) + body[table_start(body) : -24])

    root = reader.names["snapshots", "b"][0]
    for address in (root, *reader.node(root)[1]):
        seed("node", reader.node(address)[0], reader.object(address))


def seed_logs():
    data = Path(__file__).parents[1] / "data"
    for name, store in ("history", "store-v1"), ("version-2", "store-v2"):
        records = sorted((data / store / "log").iterdir())
        seed("log", name, b"".join(record_in(path.read_bytes())[24:-8] for path in records))
    seed("log", "damage", b"\6" + blob(bytes(16)) + b"\7" + blob(bytes(32)) + b"\10" + blob(b""))
    pack = bytes(16) + struct.pack("<QQ", 100, 3)
    suspect = b"\6" + blob(pack[:16] + pack[24:])
    seed("log", "homes", b"\4" + blob(pack) + b"\5" + blob(pack) + suspect)

    reader = Reader(data / "store-v2")
    for name in (f"{reader.summary:020}", "recent"):
        seed("summary", name.lstrip("0"), (reader.folder / "summaries" / name).read_bytes()[8:-8])
    for name in ("run/2", "shards"):
        pages = reader.manifests[reader.names["snapshots", name][0]]
        seed("manifest", name.replace("/", "-"), reader.section(pages))


def seed_healing(store, folder):
    store.save("first", 1)
    store.save("inline", torch.ones(3))
    body = body_of((folder / f"log/{2:020}").read_bytes())
    seed("inline_record", "twin", b"\0" + body)
    seed("inline_record", "parity", b"\1" + body)
    for name, units, holes in [
        ("twin", 10, [(100, 1)]),
        ("hole", 1500, [(5000, 65536)]),
        ("into-the-parity", 1500, [(90_000, 65536)]),
        ("two-groups", 58_400, [(4_170_000, 65536)]),
        ("beyond-parity", 1500, [(9 * 4096 * i, 1) for i in range(3)]),
    ]:
        listed = b"".join(struct.pack("<IH", offset, size - 1) for offset, size in holes)
        seed("mending", name, struct.pack("<H", units) + listed)


def seed_caches():
    bundle = tensorcas.compile_cache.Bundle()
    for kind, key in [
        ("aot_autograd", "abc"),
        ("inductor", "fxy"),
        ("autotune", "a/b"),
        ("new", "é"),
    ]:
        bundle.add(kind, key, b"content")
    seed("bundle", "a", bytes(bundle)[4:])

    def fields(*values):
        return b"".join(struct.pack(">Q", len(value)) + value for value in values)

    seed("standalone", "aot", fields(b"AOTCompiledArtifact", bytes(32), b"pickle"))
    seed("standalone", "a", fields(b"CacheCompiledArtifact", bytes(32), b"YWJj", bytes(bundle)))
    seed(
        "remote", "entry", fields(b"cache", b"key", b"cpu: x", b"v", b"") + bytes(8) + fields(b"1")
    )
    seed("remote", "stock", b'{"data": "YWJjZA==", "time_taken_ms": 1200}')
    seed("remote", "url", b"redis://user:p%40ss@[::1]:7000/2?db=3")


def flattened(reader, address, objects):
    kind, children, payload = reader.node(address)
    if kind == "storage":
        kind, children, payload = "", [], reader.storage(address)
    numbers = bytes(flattened(reader, child, objects) for child in children)
    objects.append(blob(kind.encode()) + struct.pack("<I", len(numbers)) + numbers + blob(payload))
    return len(objects) - 1


def seed_stores(store, folder):
    model = folder.parent / "model"
    (model / "notes").mkdir(parents=True)
    (model / "notes/a.txt").write_text("text")
    (model / "config.json").write_text("{}")
    safetensors.torch.save_file({"w": torch.ones(2)}, model / "model.safetensors")
    store.import_path(model, "folder")
    store.save("checkpoint", checkpoint())
    store.save("tensors", {"a": torch.eye(2).t(), "b": {"c": torch.tensor([1j]).conj()}})
    reader = Reader(folder)
    for name in ("folder", "checkpoint", "tensors"):
        objects = []
        flattened(reader, reader.names["snapshots", name][0], objects)
        seed("store", name, b"".join(objects))


def seed_shards():
    reader = Reader(Path(__file__).parents[1] / "data/store-v1")
    root, objects = reader.names["snapshots", "shards"][0], []
    flattened(reader, root, objects)
    seed("store", "shards", b"".join(objects))
    seed("node", "sharded", reader.object(reader.node(reader.node(root)[1][1])[1][0]))


def seed_traces(store, folder):
    x = torch.ones(2, 2, requires_grad=True)
    for name, digests in (("step", False), ("digests", True)):
        with tensorcas.capture.record(store, name, {"x": x}, digests=digests) as recording:
            y = torch.cat([x.t(), torch.rand(1, 2)]).mul_(0.5)
            (y[1:] * 1j).abs().sum(dtype=torch.float64).backward()
            y.tolist()
        trace = recording.trace._graph.core.encode()
        seed("trace", name, trace.replace(__file__.encode(), b"t".ljust(len(__file__), b"_")))


if __name__ == "__main__":
    torch.manual_seed(0)
    seed_files()
    seed_archives()
    seed_caches()
    seed_shards()
    seed_logs()
    for make in (seed_encodings, seed_healing, seed_stores, seed_traces):
        with tempfile.TemporaryDirectory() as scratch:
            make(tensorcas.Store(Path(scratch, "store")), Path(scratch, "store"))
