"""A reader and hasher written from docs/format.md alone, on other people's libraries."""

import json
import pickle
import struct
import zlib
from typing import NamedTuple

import blake3
import numpy as np
import xxhash
import zstandard

CHUNK = 256 * 1024
LARGEST_TWINNED = 72 * 1024
SHARD = 4096
GROUP = 1024 * SHARD
STRIPES = 9
PARITY = 2 * STRIPES * SHARD


class Slot(NamedTuple):
    checksum: int
    offset: int
    stored_size: int
    size: int
    form: int
    codec: int
    base: bytes | None
    depth: int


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

    def optional(self, code):
        return self.number(code) if self.data else 0

    def list(self, read):
        return [read() for _ in range(self.number("I"))]

    def integers(self):
        return self.list(lambda: self.number("q"))

    def pack_id(self):
        return self.take(16), self.number("Q")

    def slot(self):
        *fields, codec, flags, deltas_below = struct.unpack("<QIIIBBBB", self.take(24))
        assert flags in (0, 1)
        base = self.take(56)[:32] if flags else None
        return Slot(*fields, codec, base, deltas_below + 1 if codec >= 3 else 0)

    def pack(self, packs):
        if (number := self.number("I")) == len(packs):
            packs.append(self.pack_id())
        return packs[number]

    def copy(self, packs):
        return self.pack(packs), self.slot()

    def pages(self):
        packs = []
        return self.list(lambda: (self.take(32), *self.copy(packs)))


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


def shard_key(sharded, offsets, sizes):
    box = b"".join(struct.pack(f"<I{len(v)}q", len(v), *v) for v in (offsets, sizes))
    return blake3.blake3(sharded + box).digest()


def seed_of(identifier):
    return int.from_bytes(identifier[:8], "little")


def unzstd(frame, base=None):
    prefix = base and zstandard.ZstdCompressionDict(base, zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(prefix).decompress(frame)


def bits_of(data):
    return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")


def bit_array(fields, count):
    return bits_of(fields.take(-(-count // 8)))[:count]


def bit_arrays(fields, count, arrays):
    return sum(bit_array(fields, count) << j for j in range(arrays))


def read_flags(fields, count, coders):
    coders.add(("flags", coder := fields.number("B")))
    if coder == 0:
        return bit_array(fields, count) == 1
    flags = np.zeros(count, bool)
    if listed := fields.number("I"):
        k = max(((count - listed) // listed).bit_length() - 1, 0)
        low = bit_array(fields, listed * k).reshape(listed, k) @ (1 << np.arange(k))
        high = np.diff(np.flatnonzero(bits_of(fields.blob())), prepend=-1) - 1
        flags[np.cumsum((high << k) + low + 1) - 1] = True
    return {1: flags, 2: ~flags, 3: np.cumsum(flags) % 2 == 1}[coder]


def untier(fields, count):
    bits = fields.number("B")
    if bits == 0:
        return np.frombuffer(fields.take(count), np.uint8)
    table = np.frombuffer(fields.take(2**bits - 1) + b"\0", np.uint8)
    codes = bit_arrays(fields, count, bits)
    symbols, escapes = table[codes], codes == 2**bits - 1
    symbols[escapes] = untier(fields, int(escapes.sum()))
    return symbols


def read_plane(fields, count, coders):
    coder, stored = fields.number("B"), fields.blob()
    coders.add(coder)
    if coder == 5:
        split = Fields(stored)
        low = bit_arrays(split, count, low_bits := split.number("B"))
        return untier(split, count) << low_bits | low
    if coder == 4:
        filled = Fields(stored)
        plane, others = np.full(count, filled.number("B"), np.uint8), filled.number("I")
        flags = read_flags(filled, count, coders)
        plane[flags] = read_plane(filled, others, coders)
        return plane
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


def apply_changes(stored, base, coders):
    fields = Fields(stored)
    width, exponent_bits, pivot, classes, count = struct.unpack("<BBHBI", fields.take(9))
    coders.add(("classes", classes))
    words = np.frombuffer(base, f"<u{width}", len(base) // width).astype(np.uint64)
    mantissa_bits = 8 * width - 1 - exponent_bits
    exponents = (words >> mantissa_bits).astype(int) % 2**exponent_bits
    changed = np.zeros(len(words), bool)
    for each in range(classes):
        members = np.clip(exponents - pivot, 0, classes - 1) == each
        changed[members] = read_flags(fields, fields.number("I"), coders)
    symbols, tail = read_plane(fields, count, coders), fields.take(len(base) % width)
    expected = np.clip(pivot - exponents[changed], 0, mantissa_bits + 1)
    lengths = np.minimum((symbols + expected) % 128, 8 * width)

    bits = np.zeros((count, 8 * width), np.uint64)
    bits[np.arange(8 * width) < lengths[:, None]] = bit_array(fields, lengths.sum())
    assert not fields.data
    values = bits @ (1 << np.arange(8 * width, dtype=np.uint64))
    tops = np.where(lengths > 0, 1 << (lengths - 1).astype(np.uint64) % 64, 0)
    words[changed] += np.where(values & tops, -values, values | tops)
    words[changed] ^= (symbols >> 7).astype(np.uint64) << 8 * width - 1
    return words.astype(f"<u{width}").tobytes() + tail


def checked(data):
    """Return what precedes the checksum at the end."""
    assert xxhash.xxh3_64_intdigest(data[:-8]) == seed_of(data[-8:])
    return data[:-8]


def body_size(file_size):
    if file_size <= LARGEST_TWINNED:
        return file_size - 8
    shards = file_size // (SHARD + 4)
    return (shards - 18 * -(-shards // 1042)) * SHARD


def parity_offset(body, group, stripe, row):
    count = min(GROUP, body - group * GROUP) // SHARD
    return body + group * PARITY + ((stripe - count) % STRIPES + row * STRIPES) * SHARD


def with_parity(body):
    file = bytearray(body + bytes(-(-len(body) // GROUP) * PARITY))
    for group, start in enumerate(range(0, len(body), GROUP)):
        shards = np.frombuffer(body[start : start + GROUP], np.uint8).reshape(-1, SHARD)
        for stripe in range(STRIPES):
            p, q = np.zeros((2, SHARD), np.uint8)
            for shard in shards[stripe::STRIPES][::-1]:
                p, q = p ^ shard, (q << 1) ^ (q >> 7) * 0x1D ^ shard
            for row, values in enumerate((p, q)):
                at = parity_offset(len(body), group, stripe, row)
                file[at : at + SHARD] = values.tobytes()
        at = len(body) + group * PARITY
        for shard in (*shards, *np.frombuffer(file[at : at + PARITY], np.uint8).reshape(-1, SHARD)):
            file += struct.pack("<I", zlib.crc32(shard))
    return bytes(file)


def body_of(file):
    """Check a pack of version 2 against its parity or its checksum, and strip those."""
    if len(file) <= LARGEST_TWINNED:
        return checked(file)
    body = file[: body_size(len(file))]
    assert with_parity(body) == file
    return body


def table_start(body):
    size, _, magic = struct.unpack("<QQ8s", body[-24:])
    assert magic == b"tcaspack"
    return len(body) - 24 - size


def record_in(file):
    if file.startswith(b"tcas.log") and xxhash.xxh3_64_intdigest(file[:-8]) == seed_of(file[-8:]):
        return file
    body = body_of(file)
    end = table_start(body) - 4
    return body[end - Fields(body[end:]).number("I") : end]


def pack_path(pack):
    random, home = pack
    return f"log/{home - 1:020}" if home > 1 else f"packs/{random.hex()}{'.2' * home}"


class Reader:
    """It expects a sound store, so it checks all that is redundant and mends nothing."""

    def __init__(self, folder):
        self.version = json.loads((folder / "config").read_text())["version"]
        assert self.version in (1, 2)
        self.folder, self.names, self.times, self.manifests = folder, {}, {}, {}
        self.packs, self.dropped, self.bodies, self.objects = {}, set(), {}, {}
        self.fences, self.tags, self.codecs, self.coders = [], set(), set(), set()
        summaries = [int(path.name) for path in folder.glob("summaries/" + "[0-9]" * 20)]
        self.summary = number = max(summaries, default=0)
        if number:
            self._restore(number)
        while (path := folder / f"log/{number + 1:020}").exists():
            number += 1
            self._apply(record_in(path.read_bytes()), number)
        assert number == max([number, *(int(path.name) for path in folder.glob("log/[0-9]*"))])
        for record, random in self.fences[-1:]:
            assert (folder / f"summaries/{record:020}.fence.{random.hex()}").read_bytes() == random
        for pack, size in self.packs.items():
            self._add_pack(pack, size)

    def _restore(self, number):
        data = (self.folder / f"summaries/{number:020}").read_bytes()
        assert data == (self.folder / f"summaries/{number:020}.spare").read_bytes()
        fields = Fields(checked(data))
        assert (fields.take(8), fields.number("Q")) == (b"tcas.sum", number)
        fields.integers(), fields.number("Q")
        self.fences = fields.list(lambda: (fields.number("Q"), fields.take(16)))
        fields.list(lambda: fields.take(40))
        for _ in range(fields.number("I")):
            pack = fields.pack_id()
            size, _, _, state, _, _ = struct.unpack("<QQQBBB", fields.take(27))
            self._move(pack, size, state)
        for name in fields.list(fields.blob):
            self._set(Fields(name), is_alone=False)
        while fields.data:
            self._add_manifest(fields)

    def _apply(self, record, number):
        fields, changes = Fields(checked(record)), []
        assert (fields.take(8), fields.number("Q")) == (b"tcas.log", number)
        fields.take(8)
        while fields.data:
            changes.append((fields.number("B"), Fields(fields.blob())))
        tags = [tag for tag, _ in changes]
        self.tags.update(tags)
        for tag, body in changes:
            if tag in (1, 4, 5):
                random, size = body.take(16), body.number("Q")
                self._move((random, body.optional("Q")), size, (1, 4, 5).index(tag))
            elif tag == 2:
                self._set(body, is_alone=tags.count(2) == 1)
            elif tag == 3:
                self.names.pop((body.text(), body.text()), None)
            elif tag == 9:
                self._add_manifest(body)
            elif tag == 10:
                self.fences.append((number, body.take(16)))
            else:
                assert tag in (6, 7, 8)
                continue
            assert not body.data

    def _move(self, pack, size, state):
        self.packs.pop(pack, None)
        if state == 2:
            self.dropped.add(pack)
        if state == 0 and pack not in self.dropped:
            self.packs[pack] = size

    def _set(self, fields, is_alone):
        name, address, time = (fields.text(), fields.text()), fields.take(32), fields.number("q")
        fields.take(16)
        if not (is_alone and self.times.get(name) == time):
            self.names.pop(name, None)
        self.names[name], self.times[name] = (address, json.loads(fields.text())), time
        fields.optional("I")

    def _add_manifest(self, fields):
        snapshot = fields.take(32)
        self.manifests[snapshot] = fields.pages()

    def _add_pack(self, pack, size):
        random, home = pack
        file = (self.folder / pack_path(pack)).read_bytes()
        assert len(file) == size
        if home and size <= LARGEST_TWINNED:
            assert (self.folder / f"spare-{pack_path(pack)}").read_bytes() == file
        self.bodies[pack] = body = body_of(file) if home else file
        table = body[table_start(body) : -24]
        assert xxhash.xxh3_64_intdigest(table, seed_of(random)) == seed_of(body[-16:])
        rows = Fields(table)
        while rows.data:
            address = rows.take(32)
            self.objects.setdefault(address, {})[pack] = rows.slot()

    def section(self, pages):
        """Return the bytes of one section of a manifest."""
        for address, pack, slot in pages:
            assert (self.objects[address][pack], self.node(address)[0]) == (slot, "manifest")
        return b"".join(self.node(address)[2] for address, _, _ in pages)

    def manifest(self, name):
        """Return the addresses that it locates, its shards by key, and its directory by key.

        Each row is checked against its pack's table, unless gc has taken that pack.
        """
        located, shards, directory = set(), {}, {}

        def visit(pages):
            fields, packs, own = Fields(self.section(pages)), [], pages[0][1]

            def placed(pack):
                return own if pack[0] == own[0] else pack

            def expect_copy(address):
                pack, slot = fields.copy(packs)
                assert placed(pack) not in self.packs or self.objects[address][placed(pack)] == slot
                return slot

            for _ in range(fields.number("I")):
                located.add(address := fields.take(32))
                slot = expect_copy(address)
                if slot.depth > 4:
                    assert 0 < len(fields.list(lambda: fields.pack(packs))) <= slot.depth
                while 0 < slot.depth <= 4:
                    delta, slot = slot, expect_copy(slot.base)
                    assert slot.depth < delta.depth
            shards.update(fields.list(lambda: (fields.take(32), fields.take(32))))
            directory.update(fields.list(lambda: (fields.number("Q"), fields.number("Q"))))
            parts = fields.list(lambda: fields.list(fields.pages))
            for other in (*(each for part in parts for each in part), *fields.list(fields.pages)):
                if other:
                    visit([(address, placed(pack), slot) for address, pack, slot in other])
            assert not fields.data

        visit(self.manifests[self.names["snapshots", name][0]])
        return located, shards, directory

    def _chain(self, address, below):
        """Return the packs of a copy and its bases, or None if they end in no whole copy."""
        for pack, slot in self.objects.get(address, {}).items():
            if slot.depth < below:
                bases = self._chain(slot.base, slot.depth) if slot.depth else []
                if bases is not None:
                    return [pack, *bases]
        return None

    def object(self, address, below=33):
        pack = self._chain(address, below)[0]
        checksum, offset, stored_size, size, form, codec, base, depth = self.objects[address][pack]
        base = self.object(base, depth) if depth else None
        stored = self.bodies[pack][offset : offset + stored_size]
        if codec < 2:
            data = unzstd(stored) if codec else stored
        elif codec == 5:
            data = apply_changes(stored, base, self.coders)
        elif codec == 4:
            data = unzstd(stored, base)
        else:
            data = join_planes(stored, size, base, self.coders)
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
