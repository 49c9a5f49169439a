"""The tuples that cross into C++."""

from collections.abc import Sequence
from typing import TypeAlias

KeyPath: TypeAlias = Sequence[str | int]
Address: TypeAlias = bytes

Buffer: TypeAlias = tuple[int, int, int, int]
"""Pointer, size, device, stream. The device is -1 for the host, or from _gpus.ordinal_of."""

Layout: TypeAlias = tuple[str, int, Sequence[int], Sequence[int], int, bool, bool]
"""Dtype, element size, shape, strides, offset in bytes, conjugated, negated."""

TensorToSave: TypeAlias = tuple[KeyPath, Layout, Buffer, str]
"""Key, layout, storage, the device to record."""

StorageRead: TypeAlias = tuple[Address, int, Buffer, bool]
"""Storage, offset, destination, whether that was just allocated."""

Box: TypeAlias = tuple[Sequence[int], Sequence[int]]
"""Offsets and sizes."""

ShardToSave: TypeAlias = tuple[KeyPath, str, int, Sequence[int], Box, Buffer]
"""Key, dtype, element size, the whole tensor's shape, the shard's box and its values."""

BoxRead: TypeAlias = tuple[Address, Layout, Box, Buffer]
"""Storage, the whole tensor's layout, the box to read, and its destination."""

Entry: TypeAlias = tuple[KeyPath, Address, int, str]
"""Key, tensor, alias group, device."""

Region: TypeAlias = tuple[Address, int, int, list[tuple[int, Layout]]]
"""Storage, offset, size, and the entries that lie in that range."""

NameRecord: TypeAlias = tuple[str, Address, int, int, int, str]
"""Name, address, Unix time in nanoseconds, logical bytes, stored bytes, meta."""

Change: TypeAlias = tuple[KeyPath, Layout, Layout, bool, int, int, float | None, int]
"""Key, layouts, whether it was compared, elements, changed ones, largest difference, new NaNs."""

Hurt: TypeAlias = tuple[str, str, bool, list[KeyPath], bool, bool]
"""Name, namespace, whether all is lost, keys, and whether the structure and the files are hurt."""

Check: TypeAlias = tuple[bool, list[tuple[str, str, bool]], list[Hurt], str, int, int]
"""Whether it is ok, the damage, what is hurt, advice, names, bytes read."""
CacheKey: TypeAlias = tuple[str, str, str]
"""The cache, the key and the context."""
CacheCounts: TypeAlias = tuple[int, int, int, int, int, int, int, float]
Seen: TypeAlias = tuple[int, Layout, Buffer]
"""A tensor in a recording: its storage's identity, its layout and its storage."""
Source: TypeAlias = tuple[int, int, list[tuple[int, int, int]], int]
"""For an input of a candidate: the value, the op before which to take it, the cuts and the fill."""
