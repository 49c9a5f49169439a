"""A strict comparison of a loaded object with the original: types, bits, strides and sharing."""

import collections
import enum
import pathlib
import struct
import types
import warnings

import numpy as np
import torch

KINDS = (
    "type",
    "keys",
    "order",
    "attrs",
    "value",
    "dtype",
    "shape",
    "device",
    "layout",
    "stride",
    "conj_neg",
    "requires_grad",
    "sharing",
    "identity",
)
_BY_VALUE = (
    type(None),
    bool,
    int,
    str,
    bytes,
    bytearray,
    range,
    slice,
    enum.Enum,
    pathlib.PurePath,
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    torch.dtype,
    torch.device,
    torch.layout,
)
_MUTABLE = (dict, list, set, bytearray, collections.deque, np.ndarray, torch.Tensor)


def _short(x) -> str:
    text = hex(x) if type(x) is int and x.bit_length() > 200 else ascii(x)
    return text if len(text) <= 48 else text[:45] + "..."


def _typed(key):
    """A stand-in under which 1, 1.0 and True all differ."""
    if isinstance(key, tuple):
        return type(key), tuple(map(_typed, key))
    if isinstance(key, frozenset):
        return type(key), frozenset(map(_typed, key))
    return type(key), struct.pack("<d", key) if isinstance(key, float) else key


def _element_bytes(t) -> np.ndarray:
    """One row of bytes per element in logical order, lazy conj/neg applied by sign-bit flips."""
    size = t.element_size()
    if t.numel() == 0:
        return np.zeros((0, size), np.uint8)
    raw = torch.empty(0, dtype=torch.uint8, device=t.device).set_(t.untyped_storage())
    view = raw.as_strided(
        (*t.shape, size), (*(s * size for s in t.stride()), 1), t.storage_offset() * size
    )
    rows = view.contiguous().cpu().numpy().reshape(-1, size).copy()
    if t.is_conj() != t.is_neg():  # sign of the number, or of its imaginary half (little-endian)
        rows[:, -1] ^= 0x80
    if t.is_neg() and t.is_complex():
        rows[:, size // 2 - 1] ^= 0x80
    return rows


def _span(t):
    start = t.untyped_storage().data_ptr() + t.storage_offset() * t.element_size()
    last = sum((n - 1) * s for n, s in zip(t.shape, t.stride(), strict=False))
    return start, start + (last + 1) * t.element_size()


class _Walk:
    def __init__(self, ignore):
        self.ignore, self.found, self.dense = set(ignore), [], []
        self.forward, self.backward, self.done, self.alive = {}, {}, set(), []

    def note(self, kind, path, text):
        if kind not in self.ignore:
            self.found.append((kind, f"{path}: {kind}: {text}"))

    def equal(self, kind, path, a, b) -> bool:
        if a != b:
            self.note(kind, path, f"{_short(a)} became {_short(b)}")
        return a == b

    def visit(self, a, b, path):
        if type(a) is not type(b):
            self.note("type", path, f"{type(a).__name__} became {type(b).__name__}")
            if not any(
                isinstance(a, k) and isinstance(b, k) for k in (dict, (list, tuple), torch.Tensor)
            ):
                return None
        if isinstance(a, _MUTABLE) or (hasattr(a, "__dict__") and not isinstance(a, _BY_VALUE)):
            self.alive.append((a, b))  # ids are only unique while the objects live
            other, where = self.forward.setdefault(id(a), (id(b), path))
            if other != id(b):
                self.note("identity", path, f"was the same object as {where}, now a separate one")
            other, where = self.backward.setdefault(id(b), (id(a), path))
            if other != id(a):
                self.note("identity", path, f"was a separate object from {where}, now the same one")
            if (id(a), id(b)) in self.done:
                return None
            self.done.add((id(a), id(b)))

        if isinstance(a, torch.Tensor):
            self.tensor(a, b, path)
            if a.is_nested:
                return None  # its __dict__ holds caches
        elif isinstance(a, (np.ndarray, np.generic)):
            return self.array(a, b, path)
        elif isinstance(a, (float, complex)):
            if struct.pack("<2d", a.real, a.imag) != struct.pack("<2d", b.real, b.imag):
                self.note("value", path, f"bits differ ({a!r} vs {b!r})")
            return None
        elif isinstance(a, _BY_VALUE):
            return self.equal("value", path, a, b)
        elif isinstance(a, dict):
            self.mapping(a, b, path)
            self.equal(
                "attrs",
                path,
                getattr(a, "default_factory", None),
                getattr(b, "default_factory", None),
            )
        elif isinstance(a, (list, tuple, collections.deque)):
            self.equal("keys", f"len({path})", len(a), len(b))
            self.equal("attrs", path, getattr(a, "maxlen", None), getattr(b, "maxlen", None))
            for i, (x, y) in enumerate(zip(a, b, strict=False)):
                self.visit(x, y, f"{path}[{i}]")
        elif isinstance(a, (set, frozenset)):
            if set(map(_typed, a)) != set(map(_typed, b)):
                self.note("value", path, f"{_short(a)} became {_short(b)}")
        elif not hasattr(a, "__dict__"):
            return self.equal("value", path, a, b)

        va, vb = getattr(a, "__dict__", {}), getattr(b, "__dict__", {})
        self.equal("attrs", path, sorted(va), sorted(vb))
        for name in va:
            if name in vb:
                self.visit(va[name], vb[name], f"{path}.{name}")
        return None

    def mapping(self, a, b, path):
        ka, kb = {_typed(k): k for k in a}, {_typed(k): k for k in b}
        lost, new = [ka[k] for k in ka if k not in kb], [kb[k] for k in kb if k not in ka]
        if lost or new:
            self.note("keys", path, f"lost {_short(lost)}, gained {_short(new)}")
        elif list(ka) != list(kb):
            self.note("order", path, f"{_short(list(a))} became {_short(list(b))}")
        for k in ka:
            if k in kb:
                self.visit(a[ka[k]], b[kb[k]], f"{path}[{_short(ka[k])}]")

    def array(self, a, b, path):
        if not (
            self.equal("dtype", path, a.dtype, b.dtype)
            and self.equal("shape", path, a.shape, b.shape)
        ):
            return
        if a.dtype.hasobject:
            self.visit(a.tolist(), b.tolist(), path)
        elif a.tobytes() != b.tobytes():
            self.note("value", path, "array bytes differ")
        self.equal("stride", f"isfortran({path})", bool(np.isfortran(a)), bool(np.isfortran(b)))

    def tensor(self, a, b, path):
        self.equal("requires_grad", path, a.requires_grad, b.requires_grad)
        self.equal("device", path, a.device, b.device)
        if not (
            self.equal("layout", path, (a.layout, a.is_nested), (b.layout, b.is_nested))
            and self.equal("dtype", path, a.dtype, b.dtype)
        ):
            return None
        if a.is_nested:
            return self.visit(
                list(a.detach().unbind()), list(b.detach().unbind()), f"{path}.unbind()"
            )
        if not self.equal("shape", path, tuple(a.shape), tuple(b.shape)):
            return None
        if a.layout != torch.strided:
            if a.layout == torch.sparse_coo:
                self.equal("layout", f"{path}.is_coalesced()", a.is_coalesced(), b.is_coalesced())
                parts = ("_indices", "_values")
            elif a.layout in (torch.sparse_csr, torch.sparse_bsr):
                parts = ("crow_indices", "col_indices", "values")
            elif a.layout in (torch.sparse_csc, torch.sparse_bsc):
                parts = ("ccol_indices", "row_indices", "values")
            else:
                parts = ("to_dense",)
            for part in parts:
                self.visit(
                    getattr(a.detach(), part)(), getattr(b.detach(), part)(), f"{path}.{part}()"
                )
            return None
        if a.is_quantized:
            try:
                scheme = b.qscheme()
            except RuntimeError:
                return self.note("value", path, "quantized dtype without a scale or zero point")
            if not self.equal("layout", path, a.qscheme(), scheme):
                return None
            parts = (
                ("q_scale", "q_zero_point")
                if scheme == torch.per_tensor_affine
                else ("q_per_channel_axis", "q_per_channel_scales", "q_per_channel_zero_points")
            )
            for part in parts:
                self.visit(getattr(a, part)(), getattr(b, part)(), f"{path}.{part}()")
        if not (a.is_meta or b.is_meta) and a.numel():
            if _span(b)[1] > b.untyped_storage().data_ptr() + b.untyped_storage().nbytes():
                return self.note("value", path, "tensor reaches past the end of its storage")
            wrong = np.flatnonzero((_element_bytes(a) != _element_bytes(b)).any(axis=1))
            if wrong.size:
                self.note(
                    "value",
                    path,
                    f"{wrong.size} of {a.numel()} elements differ, first at {wrong[0]}",
                )
            self.dense.append((path, a, b))
        self.equal("conj_neg", path, (a.is_conj(), a.is_neg()), (b.is_conj(), b.is_neg()))
        self.equal("stride", path, a.stride(), b.stride())
        return None

    def sharing(self):
        """Tensors with one storage or overlapping bytes must still share, at the same distance."""

        def groups(side):
            items = [
                (str(d[side].device), *_span(d[side]), d[side].untyped_storage()._cdata, i)
                for i, d in enumerate(self.dense)
            ]
            parent = list(range(len(items)))

            def root(i):
                while parent[i] != i:
                    i = parent[i]
                return i

            def join(i, j):
                i, j = root(i), root(j)
                parent[max(i, j)] = min(i, j)

            owners, open_run = {}, None
            for device, lo, hi, storage, i in sorted(items):
                join(i, owners.setdefault(storage, i))
                if open_run and open_run[0] == device and lo < open_run[1]:
                    join(i, open_run[2])
                    hi = max(hi, open_run[1])
                open_run = (device, hi, i)
            return [(root(i), items[i][1] - items[root(i)][1]) for i in range(len(items))]

        for i, ((ra, da), (rb, db)) in enumerate(zip(groups(1), groups(2), strict=False)):
            path = self.dense[i][0]
            if ra < rb:
                self.note(
                    "sharing", path, f"shared memory with {self.dense[ra][0]}, no longer does"
                )
            elif ra > rb:
                self.note(
                    "sharing", path, f"was separate from {self.dense[rb][0]}, now shares its memory"
                )
            elif da != db:
                self.note(
                    "sharing", path, f"distance from {self.dense[ra][0]} was {da} bytes, now {db}"
                )


def differences(a, b, ignore=()) -> list[tuple[str, str]]:
    """Every difference between original `a` and loaded `b`, except those whose kind is in `ignore`.

    Not compared, on purpose: storage size and absolute storage offset (a store may trim unused
    bytes), .grad and grad_fn (torch.save drops them), sharing among numpy arrays, meta tensors
    or empty tensors.
    """
    unknown = set(ignore) - set(KINDS)
    if unknown:
        raise ValueError(f"unknown kinds {sorted(unknown)}; choose from {KINDS}")
    walk = _Walk(ignore)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        walk.visit(a, b, "obj")
        walk.sharing()
    return walk.found


def same(a, b, ignore=()) -> str | None:
    """None if `b` is a faithful copy of `a`, else the first difference."""
    found = differences(a, b, ignore)
    return found[0][1] if found else None


def assert_same(expected, actual):
    difference = same(expected, actual)
    assert difference is None, difference
