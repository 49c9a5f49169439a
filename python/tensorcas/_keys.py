"""Spells Python's keys, which may be any hashable value, as the text and integers of the core."""

from collections.abc import Iterable
from typing import Any, TypeAlias

Key: TypeAlias = str | int | tuple[Any, ...]
"""What a caller passes as `key=`, or among `keys=`."""

KeyPath: TypeAlias = tuple[str | int, ...]


def entry_step(key: object) -> str | int:
    """Return the step that a dict's key adds to the stored key of a tensor."""
    if type(key) is int and -(2**63) <= key < 2**63:
        return key
    text = key if type(key) is str else str(key)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def lookup_step(key: object) -> str | int:
    """Return the step that leads to a dict's key in a structure. A pickle holds text as UTF-8 with
    its lone surrogates, and the core escapes their bytes."""
    if isinstance(key, str):
        return key.encode(errors="surrogatepass").decode(errors="backslashreplace")
    return entry_step(key)


def key_path(key: Key) -> KeyPath:
    return tuple(map(lookup_step, key if isinstance(key, tuple | list) else (key,)))


def key_paths(keys: Iterable[Key]) -> list[KeyPath]:
    return list(map(key_path, [keys] if isinstance(keys, str) else keys))


def display(path: KeyPath) -> str:
    return "/".join(map(str, path))
