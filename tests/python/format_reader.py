"""A reader and hasher written from docs/format.md alone, on other people's libraries."""

import json
import pickle
import struct

import blake3
import numpy as np
import xxhash
import zstandard

CHUNK = 256 * 1024


class Fields:
    def __init__(self, data):
        self.data = memoryview(data)

    def take(self, size):
        assert size <= len(self.data)
        head, self.data = self.data[:size], self.data[size:]
        return bytes(head)

    def number(self, code):
        return struct.unpack("<" + code, self.take(struct.calcsize(code)))[0]

    def blob(self):
        return self.take(self.number("I"))

    def text(self):
        return self.blob().decode()

    def integers(self):
        return [self.number("q") for _ in range(self.number("I"))]


def blob(data):
    return struct.pack("<I", len(data)) + data


def node_hash(data):
    return blake3.blake3(data, derive_key_context="tensorcas 2026-12-25 node").digest()


def node_address(kind, children, payload):
    parts = max(-(-len(children) // 4096), -(-len(payload) // 65536))
    if parts <= 1:
        listed = struct.pack("<I", len(children)) + b"".join(children)
        return node_hash(blob(kind) + listed + blob(payload))
    pieces = [
        node_address(b"part", children[i * 4096 :][:4096], payload[i * 65536 :][:65536])
        for i in range(parts)
    ]
    return node_address(b"folded", pieces, kind)


def storage_address(data):
    chunks = [blake3.blake3(data[i : i + CHUNK]).digest() for i in range(0, len(data), CHUNK)]
    return node_address(b"storage", chunks, struct.pack("<Q", len(data)))


def tensor_address(dtype, size, shape, strides, storage):
    dimensions = b"".join(struct.pack(f"<I{len(v)}q", len(v), *v) for v in (shape, strides))
    payload = blob(dtype.encode()) + struct.pack("<I", size) + dimensions + struct.pack("<QB", 0, 0)
    return node_address(b"tensor", [storage], payload)


def seed_of(identifier):
    return int.from_bytes(identifier[:8], "little")


def unzstd(frame, base=None):
    prefix = base and zstandard.ZstdCompressionDict(base, zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(prefix).decompress(frame)


def untier(fields, count):
    bits = fields.number("B")
    if bits == 0:
        return np.frombuffer(fields.take(count), np.uint8)
    table = np.frombuffer(fields.take(2**bits - 1) + b"\0", np.uint8)
    arrays = [np.frombuffer(fields.take(-(-count // 8)), np.uint8) for _ in range(bits)]
    codes = sum(np.unpackbits(a, count=count, bitorder="little") << j for j, a in enumerate(arrays))
    symbols, escapes = table[codes], codes == 2**bits - 1
    symbols[escapes] = untier(fields, int(escapes.sum()))
    return symbols


def read_plane(fields, count, coders):
    coder, stored = fields.number("B"), fields.blob()
    coders.add(coder)
    if coder == 3:
        sparse = Fields(stored)
        plane, pairs = np.full(count, sparse.number("B"), np.uint8), sparse.number("I")
        gaps, values = read_plane(sparse, pairs, coders), read_plane(sparse, pairs, coders)
        plane[np.cumsum(gaps.astype(int) + 1) - 1] = values
        return plane
    if coder == 2:
        return untier(Fields(stored), count)
    return np.frombuffer(unzstd(stored) if coder == 1 else stored, np.uint8)


def join_planes(stored, size, base, coders):
    fields = Fields(stored)
    width = fields.number("B")
    planes = [read_plane(fields, size // width, coders) for _ in range(width)]
    words = np.stack(planes, axis=1).reshape(-1).view(f"<u{width}")
    if base is None:
        words = words >> 1 | words << (8 * width - 1)
    else:
        words = np.frombuffer(base, words.dtype, len(words)) + (words >> 1 ^ -(words & 1))
    return words.tobytes() + fields.take(size % width)


class Reader:
    def __init__(self, folder):
        assert json.loads((folder / "config").read_text())["version"] == 1
        self.folder, self.objects, self.names, self.codecs = folder, {}, {}, set()
        self.packs, self.tags, self.coders = {}, set(), set()
        for number, path in enumerate(sorted((folder / "log").iterdir()), 1):
            assert path.name == f"{number:020}"
            self._apply(path.read_bytes(), number)
        for identifier, size in self.packs.items():
            self._add_pack(identifier, size)

    def _apply(self, record, number):
        assert xxhash.xxh3_64_intdigest(record[:-8]) == seed_of(record[-8:])
        fields = Fields(record[:-8])
        assert (fields.take(8), fields.number("Q")) == (b"tcas.log", number)
        fields.take(8)
        while fields.data:
            tag, body = fields.number("B"), Fields(fields.blob())
            self.tags.add(tag)
            if tag in (6, 7, 8):
                continue
            if tag in (1, 4, 5):
                identifier, size = body.take(16), body.number("Q")
                self.packs.pop(identifier, None)
                if tag == 1:
                    self.packs[identifier] = size
                continue
            name = body.text(), body.text()
            self.names.pop(name, None)
            if tag == 2:
                address, _ = body.take(32), body.take(24)
                self.names[name] = address, json.loads(body.text())
            assert tag in (2, 3)

    def _add_pack(self, identifier, size):
        pack = (self.folder / "packs" / identifier.hex()).read_bytes()
        table_size, checksum, magic = struct.unpack("<QQ8s", pack[-24:])
        table = pack[-24 - table_size : -24]
        assert (len(pack), magic) == (size, b"tcaspack")
        assert xxhash.xxh3_64_intdigest(table, seed_of(identifier)) == checksum
        rows = Fields(table)
        while rows.data:
            address, checksum, at, stored, *rest, flags = struct.unpack(
                "<32sQIIIBBH", rows.take(56)
            )
            base = rows.take(56)[:32] if flags & 1 else None
            copy = pack[at : at + stored], checksum, *rest, base
            self.objects.setdefault(address, []).append(copy)

    def object(self, address):
        """Prefers a whole copy, which a base must have."""
        copy = min(
            self.objects[address], key=lambda copy: (copy[4] >= 3, copy[5] not in self.objects)
        )
        stored, checksum, size, form, codec, base = copy
        if codec < 2:
            data = unzstd(stored) if codec else stored
        elif codec == 4:
            data = unzstd(stored, self.object(base))
        else:
            data = join_planes(stored, size, self.object(base) if codec == 3 else None, self.coders)
        self.codecs.add(codec)
        assert xxhash.xxh3_64_intdigest(data, seed_of(address)) == checksum
        assert address == (node_hash(data) if form else blake3.blake3(data).digest())
        return data

    def node(self, address):
        fields = Fields(self.object(address))
        kind = fields.text()
        children = [fields.take(32) for _ in range(fields.number("I"))]
        payload = fields.blob()
        while kind == "folded":
            parts = [self.node(part) for part in children]
            kind = payload.decode()
            children = [child for part in parts for child in part[1]]
            payload = b"".join(part[2] for part in parts)
        return kind, children, payload

    def storage(self, address):
        kind, children, payload = self.node(address)
        if kind == "storage":
            return b"".join(map(self.object, children))
        fields = Fields(payload)
        dtype = f"V{fields.number('I')}"
        whole = np.empty(fields.integers(), dtype)
        for shard in children:
            offsets, sizes = fields.integers(), fields.integers()
            box = tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))
            whole[box] = np.ndarray(sizes, dtype, self.storage(shard))
        return whole.tobytes()

    def tensor(self, address):
        """Return the dtype's name, and the elements as an array of raw bytes."""
        _, (storage,), payload = self.node(address)
        fields = Fields(payload)
        dtype, size = fields.text(), fields.number("I")
        shape, strides, offset = fields.integers(), fields.integers(), fields.number("Q")
        strides = [stride * size for stride in strides]
        return dtype, np.ndarray(shape, f"V{size}", self.storage(storage), offset, strides)

    def snapshot(self, name):
        """Return the pickle, and each tensor by its key."""
        _, (structure, *tensors), payload = self.node(self.names["snapshots", name][0])
        fields, entries = Fields(payload), {}
        for tensor in tensors:
            if not fields.data:
                break  # The rest are attachments.
            parts = range(fields.number("I"))
            key = tuple(fields.number("q") if fields.number("B") else fields.text() for _ in parts)
            fields.number("I"), fields.text(), fields.blob()
            entries[key] = self.tensor(tensor)
        return self.storage(structure), entries

    def recipe(self, name):
        """Return the list of files of an import, which is its last attachment."""
        kind, _, payload = self.node(self.node(self.names["snapshots", name][0])[1][-1])
        assert kind == "files"
        return pickle.loads(payload)
