"""Checks arguments, and turns them into what the core takes."""

import json
import math
import numbers
import os
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, Literal, TypeAlias

import numpy as np
import torch

from . import _core, _memory
from .errors import InvalidArgumentError

Parent: TypeAlias = str | EllipsisType | None
KeepBest: TypeAlias = str | tuple[str, int] | tuple[str, int, Literal["min", "max"]]


def positive(what: str, value: float | None, most: int = 2**62) -> int:
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value // 1:
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if not 1 <= value <= most:
        raise InvalidArgumentError(f"{what} is {value}; use 1 to {most}, or None for the default")
    return int(value)


def seconds(what: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a number of seconds, not {value!r}")
    if not 0 <= float(value) <= 1e9:
        raise InvalidArgumentError(f"{what} is {value}; use 0 to a billion seconds")
    return float(value)


def text(what: str, value: str) -> str:
    if not isinstance(value, str):
        advice = _advice_for_text(what, value)
        raise TypeError(f"{what} must be a str, not {type(value).__name__}{advice}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{what} {value!r} is not valid Unicode; rename it") from None
    return value


def _advice_for_text(what: str, value: object) -> str:
    if value is None:
        return "; latest() gives None when nothing matches"
    if what not in ("name", "prefix"):
        return ""
    if isinstance(value, os.PathLike | numbers.Number):
        return "; pass a text such as 'run/step-100'"
    return f"; the {what} comes before the object, unlike in torch.save"


def size(what: str, value: int | str) -> int:
    """A number of bytes, or a text such as "5GB"."""
    return _core.size_from(text(what, value)) if isinstance(value, str) else positive(what, value)


def floating_layout(dtype: torch.dtype) -> _core.Layout:
    """The core takes a dtype as part of a layout."""
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, such as torch.bfloat16, not {dtype!r}")
    if not _memory.is_floating(dtype):
        raise InvalidArgumentError(f"{dtype} is not a floating dtype; convert it after the load")
    return _memory.flat_layout(0, dtype)


def path_bytes(path: str | os.PathLike[str]) -> bytes:
    return os.fsencode(os.path.expanduser(path))  # noqa: PTH111 - Path("") would mean "."


def meta_json(meta: Mapping[str, Any] | None) -> str:
    if meta is None:
        return "{}"
    if not isinstance(meta, Mapping):
        raise TypeError(f"meta must be a dict, not {type(meta).__name__}")
    try:
        return json.dumps(_json_value(meta), separators=(",", ":"))
    except (TypeError, RecursionError) as error:
        raise InvalidArgumentError(
            f"meta must hold JSON values: {error}; call item() on a tensor of one element, and put "
            "other values in the saved object"
        ) from None


def _json_value(value: Any) -> object:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    # JSON has no NaN, and a loss that diverged must not cost the checkpoint.
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parent_name(parent: Parent) -> str | None:
    """The core takes None for the default, and "" for no parent."""
    if parent is ...:
        return None
    return "" if parent is None else text("parent", parent)


def best_rule(rule: KeepBest | None) -> tuple[str, int, bool | None]:
    """Return the key, the count, and whether the highest is best, if the rule says so."""
    match rule:
        case None:
            return "", 0, None
        case str():
            return text("keep_best", rule), 1, None
        case (str(key), int(count), *mode) if mode in ([], ["min"], ["max"]):
            highest = mode == ["max"] if mode else None
            return text("keep_best", key), positive("keep_best's count", count), highest
    raise InvalidArgumentError(
        f"keep_best is {rule!r}; use a key of meta, such as 'loss', ('loss', 3) or "
        "('accuracy', 3, 'max')"
    )
