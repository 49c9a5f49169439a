"""The errors that tensorcas raises. Each message names the cause and the next step."""

from typing import Any

__all__ = [
    "CacheWarning",
    "CaptureWarning",
    "ConflictError",
    "CorruptError",
    "DamageWarning",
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
    """The base class of every error that tensorcas raises."""


class NotFoundError(Error, KeyError):
    """There is no such store, name or key. The message suggests similar ones."""

    __str__ = Exception.__str__  # KeyError would show the message in quotes.


class CorruptError(Error):
    """Stored data is damaged or missing. `Store.check` shows what is affected."""


class FormatError(Error):
    """The data is not in a form that this version can read, or the folder is not a store."""


class UnsafeError(Error):
    """Loading would run code that is not known to be safe. See `weights_only` in `Store.load`."""


class LimitError(Error):
    """A size, count or depth is past a documented limit."""


class InvalidArgumentError(Error, ValueError):
    """The call itself is wrong. Nothing was changed."""


class ConflictError(Error):
    """Data that a save relied on was deleted while it ran. Nothing was changed, so save again."""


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


class DamageWarning(UserWarning):
    """A load found damage, but still got the right bytes. `Store.repair` mends the store."""


class CaptureWarning(UserWarning):
    """A recording was given up, or a replay differs from it."""


class GuardError(Error):
    """A replay met a different value or shape where the recorded code had depended on one."""
