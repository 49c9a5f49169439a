"""Small objects that people hand to torch.save. CASES[name]() builds an equal one each time."""

import argparse
import collections
import dataclasses
import enum
import pathlib
import random
import struct
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

CASES: dict[str, Callable[[], object]] = {}

# torch.save itself refuses the first and drops the sharing in the other two.
BEYOND_TORCH_SAVE = ("shared_across_dtypes", "shared_through_numpy", "same_pointer_two_lengths")


def case(fn):
    def build():
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(7)
            return fn()

    build.__name__, build.__doc__ = fn.__name__, fn.__doc__
    CASES[fn.__name__] = build
    return build


def _can(probe) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            probe()
        return True
    except Exception:
        return False


def case_if(available: bool):
    return case if available else (lambda fn: fn)


def _ramp(*shape, dtype=torch.float32, start=1):
    n = int(np.prod(shape))
    return torch.arange(start, start + n).to(dtype).reshape(shape).clone()


def _from_bytes(data, dtype):
    return torch.tensor(list(data), dtype=torch.uint8).view(dtype)


def _by_dtype_name(*names):
    found = [n for n in names if hasattr(torch, n)]
    return {
        n: _from_bytes([(b + i) % 256 for b in range(256)], getattr(torch, n))
        for i, n in enumerate(found)
    }


# ---------------------------------------------------------------- sharing


@case
def plain():
    """Control: two ordinary tensors under sorted string keys."""
    return {"a": _ramp(2, 3), "b": _ramp(4, start=50)}


@case
def tied_weights():
    """An embedding and an output head that are one weight."""
    net = nn.ModuleDict({"embed": nn.Embedding(5, 3), "head": nn.Linear(3, 5, bias=False)})
    net["head"].weight = net["embed"].weight
    return dict(net.state_dict())


@case
def same_object_twice():
    """One Parameter object under two keys must come back as one object."""
    p = nn.Parameter(_ramp(3))
    return {"a": p, "b": p}


@case
def equal_but_separate():
    """Equal bytes in separate memory must stay separate after deduplication."""
    return {"exp_avg": torch.zeros(8), "exp_avg_sq": torch.zeros(8)}


@case
def equal_bytes_other_dtype():
    """The same bytes under three dtypes and shapes, in separate memory."""
    return {
        "a": torch.zeros(4),
        "b": torch.zeros(2, 2, dtype=torch.int32),
        "c": torch.zeros(16, dtype=torch.bool),
    }


@case
def trailing_zero_lengths():
    """Buffers that differ only by trailing zero bytes, shortest first."""
    return {"a": torch.tensor([1], dtype=torch.int16), "b": torch.tensor([1, 0], dtype=torch.int16)}


@case
def sign_flips():
    """A tensor, its negation and 64 copies with one sign changed: a weak hash merges some."""
    out = {"a": _ramp(3), "a_negated": -_ramp(3)}
    for i in range(64):
        out[f"flip{i:02}"] = _ramp(64)
        out[f"flip{i:02}"][i] *= -1
    return out


@case
def slice_of_large():
    """Five elements from the middle of a 1 MiB storage."""
    return {"part": _ramp(1 << 18)[1000:1005]}


@case
def overlapping_views():
    """Windows that overlap in part, and a strided one across both."""
    base = _ramp(12)
    return {"left": base[:8], "odd": base[1::2], "right": base[5:]}


@case
def shared_across_dtypes():
    """One storage seen as complex, as float and as bytes."""
    z = torch.complex(_ramp(4), _ramp(4, start=9))
    return {"bytes": z.view(torch.uint8), "pairs": torch.view_as_real(z), "z": z}


@case
def shared_through_numpy():
    """Two storage objects over overlapping parts of one numpy buffer."""
    buf = np.arange(10, dtype=np.float32)
    return {"tail": torch.from_numpy(buf[4:]), "whole": torch.from_numpy(buf)}


@case
def same_pointer_two_lengths():
    """Two storage objects that start at one address, the short one first."""
    buf = np.arange(10, dtype=np.float32)
    return {"head": torch.from_numpy(buf[:4]), "whole": torch.from_numpy(buf)}


# ---------------------------------------------------------------- layout


@case
def transposed():
    """Dense weights whose strides are permuted."""
    return {"p": _ramp(2, 3, 4, start=20).permute(2, 0, 1), "t": _ramp(3, 5).t()}


@case
def channels_last():
    """Convolution weights in the two channels-last formats."""
    return {
        "2d": _ramp(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "3d": _ramp(2, 3, 2, 2, 2).contiguous(memory_format=torch.channels_last_3d),
    }


@case
def expanded():
    """Stride 0 and self-overlapping windows: more elements than storage."""
    return {"ids": torch.arange(4).expand(3, 4), "windows": _ramp(6).unfold(0, 3, 1)}


@case
def conj_bit():
    """A lazily conjugated tensor."""
    return {"z": torch.complex(_ramp(3), _ramp(3, start=5)).conj()}


@case
def empty_tensors():
    """Several empty tensors; a null data pointer does not mean they share."""
    return {"a": torch.empty(0), "b": torch.empty(0), "c": torch.empty(3, 0, 2)}


@case
def zero_dim():
    """Shape () must not turn into shape (1,), nor the reverse."""
    return {"a": torch.tensor(9), "b": torch.tensor([2.5]), "c": torch.tensor(True)}


# ---------------------------------------------------------------- dtypes and bits


@case
def common_dtypes():
    """Everyday dtypes at odd byte lengths."""
    names = [
        "bfloat16",
        "bool",
        "float16",
        "float32",
        "float64",
        "int16",
        "int32",
        "int64",
        "int8",
        "uint8",
    ]
    return {n: _ramp(3, dtype=getattr(torch, n), start=7 * i) for i, n in enumerate(names)}


@case
def wide_unsigned():
    """uint16, uint32 and uint64, including values with the top bit set."""
    return _by_dtype_name("uint16", "uint32", "uint64")


@case
def float8():
    """All 256 bit patterns of the two usual 8-bit floats."""
    return _by_dtype_name("float8_e4m3fn", "float8_e5m2")


@case
def float8_rare_and_float4():
    """The fnuz floats, the exponent-only scale type and packed 4-bit floats."""
    return _by_dtype_name(
        "float4_e2m1fn_x2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"
    )


@case
def complex64():
    """A rotary-embedding style complex buffer."""
    return {"freqs": torch.complex(_ramp(2, 3), -_ramp(2, 3))}


@case
def complex32_and_128():
    """Half and double precision complex numbers."""
    return _by_dtype_name("complex128", "complex32")


@case
def nan_payloads():
    """Quiet and signalling NaNs with payloads, both zeros, infinity and a denormal."""
    single = struct.pack("<7I", 0x7FC00123, 0xFFC00001, 0x7F800001, 0x80000000, 0, 0x7F800000, 1)
    half = struct.pack("<4H", 0x7FC1, 0x7F81, 0x7C01, 0x8000)
    return {
        "a": _from_bytes(single, torch.float32),
        "b": _from_bytes(half, torch.bfloat16),
        "c": _from_bytes(half[::-1] + half, torch.float16),
    }


# ---------------------------------------------------------------- kinds of tensor


@case
def parameters():
    """A trainable and a frozen Parameter, and a plain leaf that wants gradients."""
    return {
        "frozen": nn.Parameter(_ramp(2), requires_grad=False),
        "leaf": _ramp(3).requires_grad_(),
        "trained": nn.Parameter(_ramp(4)),
    }


@case
def non_leaf():
    """A loss that is still attached to its graph."""
    return {"loss": (_ramp(3).requires_grad_() * 2).sum()}


class TaggedTensor(torch.Tensor):
    pass


@case
def tensor_subclass():
    """A user-defined Tensor subclass that carries an attribute."""
    t = _ramp(3).as_subclass(TaggedTensor)
    t.unit = "volt"
    return {"t": t}


@case
def sparse_coo():
    """A coalesced COO tensor and one with a repeated index."""
    return {
        "merged": torch.eye(3).to_sparse(),
        "raw": torch.sparse_coo_tensor([[2, 0, 2]], [4.0, 5.0, 6.0], (4,)),
    }


_QUANT = _can(lambda: torch.quantize_per_tensor(torch.ones(1), 0.5, 0, torch.qint8))


@case_if(_QUANT)
def quantized():
    """Per-tensor and per-channel quantized weights, with a dtype and a tuple beside them."""
    rows = torch.quantize_per_channel(
        _ramp(2, 3), torch.tensor([0.1, 0.3]), torch.tensor([0, 2]), 0, torch.qint8
    )
    whole = torch.quantize_per_tensor(_ramp(4), 0.25, 3, torch.quint8)
    return {"act": whole, "dtype": torch.qint8, "packed": (rows, None)}


@case_if(_can(lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])))
def nested_strided():
    """A nested tensor in the strided layout."""
    return {"n": torch.nested.nested_tensor([_ramp(2, 3), _ramp(1, 3)])}


@case
def nested_jagged():
    """A nested tensor in the jagged layout."""
    return {"n": torch.nested.nested_tensor([_ramp(2, 3), _ramp(1, 3)], layout=torch.jagged)}


@case
def meta():
    """A tensor with a shape and no data."""
    return {"w": torch.empty(3, 4, device="meta", dtype=torch.float16)}


@case
def bare_tensor():
    """The saved object is a tensor, not a dict."""
    return _ramp(2, 2)


# ---------------------------------------------------------------- training state


def _stepped(make_optimizer):
    net = nn.Linear(3, 2)
    opt = make_optimizer(net.parameters())
    net(_ramp(4, 3)).square().sum().backward()
    opt.step()
    return opt


@case
def module_metadata():
    """A real state_dict: an OrderedDict whose _metadata holds layer versions."""
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).state_dict()


@case
def adam_state():
    """Optimizer state: int keys, None values, a betas tuple and 0-dim step counters."""
    return _stepped(lambda p: torch.optim.AdamW(p, lr=0.01)).state_dict()


@case
def stateless_optimizer():
    """Plain SGD, whose state is an empty dict."""
    return _stepped(lambda p: torch.optim.SGD(p, lr=0.1)).state_dict()


@case
def rng_python_and_torch():
    """Python's RNG state (must stay tuples) and torch's byte tensor."""
    return {
        "python": random.Random(3).getstate(),
        "torch": torch.Generator().manual_seed(3).get_state(),
    }


@case
def rng_numpy():
    """The legacy numpy RNG tuple, which holds a uint32 array."""
    return {"numpy": np.random.RandomState(3).get_state()}


@case
def numpy_scalars():
    """Metrics left as numpy scalars; np.float64 passes isinstance(x, float)."""
    return {
        "acc": np.float32(0.75),
        "best": np.bool_(True),
        "lr": np.float64(1e-3),
        "step": np.int64(12),
    }


@case
def numpy_arrays():
    """C order, Fortran order, 0-dim, empty and string arrays."""
    grid = np.arange(6.0).reshape(2, 3)
    return {
        "c": grid,
        "empty": np.zeros((0, 2)),
        "f": np.asfortranarray(grid),
        "names": np.array(["ox", "yak"]),
        "scalar": np.array(4),
    }


@case
def namespace():
    """Command-line arguments stored beside the weights."""
    return {"args": argparse.Namespace(lr=0.1, sizes=[4, 2], resume=None), "w": _ramp(2)}


class Phase(enum.Enum):
    WARMUP = 1


@dataclasses.dataclass
class Settings:
    out: pathlib.PurePosixPath
    phase: Phase
    mean: torch.Tensor


Pair = collections.namedtuple("Pair", "weight bias")


@case
def user_classes():
    """A dataclass, an enum, a path and a namedtuple, with tensors inside."""
    return {
        "cfg": Settings(pathlib.PurePosixPath("runs/a"), Phase.WARMUP, _ramp(3)),
        "pair": Pair(_ramp(2), None),
    }


@case
def whole_module():
    """An nn.Module saved as an object."""
    return nn.Sequential(nn.Linear(2, 2), nn.ReLU())


# ---------------------------------------------------------------- containers, keys, scalars


@case
def key_order():
    """Keys in an order that is neither sorted nor grouped by dtype."""
    return {
        "z": _ramp(1, dtype=torch.int8),
        "layer.10": _ramp(2),
        "layer.2": _ramp(3),
        "a": _ramp(4),
    }


@case
def empty_containers():
    """Empty dicts, lists and tuples at several depths."""
    return {"d": {}, "deep": {"d": {}}, "l": [], "t": (), "w": _ramp(2)}


@case
def empty_top_level():
    """Nothing but an empty dict."""
    return {}


@case
def tuples_and_lists():
    """Tuples, lists and torch.Size, with and without tensors in them."""
    return {"l": [_ramp(1), (1, 2)], "size": torch.Size([2, 3]), "t": (_ramp(2), [1, 2])}


@case
def int_and_str_keys():
    """The keys 1 and "1" side by side."""
    return {1: _ramp(2), "1": _ramp(3)}


@case
def dotted_key_clash():
    """A dotted key and a nested key that flatten to one name."""
    return {"enc": {"w": _ramp(2)}, "enc.w": _ramp(3)}


@case
def slash_keys():
    """Distinct keys that a file system treats as one path."""
    return {"a/./b": _ramp(1), "a//b": _ramp(2), "a/b": _ramp(3)}


@case
def key_is_prefix():
    """One key would be a file where another needs a folder; also the empty key."""
    return {"": _ramp(3), "loss": _ramp(1), "loss/val": _ramp(2)}


@case
def unicode_keys():
    """Keys that differ by case or by normal form, with CJK, emoji, quote and newline."""
    keys = sorted(
        ["W", "w", "\u00e9", "e\u0301", "\u6743\u91cd", "\U0001f600", 'a"b\\c', "two\nlines"]
    )
    return {k: _ramp(i + 1) for i, k in enumerate(keys)}


@case
def reserved_key():
    """A tensor under the name that safetensors keeps for its own header."""
    return {"__metadata__": _ramp(2), "w": _ramp(3)}


@case
def special_floats():
    """inf, a NaN with a payload, -0.0, and 1.0 beside 1 and True."""
    odd_nan = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000ABC))[0]
    return {
        "best": float("inf"),
        "loss": odd_nan,
        "ones": [1.0, 1, True],
        "tiny": 5e-324,
        "zero": -0.0,
    }


@case
def huge_ints():
    """Ints past 53 bits, 64 bits and 255 bytes."""
    return {"a": 2**53 + 1, "b": -(2**63) - 1, "c": 2**64 - 1, "d": 2**2100 + 1}


@case
def builtin_values():
    """bytes, bytearray, set, complex and None."""
    return {"b": b"\0\xff", "ba": bytearray(b"xy"), "c": 1 - 2j, "none": None, "s": {1, "two"}}


@case
def more_builtin_values():
    """Empty bytes, frozenset, range, slice, deque and defaultdict."""
    return {
        "b": b"",
        "dd": collections.defaultdict(list, k=[1]),
        "dq": collections.deque([1.5], maxlen=4),
        "fs": frozenset({3}),
        "r": range(1, 9, 2),
        "sl": slice(1, None),
    }


@case
def torch_values():
    """dtype, device and layout objects as values."""
    return {"device": torch.device("cuda:1"), "dtype": torch.bfloat16, "layout": torch.strided}


@case
def many_tiny_tensors():
    """Five hundred one-element tensors."""
    return {f"t{i:03}": torch.tensor([i]) for i in range(500)}
