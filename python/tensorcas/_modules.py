"""Decides whether a module can be overwritten in place, and loads the others as PyTorch does."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from . import _memory
from ._core import Node
from ._results import LoadIntoResult
from ._targets import has_extra_state

_METHODS = ("state_dict", "_save_to_state_dict", "load_state_dict")
_NormBase = nn.modules.batchnorm._NormBase
_InstanceNorm = nn.modules.instancenorm._InstanceNorm
_WEIGHT_NORM_HOOK = "torch.nn.utils.parametrizations", "_weight_norm_compat_hook"


def only_copies(module: nn.Module, saved: Node) -> bool:
    """Whether its load_state_dict would do nothing with this saved state but copy each
    tensor into the one that state_dict() has under the same key."""
    if torch.__future__.get_swap_module_params_on_conversion():
        return False
    items = saved.children()
    return all(_is_ordinary(part, prefix, items) for prefix, part in _parts(module)) and all(
        type(tensor) in (torch.Tensor, nn.Parameter)
        and (key not in items or items[key].tensor_entry() is not None)
        for key, tensor in own_tensors(module).items()
    )


def optional_keys(module: nn.Module, saved: Node) -> set[str]:
    """Return the counters that norm layers keep as they are if an older state lacks them."""
    metadata = saved.attributes().get("_metadata")
    versions = {
        key: version.integer()
        for key, node in (metadata.children() if metadata else {}).items()
        if (version := node.children().get("version"))
    }
    return {
        f"{prefix}num_batches_tracked"
        for prefix, part in _parts(module)
        if isinstance(part, _NormBase)
        and part.track_running_stats
        and versions.get(prefix[:-1]) in (None, 0, 1)
    }


def own_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """Return the parameters and persistent buffers, as they are before any hook has seen them."""
    return {
        prefix + name: tensor
        for prefix, part in _parts(module)
        for name, tensor in _direct_tensors(part).items()
    }


def devices_for(module: nn.Module, saved_on: set[str]) -> dict[str, str]:
    """Return a map_location that keeps the state off GPUs on which the module has nothing."""
    used = [str(each.device) for each in own_tensors(module).values() if not each.is_meta]
    return dict.fromkeys(saved_on - {"cpu", *used}, used[0] if used else "cpu")


def check_state(module: nn.Module, state: object, strict: bool) -> None:
    """Raise ValueError if load_state_dict is certain to refuse the state, before it can write.

    That is known for each part that PyTorch's own code loads, unless loading code above it may
    change the state on the way there.
    """
    is_overridden = _method(module, "load_state_dict") is not nn.Module.load_state_dict
    if isinstance(state, Mapping) and not is_overridden:
        # A hook that runs afterwards may strike keys off the lists.
        strict &= not any(part._load_state_dict_post_hooks for _, part in _parts(module))
        found = _problems(module, "", _with_tied_keys(module, state), strict)
        if problems := [f"{key!r} {problem}" for key, problem in found]:
            raise ValueError("; ".join(problems[:8]) + ("; and more" if problems[8:] else ""))


def drop_resized(module: nn.Module, state: object) -> list[str]:
    """Remove from the state what load_state_dict is certain to refuse for its shape."""
    is_overridden = _method(module, "load_state_dict") is not nn.Module.load_state_dict
    if not isinstance(state, dict) or is_overridden:
        return []
    keys = [key for key, _ in _problems(module, "", state, strict=False)]
    for key in keys:
        del state[key]
    return keys


def load_through(module: nn.Module, state: Any, strict: bool) -> LoadIntoResult:
    """Raise whatever the module raises. Unless `strict`, return the keys that only one side has."""
    if isinstance(state, Mapping):
        state = _with_tied_keys(module, state)
    waiting = {key for key, tensor in own_tensors(module).items() if tensor.is_meta}
    waiting = {key for key in waiting if key in state and not getattr(state[key], "is_meta", True)}
    # A module that was built in inference mode can be written only in that mode.
    needs_mode = any(map(_is_inference, own_tensors(module).values()))
    with torch.inference_mode() if needs_mode else contextlib.nullcontext():
        keys = module.load_state_dict(state, **({} if strict else {"strict": False}))
    for key, tensor in own_tensors(module).items():
        if key in waiting and tensor.is_meta:
            raise ValueError(f"{key!r} has no memory yet: materialise it first, or use load()")
    return LoadIntoResult(
        list(getattr(keys, "missing_keys", ())), list(getattr(keys, "unexpected_keys", ()))
    )


def _is_inference(tensor: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and tensor.is_inference()


def _with_tied_keys(module: nn.Module, state: Mapping[str, object]) -> Mapping[str, object]:
    views = {key: _memory.view_of(tensor) for key, tensor in own_tensors(module).items()}
    values = {view: state[key] for key, view in views.items() if view and key in state}
    tied = {key: values[view] for key, view in views.items() if view in values and key not in state}
    if not tied:
        return state
    whole = OrderedDict({**state, **tied})
    vars(whole).update(getattr(state, "__dict__", {}))  # Its _metadata.
    return whole


def _problems(
    part: nn.Module, prefix: str, state: Mapping[Any, object], strict: bool
) -> Iterator[tuple[str, str]]:
    """Yield keys, each with what is wrong with it."""
    state = {key: each for key, each in state.items() if str(key).startswith(prefix)}
    if _has_loading_code(part, prefix, state):
        return
    tensors = _direct_tensors(part)
    for name, tensor in tensors.items():
        value = state.get(key := prefix + name)
        if strict and key not in state and name != "num_batches_tracked":
            yield key, "was not saved"
        elif isinstance(value, torch.Tensor) and _is_resized(tensor, value):
            yield key, f"has shape {tuple(tensor.shape)}, but was saved with {tuple(value.shape)}"
    if has_extra_state(part):
        return  # Setting it may rebuild the children.
    if strict:
        known = {*tensors, *part._modules.keys()}
        unknown = (key for key in state if str(key)[len(prefix) :].partition(".")[0] not in known)
        yield from ((key, "is not in the target") for key in unknown)
    for name, child in part._modules.items():
        if child is not None:
            yield from _problems(child, f"{prefix}{name}.", state, strict)


def _is_resized(tensor: torch.Tensor, value: torch.Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or (not tensor.dim() and value.shape == (1,)):
        return False
    return tensor.shape != value.shape


def _direct_tensors(part: nn.Module) -> dict[str, torch.Tensor]:
    return {
        name: tensor
        for name, tensor in (*part._parameters.items(), *part._buffers.items())
        if tensor is not None and name not in part._non_persistent_buffers_set
    }


def _parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _parts(child, f"{prefix}{name}.")


def _has_loading_code(part: nn.Module, prefix: str, saved: Mapping[Any, object]) -> bool:
    """Of PyTorch's own loading code, some acts only on keys from older releases."""
    loader = _method(part, "_load_from_state_dict")
    if loader is _InstanceNorm._load_from_state_dict:
        if not part.track_running_stats and _has_key(saved, f"{prefix}running_"):
            return True
    elif loader not in (nn.Module._load_from_state_dict, _NormBase._load_from_state_dict):
        return True
    for wrapped in part._load_state_dict_pre_hooks.values():
        hook = getattr(wrapped, "hook", wrapped)
        name = getattr(hook, "__module__", None), getattr(hook, "__name__", None)
        if name != _WEIGHT_NORM_HOOK or _has_key(saved, prefix, "_g"):
            return True
    return False


def _is_ordinary(part: nn.Module, prefix: str, saved: Mapping[Any, object]) -> bool:
    return (
        not _has_loading_code(part, prefix, saved)
        and all(_method(part, name) is getattr(nn.Module, name) for name in _METHODS)
        and not (part._state_dict_pre_hooks or part._state_dict_hooks)
        and not (part._load_state_dict_post_hooks or has_extra_state(part))
        # PyTorch passes over the keys of a child that was set to None.
        and not any(
            child is None and _has_key(saved, f"{prefix}{name}.")
            for name, child in part._modules.items()
        )
    )


def _method(part: nn.Module, name: str) -> object:
    """Libraries replace methods on classes, and on single modules too."""
    return vars(part).get(name) or getattr(type(part), name)


def _has_key(saved: Mapping[Any, object], start: str, end: str = "") -> bool:
    return any(type(key) is str and key.startswith(start) and key.endswith(end) for key in saved)
