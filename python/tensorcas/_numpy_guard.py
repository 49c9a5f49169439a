"""Rebuilds NumPy values from a pickle that is not trusted.

NumPy's own constructors and __setstate__ methods believe what they are told. Given raw bytes as an
array of objects, or a dtype with false flags, they would treat the bytes as pointers.
"""

import math
from typing import Any

import numpy as np

from .errors import UnsafeError

_make_scalar = np.float64().__reduce__()[0]


def _array_type(*_: object) -> None:
    """Stand for numpy.ndarray, which a pickle passes around but must not call."""
    raise UnsafeError("the snapshot builds a NumPy array from unchecked bytes; do not load it")


def _empty_array(*_: object) -> np.ndarray[Any, Any]:
    return np.empty(0, np.int8)


def _scalar(dtype: np.dtype[Any], data: bytes) -> object:
    require_plain(dtype)
    return _make_scalar(dtype, data)  # type: ignore[operator]


def _from_buffer(
    data: bytes, dtype: np.dtype[Any], shape: Any, order: Any, axes: Any = None
) -> object:
    require_plain(dtype)
    flat = np.frombuffer(bytearray(memoryview(data)), dtype)
    if axes is not None:
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)


def _string_dtype(coerce: bool, *missing: object) -> object:
    options: dict[str, Any] = {"na_object": missing[0]} if missing else {}
    return np.dtypes.StringDType(coerce=coerce, **options)


GLOBALS: dict[str, object] = {
    "numpy.dtype": np.dtype,
    "numpy.ndarray": _array_type,
    "numpy._core._internal._convert_to_stringdtype_kwargs": _string_dtype,
    **{f"numpy.{core}.multiarray._reconstruct": _empty_array for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{
        f"numpy.{cls.__name__}": cls for cls in np.sctypeDict.values() if issubclass(cls, np.number)
    },
}


def require_plain(dtype: object) -> None:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise UnsafeError("the snapshot presents raw bytes as Python objects; do not load it")


def with_state(blank: np.dtype[Any], state: Any) -> np.dtype[Any]:
    """Return the dtype that the state describes, made by NumPy's checking constructor."""
    claimed = np.dtype(blank.str, False, True)
    claimed.__setstate__(state)  # type: ignore[attr-defined]
    description: Any = claimed.subdtype or claimed.str
    if claimed.names is not None and claimed.fields is not None:
        fields = [(*claimed.fields[name], None) for name in claimed.names]
        description = {
            "names": claimed.names,
            "formats": [field[0] for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] for field in fields],
            "itemsize": claimed.itemsize,
            "aligned": claimed.isalignedstruct,
        }
    checked: np.dtype[Any] = np.dtype(description)
    return np.dtype(checked, metadata=dict(claimed.metadata)) if claimed.metadata else checked


def fill(array: np.ndarray[Any, Any], state: Any) -> None:
    *_, shape, dtype, _, data = state
    if array.size or (isinstance(data, list) and len(data) != math.prod(shape)):
        raise UnsafeError("the snapshot holds a malformed NumPy array; do not load it")
    if not isinstance(data, list):
        require_plain(dtype)
    array.__setstate__(state)
