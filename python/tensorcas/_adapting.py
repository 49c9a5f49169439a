"""Presents a saved state to load_into under the keys that its target has."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from . import _core
from ._keys import key_path
from ._modules import own_tensors
from ._targets import is_stateful

KeyMapping: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]


class Adapter:
    def __init__(self, structure: _core.Structure, mapping: KeyMapping | None) -> None:
        if not (mapping is None or isinstance(mapping, Mapping) or callable(mapping)):
            raise TypeError(
                f"key_mapping must be a dict or a function, not {type(mapping).__name__}"
            )
        self._structure = structure
        self._mapping = mapping

    def for_module(self, saved: _core.Node, module: torch.nn.Module) -> _core.Node:
        saved = self._structure.as_state_dict(saved)
        # Only state_dict() knows the keys, and with FSDP it gathers all weights. So ask seldom.
        keys = map(str, itertools.chain(own_tensors(module), saved.children()))
        if self._mapping is None and not any("module." in k or "_orig_mod." in k for k in keys):
            return saved
        wanted = key_path(tuple(module.state_dict()))
        return self._structure.with_keys_for(saved, wanted, self._rules_for(saved))

    def for_dict(self, saved: _core.Node, items: Mapping[Any, object]) -> _core.Node:
        """The mapping is for state dicts, and not for the dicts around them."""
        saved = self._structure.as_state_dict(saved)
        is_state_dict = self._mapping is not None and not any(
            isinstance(item, Mapping | torch.nn.Module) or is_stateful(item)
            for item in items.values()
        )
        rules = self._rules_for(saved) if is_state_dict else {}
        return self._structure.with_keys_for(saved, key_path(tuple(items)), rules)

    def _rules_for(self, saved: _core.Node) -> dict[str, str | None]:
        if isinstance(self._mapping, Mapping | None):
            rules = dict(self._mapping or {})
        else:
            rules = {key: self._mapping(key) for key in saved.children() if isinstance(key, str)}
        for old, new in rules.items():
            if not (isinstance(old, str) and isinstance(new, str | None)):
                raise TypeError(
                    f"key_mapping turns {old!r} into {new!r}; map a saved key to a str, or to None"
                )
        return rules
