"""Remembers which of a model's tensors PEFT picks for an adapter.

To pick them, PEFT walks the model several times and may ask the hub about the base model. That
takes longer than all the rest of a LoRA checkpoint, and the answer is the same each time.
"""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .._memory import view_of
from .interceptor import is_plain_tensor
from .patches import replaced

_PICK = "get_peft_model_state_dict"


class AdapterKeys:
    def __init__(self) -> None:
        self._known: dict[str, tuple[object, dict[str, str] | None]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return AdapterKeys, ()

    def remembered(self) -> contextlib.AbstractContextManager[None]:
        """Within this, PEFT picks anew only if the model's keys or the settings have changed."""
        module = sys.modules.get("peft.peft_model")
        if (stock := getattr(module, _PICK, None)) is None:
            return contextlib.nullcontext()
        return replaced(module, _PICK, functools.partial(self._pick, stock))

    def _pick(self, stock: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        adapter = kwargs.get("adapter_name", "")
        description, sources = self._known.get(adapter, (None, {}))
        config = model.peft_config.get(adapter)
        # Other methods can make the choice, or the tensors, depend on the values.
        if args or sources is None or getattr(config, "peft_type", None) != "LORA":
            return stock(model, *args, **kwargs)
        state = kwargs.get("state_dict") or model.state_dict()
        settings = {key: value for key, value in kwargs.items() if key != "state_dict"}
        words = getattr(getattr(model, "config", None), "vocab_size", None)
        now = id(model), repr((model.peft_config, settings, words)), list(state)
        if now == description:
            picked = {key: state[source] for key, source in sources.items()}
            if all(map(is_plain_tensor, picked.values())):
                return picked
        picked = stock(model, **kwargs)
        self._known[adapter] = now, _sources_of(picked, state)
        return picked


def _sources_of(picked: dict[str, Any], state: dict[str, Any]) -> dict[str, str] | None:
    """Return each one's key in the state, or None unless each is exactly one of its tensors."""
    keys = defaultdict(list)
    for key, value in state.items():
        keys[_identity_of(value)].append(key)
    keys.pop(None, None)
    found = {key: keys[_identity_of(value)] for key, value in picked.items()}
    if any(len(sources) != 1 for sources in found.values()):
        return None
    return {key: sources[0] for key, sources in found.items()}


def _identity_of(value: Any) -> object:
    return view_of(value) if is_plain_tensor(value) else None
