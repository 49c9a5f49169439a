"""What a pickle may name when it is loaded with `weights_only=True`."""

import argparse
import collections
import datetime
import decimal
import functools
import importlib
import pathlib
import types
import uuid
from collections.abc import Iterable
from typing import Any

import torch

from . import _numpy_guard

STATEFUL_TYPES = (
    argparse.Namespace,
    collections.Counter,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
    torch.Generator,
    types.SimpleNamespace,
    uuid.UUID,
)
"""The allowed types on which a pickle may set state."""

_BUILTIN_TYPES = (
    *(bool, int, float, complex, str, bytes, bytearray),
    *(tuple, list, dict, set, frozenset, range, slice),
)
_VALUE_TYPES = (
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
    decimal.Decimal,
)
# Making a path touches no file, and a pickle cannot call its methods.
_PATH_TYPES = {
    "PosixPath": pathlib.PosixPath,
    "PurePosixPath": pathlib.PurePosixPath,
    "PureWindowsPath": pathlib.PureWindowsPath,
    "WindowsPath": pathlib.PureWindowsPath,  # The class itself works only on Windows.
}
_PATH_MODULES = ("pathlib", "pathlib._local")  # The second is Python 3.13's.
_TORCH_NAMES = (
    "torch.Size",
    "torch.Tensor",
    "torch.device",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch._utils._rebuild_nested_tensor",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.nested._internal.nested_tensor.NestedTensor",
    "torch.nested._internal.nested_tensor._rebuild_njt",
    "torch.nn.parameter.Parameter",
    "torch.nn.parameter.UninitializedBuffer",
    "torch.nn.parameter.UninitializedParameter",
    "torch.serialization._get_layout",
    "torch.torch_version.TorchVersion",
    # Jagged tensors carry these, and PyTorch allows them once it has imported their modules.
    "torch._dynamo.decorators._DimRange",
)


def _name_of(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


@functools.cache
def _defaults() -> dict[str, object]:
    constants = (torch.dtype, torch.qscheme, torch.memory_format)
    return {
        **{_name_of(cls): cls for cls in _BUILTIN_TYPES + _VALUE_TYPES + STATEFUL_TYPES},
        **{f"{home}.{name}": cls for home in _PATH_MODULES for name, cls in _PATH_TYPES.items()},
        **{str(value): value for value in vars(torch).values() if isinstance(value, constants)},
        **_numpy_guard.GLOBALS,
    }


def trusted_by_user() -> dict[str, object]:
    """Return what was given to torch.serialization.add_safe_globals, by name."""
    pairs = (
        item if isinstance(item, tuple) else (item, _name_of(item))
        for item in torch.serialization.get_safe_globals()
    )
    return {name: value for value, name in pairs}


def refusal(names: Iterable[str]) -> str | None:
    """Say which of these names are not allowed, if any, in words that follow a snapshot's name."""
    unusual = [name for name in names if name not in _defaults() and name not in _TORCH_NAMES]
    if not unusual or not (refused := sorted(set(unusual).difference(trusted_by_user()))):
        return None
    more = f" and {len(refused) - 5} more" if refused[5:] else ""
    is_whole = any(name.startswith(("torch.nn.modules.", "torch.optim.")) for name in refused)
    advice = "save the state_dict() of a module or an optimizer instead, or " if is_whole else ""
    return (
        f"holds {', '.join(map(repr, refused[:5]))}{more}, which a load refuses by default because "
        f"that could run code; {advice}if you trust the snapshot, load it with weights_only=False, "
        "or allow these with torch.serialization.add_safe_globals"
    )


def find(name: str, trusted: dict[str, object]) -> object | None:
    if name in _TORCH_NAMES:
        module, _, attribute = name.rpartition(".")
        return getattr(importlib.import_module(module), attribute, None)
    return _defaults().get(name, trusted.get(name))
