"""Gives back to a state dict what torch.distributed.checkpoint takes from it.

DCP turns every key into text and leaves out empty dicts, before a storage writer sees the state.
Our writer saves integer keys as integers all the same, but other snapshots may hold them as text.
Given such keys, an optimizer drops its moments and a scheduler its milestones, and neither says so.
The state that the target has now shows what the keys were.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def _original_keys(saved: Collection[object], wanted: Collection[object]) -> dict[Any, object]:
    """Map each saved key that is only the text of a wanted key to that key."""
    if not all(type(key) is str for key in saved):
        return {}
    spelt = {str(key): key for key in wanted if not isinstance(key, str)}
    return {text: key for text, key in spelt.items() if text in saved and text not in wanted}


def is_hollow(value: object) -> bool:
    """Whether DCP saves nothing at all for it."""
    if isinstance(value, Mapping):
        return all(map(is_hollow, value.values()))
    return isinstance(value, list) and bool(value) and all(map(is_hollow, value))


def restored(saved: object, current: object) -> Any:
    """Mend a state that was just loaded, in place where it can be. `current` may be None."""
    return _restored(saved, current, {})


def restored_item(saved: object, container: Any, key: object) -> object:
    """The same for a value that is to replace an item, such as a new optimizer's empty state."""
    return restored(saved, (key == "state" and _parameter_keys(container)) or container[key])


def add_hollows(saved: object, current: object) -> None:
    """Put back the empty dicts that a load_state_dict would look for."""
    if type(saved) is dict and isinstance(current, Mapping):
        saved.update({k: v for k, v in current.items() if k not in saved and is_hollow(v)})


def _restored(saved: object, current: object, seen: dict[int, tuple[object, object]]) -> object:
    if id(saved) in seen:
        return seen[id(saved)][1]
    seen[id(saved)] = saved, saved
    if type(saved) is list:
        guides = dict(enumerate(current)) if isinstance(current, list) else {}
        for position, child in enumerate(saved):
            if isinstance(child, dict | list):
                saved[position] = _restored(child, guides.get(position), seen)
    elif type(saved) is dict:  # DCP leaves no other kind.
        guide = current if isinstance(current, Mapping) else {}
        _mend_optimizer(saved, guide)
        _rename(saved, _integer_keys(saved, guide) | _original_keys(saved, guide))
        for key, child in saved.items():
            if isinstance(child, dict | list):
                saved[key] = _restored(child, guide.get(key), seen)
        if isinstance(guide, Counter):
            seen[id(saved)] = saved, Counter(saved)
    return seen[id(saved)][1]


def _mend_optimizer(saved: dict[Any, Any], guide: Mapping[Any, object]) -> None:
    """A new optimizer has no state to go by, but the saved groups list their parameters' keys."""
    if keys := _parameter_keys(saved):
        state = saved.setdefault("state", {}) if "state" in guide else saved.get("state")
        if type(state) is dict:
            _rename(state, _original_keys(state, keys))


def _parameter_keys(state: object) -> dict[object, None]:
    """Empty unless this is an optimizer's state dict."""
    groups = state.get("param_groups") if isinstance(state, Mapping) else None
    if not isinstance(groups, list) or not all(map(_is_group, groups)):
        return {}
    return {key: None for group in groups for key in group["params"]}


def _is_group(group: object) -> bool:
    parameters = group.get("params") if isinstance(group, dict) else None
    return isinstance(parameters, list) and all(type(each) in (int, str) for each in parameters)


def _integer_keys(saved: Collection[Any], guide: Mapping[Any, object]) -> dict[Any, object]:
    """The target's own keys may be other numbers, as its milestones are if they were edited."""
    is_numbered = all(type(key) is int for key in guide) and (guide or isinstance(guide, Counter))
    if is_numbered and all(type(key) is str and _INTEGER.fullmatch(key) for key in saved):
        return {key: int(key) for key in saved}
    return {}


def _rename(items: dict[Any, object], names: Mapping[Any, object]) -> None:
    if names:
        renamed = {names.get(key, key): value for key, value in items.items()}
        items.clear()
        items.update(renamed)
