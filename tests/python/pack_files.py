"""Finds the files of a store that hold packs, and damages them."""

from pathlib import Path

from format_reader import GROUP, LARGEST_TWINNED, SHARD, STRIPES, Reader, body_size, parity_offset


def packs_in(folder):
    """Return the files in packs/, and the records that have a pack inline."""
    records = Path(folder).glob("log/[0-9]*")
    inline = [path for path in records if not path.read_bytes().startswith(b"tcas.log")]
    return sorted([*Path(folder).glob("packs/*"), *inline])


def with_twin(pack):
    if pack.stat().st_size > LARGEST_TWINNED:
        return [pack]
    return [pack, pack.parents[1] / f"spare-{pack.parent.name}" / pack.name]


def packed_bytes(folder):
    return sum(file.stat().st_size for pack in packs_in(folder) for file in with_twin(pack))


def content_size(stored_bytes):
    """Return what a save of one pack stored, without its twin or its parity."""
    return stored_bytes // 2 if stored_bytes <= 2 * LARGEST_TWINNED else body_size(stored_bytes)


def object_bytes(folder):
    """Return what the objects take with their rows in the tables, without any redundancy."""
    slots = (slot for copies in Reader(folder).objects.values() for slot in copies.values())
    return sum(slot.stored_size + (112 if slot.base else 56) for slot in slots)


def invert(file, offset, size=1):
    """This alone is damage that the pack's parity or twin undoes."""
    data = bytearray(file.read_bytes())
    data[offset : offset + size] = bytes(byte ^ 0xFF for byte in data[offset : offset + size])
    file.chmod(0o644)
    file.write_bytes(data)


def ruin(pack, offset, size=1):
    """Damage these bytes for good, by also damaging the twin or the parity that covers them."""
    for file in with_twin(pack):
        invert(file, offset, size)
    if pack.stat().st_size <= LARGEST_TWINNED:
        return
    body = body_size(pack.stat().st_size)
    with pack.open("r+b") as file:
        for shard in range(offset // SHARD, (offset + size - 1) // SHARD + 1):
            group, place = divmod(shard, GROUP // SHARD)
            for row in range(2):
                file.seek(parity_offset(body, group, place % STRIPES, row))
                file.write(b"this is not parity")


def ruin_text(folder, needle):
    (pack,) = (path for path in packs_in(folder) if needle in path.read_bytes())
    ruin(pack, pack.read_bytes().index(needle), len(needle))
