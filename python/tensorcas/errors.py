"""The errors that tensorcas raises. Each message names the cause and the next step."""

from typing import Any

__all__ = [
    "CacheWarning",
    "CaptureWarning",
    "ConflictError",
    "CorruptError",
    "DeviceError",
    "Error",
    "FormatError",
    "GuardError",
    "IncompleteError",
    "InvalidArgumentError",
    "IoError",
    "LimitError",
    "NotFoundError",
    "UnsafeError",
    "UnsafeWarning",
]


class Error(Exception):
    """The base of them all."""


class NotFoundError(Error, KeyError):
    """No such store, name or key."""

    __str__ = Exception.__str__  # KeyError would show the message in quotes.


class CorruptError(Error):
    """Stored bytes are damaged or missing. They are never returned."""


class FormatError(Error):
    """Not a store, or written by a newer tensorcas or PyTorch."""


class UnsafeError(Error):
    """Loading would run code that is not on the allow-list."""


class LimitError(Error):
    """A size, count or depth is past a documented limit."""


class InvalidArgumentError(Error, ValueError):
    """The call itself is wrong. Nothing was changed."""


class ConflictError(Error):
    """Stored objects that a save counted on were deleted while it ran. Nothing was changed."""


class DeviceError(Error, RuntimeError):
    """A device is missing or reported a failure."""


class IoError(Error, OSError):
    """The operating system refused an operation; `errno` says why."""


class IncompleteError(Error):
    """An import or export of a folder did what it could, and left something out.

    Attributes:
        result: The ImportResult or ExportResult, which says what.
    """

    result: Any = None


class UnsafeWarning(UserWarning):
    """What was saved will need `weights_only=False` to load."""


class CacheWarning(UserWarning):
    """A cache failed or does less than it could. The work goes on without it."""


class CaptureWarning(UserWarning):
    """A recording was given up, or a replay differs from it."""


class GuardError(Error):
    """A replay met a value or shape other than the one that the recorded code had branched on."""
