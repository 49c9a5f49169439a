"""Addresses and files are what docs/format.md says."""

import pickletools

import format_reader
import pytest
import tensorcas
import torch

CHUNK = format_reader.CHUNK


def raw(tensor):
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()


def test_addresses_are_pinned(device):
    tensor = torch.arange(1.0, 7.0, device=device).reshape(2, 3)
    assert tensorcas.digest(tensor.untyped_storage()) == (
        "2f1cb8720397a89ed69af71dd7abd3ab3222deccf124d78628a976a2ee6deb3c"
    )
    assert tensorcas.digest(tensor) == (
        "727b0eba5281708c6db1653db2d30289b58c1072aa1e089bdd77d55cfaaffe9e"
    )


@pytest.mark.parametrize("edge", [1, 64, 1024, 2048, 16 * 1024, CHUNK, 2 * CHUNK, 9 * CHUNK])
def test_digests_agree_with_the_blake3_package(device, edge):
    data = torch.randint(256, (edge + 4,), dtype=torch.uint8, device=device)
    for length in (edge - 1, edge, edge + 1):
        part = data[3 : 3 + length]
        storage = format_reader.storage_address(raw(part))
        assert tensorcas.digest(part.clone().untyped_storage()) == storage.hex()
        expected = format_reader.tensor_address("uint8", 1, [length], [1], storage)
        assert tensorcas.digest(part) == expected.hex()


def test_a_digest_covers_dtype_shape_and_values_only(device):
    z = torch.complex(torch.arange(6.0), torch.ones(6)).reshape(2, 3).to(device)
    equal = [z, z.t().contiguous().t(), z.conj().resolve_conj().conj(), torch.nn.Parameter(z)]
    assert len(set(map(tensorcas.digest, equal))) == 1
    different = [z, z.conj(), -z, z.t(), z.reshape(3, 2), z.view(torch.int64), z[:, :0], z[:0]]
    assert len(set(map(tensorcas.digest, different))) == len(different)


def test_tensors_on_which_xxh3_collides_differ():
    a, b = torch.zeros(2, 32, 8, dtype=torch.int64)
    a[:16, 0] = torch.tensor([13, 8, 12, 7, 6, 9, 11, 3, 5, 2, 1, 4, 0, 15, 10, 14])
    b[:16, 0] = torch.tensor([3, 13, 12, 6, 0, 2, 5, 1, 4, 14, 10, 9, 11, 15, 8, 7])
    assert tensorcas.digest(a) != tensorcas.digest(b)


def test_what_has_no_plain_values_has_no_digest():
    for value in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(tensorcas.InvalidArgumentError, match="plain values"):
            tensorcas.digest(value)
    with pytest.raises(TypeError, match="list"):
        tensorcas.digest([1])


def test_an_independent_reader_opens_a_store(store, folder):
    tensors = {
        "bf16": torch.randn(400, 500).bfloat16().t(),
        "f16": torch.randn(5001).half(),
        "f64": torch.randn(1001, dtype=torch.float64),
        "text": torch.tensor(list(b"the same words " * 100), dtype=torch.uint8),
        **{f"tiny{i}": torch.tensor([i]) for i in range(4200)},
    }
    store.save("gone", {"all": [{"f64": tensors["f64"] + 1e-12, "f16": tensors["f16"].clone()}]})
    tensors["f16"][::300] = 1
    store.save("a", {"all": [tensors]}, meta={"step": 1})
    store.remove("gone")

    reader = format_reader.Reader(folder)
    assert reader.names == {
        ("snapshots", "a"): (bytes.fromhex(store.info("a").address), {"step": 1})
    }
    structure, entries = reader.snapshot("a")
    assert reader.codecs == {0, 1, 2, 5}
    assert sum(op.name == "BINPERSID" for op, *_ in pickletools.genops(structure)) == len(tensors)
    for key, tensor in tensors.items():
        dtype, elements = entries["all", 0, key]
        assert (f"torch.{dtype}", elements.tobytes()) == (str(tensor.dtype), raw(tensor))


@pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.half, torch.bfloat16, torch.double, torch.int64]
)
def test_an_independent_reader_decodes_each_kind_of_delta(store, folder, dtype):
    generator = torch.Generator().manual_seed(0)
    base, step, chance = torch.randn(3, 20_000, dtype=torch.double, generator=generator)
    unit = torch.finfo(dtype).eps if dtype.is_floating_point else 1e-3
    rows = torch.arange(len(base)) % 5000 < 1000
    children = {
        "trained": base + step * unit / 10,
        "few": base.where(chance < 2, -base),
        "rows": base.where(~rows, -base),
        "most": base.where(chance > 2, -base),
    }
    scale = 1 if dtype.is_floating_point else 1000
    states = {name: (each * scale).to(dtype) for name, each in {"base": base, **children}.items()}
    for name, tensor in states.items():
        store.save(name, {"x": tensor}, parent=None if name == "base" else "base")

    reader = format_reader.Reader(folder)
    for name, tensor in states.items():
        assert reader.snapshot(name)[1]["x",][1].tobytes() == raw(tensor)
    assert reader.coders >= {2, 4, ("flags", 1), ("flags", 2), ("flags", 3), ("classes", 1)}
    assert (("classes", 6) in reader.coders) == dtype.is_floating_point


def test_an_import_lists_its_files_and_their_permissions(store, folder, tmp_path):
    notes = tmp_path / "in/logs/notes"
    notes.parent.mkdir(parents=True)
    notes.write_text("abc")
    for path, mode in ((notes, 0o640), (notes.parent, 0o700), (tmp_path / "in", 0o755)):
        path.chmod(mode)
    store.import_path(tmp_path / "in", "a")
    file = (b"logs/notes", 0, 3, notes.stat().st_mtime_ns, False, [], 0o040)
    expected = (True, [file], [b"logs"], {}, {b"": 0o055, b"logs": 0}, [])
    assert format_reader.Reader(folder).recipe("a") == expected


@pytest.mark.parametrize("size", [100, 73_000, 90_000, 1_500_000, 4 << 20, 9_000_000])
def test_parity_and_twins_are_as_described(folder, size):
    store = tensorcas.Store(folder, compression="none")
    for name in ("a pack of its own", "inline if it is small"):
        noise = torch.randint(256, (size,), dtype=torch.uint8)
        store.save(name, {"x": noise})
        assert format_reader.Reader(folder).snapshot(name)[1]["x",][1].tobytes() == raw(noise)
    homes = [home for _, home in format_reader.Reader(folder).packs]
    assert homes == [1, 3 if size < 1 << 20 else 1]


def test_names_have_their_order_in_records_and_in_a_summary(store, folder):
    def names():
        return [name for _, name in format_reader.Reader(folder).names]

    for name, value in ("a", 1), ("b", 2), ("c", 3), ("a", 1), ("b", 4):
        store.save(name, torch.tensor([value]))
    assert names() == store.names() == ["a", "c", "b"]
    for value in range(40):
        store.save("d", torch.tensor([value]))
    store.gc()
    store.save("c", torch.tensor([3]))
    assert format_reader.Reader(folder).summary > 40
    assert names() == store.names() == ["a", "c", "b", "d"]
