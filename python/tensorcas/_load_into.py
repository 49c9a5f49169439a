"""Loads a snapshot into objects that exist already, or refuses and leaves them as they were.

It checks all that it can first. Then come the objects that load themselves, since they may still
refuse and can be put back. Tensors are overwritten last, when nothing can refuse any more.
"""

from collections.abc import Mapping, MutableMapping, Set
from dataclasses import dataclass
from typing import Any

import torch

from . import _dcp_keys, _memory, _modules
from ._load import Loader
from ._outline import Key, Outline, Path, children, display
from ._overwrite import Unread, overwrite_all
from ._results import LoadIntoResult
from ._targets import holds_tensors, is_filled_in_place, is_stateful, items_of, view_of
from ._undo import Undo
from .errors import Error, InvalidArgumentError

_MOST_PROBLEMS_SHOWN = 8
_OPTIMIZER_STATE = {"state": None, "param_groups": None}


@dataclass
class _Leaf:
    path: Path
    parent: Any
    target: Any
    saved: Any
    """A node of the snapshot's outline."""
    current: Any = None
    """The state that the target has now, if it loads itself."""
    value: Any = None
    """What the target is to get."""


def load_into(loader: Loader, target: object, key: Key | None, strict: bool) -> LoadIntoResult:
    outline = loader.outline()
    saved = outline.root if key is None else outline.node_at(key, loader.name)
    job = _Job(loader, _Leaf((), None, target, saved), strict)
    job.check_keys()
    job.check_dense()
    job.read_others()
    undo = Undo()
    try:
        job.hand_over_states(undo)
    except BaseException:
        undo.run()
        raise
    job.write()
    return job.keys


class _Job:
    def __init__(self, loader: Loader, root: _Leaf, strict: bool) -> None:
        self._loader = loader
        self._root = root
        self._strict = strict
        self.keys = LoadIntoResult([], [])
        self._problems: list[str] = []
        self._missing: list[_Leaf] = []
        self._tensors: list[_Leaf] = []
        self._modules: list[_Leaf] = []  # Only those with loading code of their own.
        self._stateful: list[_Leaf] = []
        self._replaced: list[_Leaf] = []

    def check_keys(self) -> None:
        self._match(self._root)
        # A tied weight is not missing if it is filled under another key.
        filled = {view_of(leaf.target) for leaf in self._tensors if self._missing} - {None}
        self.keys.missing_keys.extend(
            display(leaf.path) for leaf in self._missing if view_of(leaf.target) not in filled
        )
        if any(holds_tensors(leaf.target) for leaf in self._missing) and not (
            self._tensors or self._modules
        ):
            raise self._missed_everything((items_of(self._root.target) or {}).keys())
        if self._strict:
            self._problems += [f"{key!r} is not in the snapshot" for key in self.keys.missing_keys]
            self._problems += [f"{key!r} is not in the target" for key in self.keys.unexpected_keys]
        self._stop_at_problems(" (strict=False allows different keys)" if self._strict else "")

    def check_dense(self) -> None:
        dense = [leaf for leaf in self._tensors if _modules.is_dense_node(leaf.saved)]
        stored = self._loader.snapshot.tensors([leaf.saved.entry for leaf in dense])
        for leaf, (layout, address) in zip(dense, stored, strict=True):
            leaf.value = Unread(leaf.saved.entry, layout, address)
            shape, strides = tuple(layout[2]), layout[3]
            if shape == (1,) and _is_scalar_of_module(leaf):
                leaf.target = leaf.target.unsqueeze(0)
            if self._fits(leaf, _memory.dtype_of(layout), shape) and any(
                strides[i] for i in _memory.broadcast_dimensions(leaf.target)
            ):
                self._note(leaf.path, "is expanded, so its elements share memory")
        self._stop_at_problems()

    def read_others(self) -> None:
        tensors = [leaf for leaf in self._tensors if leaf.value is None]
        leaves = [*tensors, *self._stateful, *self._replaced]
        values = self._loader.load(Outline.of([leaf.saved for leaf in leaves]))
        for leaf, value in zip(leaves, values, strict=True):
            leaf.value = value
        for leaf in tensors:
            value = leaf.value
            if not isinstance(value, torch.Tensor) or not _is_materialised(value):
                self._note(leaf.path, "is a tensor, but the snapshot has no tensor values for it")
            elif self._fits(leaf, value.dtype, _shape(value), value.layout):
                self._check_kinds(leaf.path, leaf.target, value)
        for leaf in self._replaced:
            leaf.value = _dcp_keys.restored_item(leaf.value, leaf.parent, leaf.path[-1])
        for leaf in self._stateful:
            state = leaf.value.state_dict() if is_stateful(leaf.value) else leaf.value
            leaf.value = _dcp_keys.restored(state, leaf.current)
            _dcp_keys.add_hollows(leaf.value, leaf.current)
        for leaf in self._modules:
            self._read_module_state(leaf)
        self._stop_at_problems()

    def hand_over_states(self, undo: Undo) -> None:
        """Modules come first, since an optimizer goes by the parameters that it finds."""
        for leaf in (*self._modules, *self._stateful):
            undo.remember(leaf.target)
        has_matched = bool(self._tensors) or not self._modules
        for leaf in (*self._modules, *self._stateful):
            try:
                if isinstance(leaf.target, torch.nn.Module):
                    has_matched |= self._load_module(leaf)
                else:
                    leaf.target.load_state_dict(leaf.value)
            except (Error, MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                raise self._refusal_by(leaf, error) from error
        if not has_matched:
            raise self._missed_everything(self._modules[0].current.keys())

    def write(self) -> None:
        overwrite_all(self._loader, [(leaf.target, leaf.value) for leaf in self._tensors])
        for leaf in self._replaced:
            leaf.parent[leaf.path[-1]] = leaf.value

    def _match(self, leaf: _Leaf) -> None:
        target = leaf.target
        if isinstance(target, torch.Tensor):
            self._tensors.append(leaf)
        elif isinstance(target, torch.nn.Module) and not _modules.only_copies(target, leaf.saved):
            self._modules.append(leaf)
        elif (items := items_of(target)) is not None and (
            not leaf.path or is_filled_in_place(target)
        ):
            self._match_items(leaf, items)
        elif is_stateful(target):
            self._check_state_keys(leaf)
            self._stateful.append(leaf)
        elif isinstance(leaf.parent, MutableMapping | list):
            self._replaced.append(leaf)
        elif leaf.path:
            self._note(leaf.path, "cannot be replaced, because its container is immutable")
        else:
            raise TypeError(
                "load_into fills a module, an optimizer, a tensor, or dicts and lists of those, "
                f"not {type(target).__name__}; use load()"
            )

    def _match_items(self, leaf: _Leaf, items: Mapping[Any, object]) -> None:
        saved = children(leaf.saved)
        if names := _dcp_keys.original_keys(saved, items):
            saved = {names.get(key, key): child for key, child in saved.items()}
        is_module = isinstance(leaf.target, torch.nn.Module)
        optional = _modules.optional_keys(leaf.target, leaf.saved) if is_module else set()
        for key, child in items.items():
            part = _Leaf((*leaf.path, key), leaf.target, child, saved.get(key))
            if key in saved:
                self._match(part)
            elif key not in optional and not _has_no_state(child):
                self._missing.append(part)
        self.keys.unexpected_keys.extend(
            display((*leaf.path, key)) for key in saved if key not in items
        )

    def _check_state_keys(self, leaf: _Leaf) -> None:
        """A scheduler would take any dict for its state."""
        wanted = leaf.current = _state_of(leaf.target)
        if (
            isinstance(wanted, Mapping)
            and wanted
            and not set(map(str, wanted)) & set(map(str, children(leaf.saved)))
        ):
            advice = _advice_for_strangers(wanted.keys(), leaf.saved)
            kind = type(leaf.target).__name__
            self._note(leaf.path, f"was not saved as the state of a {kind}; {advice}")

    def _read_module_state(self, leaf: _Leaf) -> None:
        module = leaf.target
        loader = self._loader.by_default_to(_modules.devices_for(module, self._loader.devices()))
        current, own = module.state_dict(), _modules.own_tensors(module)
        state = leaf.value = _dcp_keys.restored(loader.load(Outline.of(leaf.saved)), current)
        leaf.current = dict.fromkeys(current)  # Its tensors may be copies, as FSDP's are.
        _dcp_keys.add_hollows(state, current)
        for key, value in state.items() if isinstance(state, Mapping) else ():
            # A hook may save a tensor with another dtype than it has in the module.
            ours = [each[key] for each in (current, own) if isinstance(each.get(key), torch.Tensor)]
            if not ours or not isinstance(value, torch.Tensor) or key.endswith("_extra_state"):
                continue
            if all(each.dtype != value.dtype for each in ours) and _is_materialised(value):
                problem = f"has dtype {ours[0].dtype}, but was saved with {value.dtype}"
                self._note((*leaf.path, key), problem)

    def _load_module(self, leaf: _Leaf) -> bool:
        """Return False if it wanted something and took nothing."""
        offered = set(leaf.value)
        keys = _modules.load_through(leaf.target, leaf.value, self._strict)
        self.keys.missing_keys.extend(display((*leaf.path, key)) for key in keys.missing_keys)
        self.keys.unexpected_keys.extend(display((*leaf.path, key)) for key in keys.unexpected_keys)
        return not keys.missing_keys or not offered <= set(keys.unexpected_keys)

    def _refusal_by(self, leaf: _Leaf, error: Exception) -> InvalidArgumentError:
        advice = "load it into the kind of object that saved it"
        if isinstance(leaf.target, torch.nn.Module):
            if any(map(_is_sharded, leaf.target.parameters())):
                advice = "tensorcas.dcp.Reader loads whole tensors into shards"
            elif not leaf.current.keys() & children(leaf.saved).keys():
                advice = _advice_for_strangers(leaf.current.keys(), leaf.saved)
            elif self._strict:
                advice = "strict=False allows different keys"
        where = f" at {display(leaf.path)!r}" if leaf.path else ""
        return InvalidArgumentError(
            f"the {type(leaf.target).__name__}{where} refused {self._loader.name!r}, so the target "
            f"is unchanged ({advice}):\n  {type(error).__name__}: {error}"
        )

    def _missed_everything(self, wanted: Set[object]) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self._loader.name!r} has none of the target's tensors, such as "
            f"{self.keys.missing_keys[0]!r}, so nothing was written; "
            f"{_advice_for_strangers(wanted, self._root.saved)}"
        )

    def _stop_at_problems(self, advice: str = "") -> None:
        if self._problems:
            hidden = len(self._problems) - _MOST_PROBLEMS_SHOWN
            lines = self._problems[:_MOST_PROBLEMS_SHOWN] + [f"and {hidden} more"] * (hidden > 0)
            raise InvalidArgumentError(
                f"{self._loader.name!r} does not fit the target, so nothing was written{advice}:"
                + "".join(f"\n  {line}" for line in lines)
            )

    def _note(self, path: Path, problem: str) -> None:
        self._problems.append(f"{display(path)!r} {problem}" if path else f"it {problem}")

    def _check_kinds(self, path: Path, target: torch.Tensor, value: torch.Tensor | None) -> None:
        """`value` is None for a plain tensor. Copying between these kinds would fail halfway."""
        if _is_sharded(target) and not _is_sharded(value):
            self._note(path, "is sharded, but was saved whole; load it with tensorcas.dcp.Reader")
        elif _is_sharded(value) and not _is_sharded(target):
            self._note(path, "was saved as one rank's shard; load it into a DTensor")

    def _fits(
        self,
        leaf: _Leaf,
        dtype: torch.dtype,
        shape: tuple[object, ...],
        layout: torch.layout = torch.strided,
    ) -> bool:
        target, known = leaf.target, len(self._problems)
        if not _is_materialised(target):
            self._note(leaf.path, "has no memory yet: materialise it first, or use load()")
            return False
        for what, ours, theirs in (
            ("dtype", target.dtype, dtype),
            ("shape", _shape(target), shape),
            ("layout", target.layout, layout),
        ):
            if ours != theirs:
                self._note(leaf.path, f"has {what} {ours}, but was saved with {theirs}")
        if _memory.is_dense(target) and not _memory.has_values(target):
            self._note(leaf.path, "reaches past its storage, which was freed or resized")
        if isinstance(leaf.value, Unread):
            self._check_kinds(leaf.path, target, None)
        return len(self._problems) == known


def _state_of(target: Any) -> object:
    """A sharded optimizer gives its state only after a collective, and its outline is known."""
    return _OPTIMIZER_STATE if isinstance(target, torch.optim.Optimizer) else target.state_dict()


def _has_no_state(target: object) -> bool:
    """DCP saves no key for such an object, as for a GradScaler that is not enabled."""
    return is_stateful(target) and _dcp_keys.is_hollow(_state_of(target))


def _is_scalar_of_module(leaf: _Leaf) -> bool:
    """PyTorch fills one from a vector of one element, which is how its early releases saved it."""
    return isinstance(leaf.parent, torch.nn.Module) and leaf.target.dim() == 0


def _is_materialised(tensor: torch.Tensor) -> bool:
    return not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta)


def _is_sharded(tensor: object) -> bool:
    """Asking for the DTensor class itself would import torch.distributed.tensor, which is slow."""
    return hasattr(type(tensor), "placements")


def _advice_for_strangers(wanted: Set[object], saved: object) -> str:
    for part, child in children(saved).items():
        if wanted & children(child).keys():
            return f"its keys lie deeper, under {part!r}, which key= can select"
    return "compare the keys with info(), and look for a prefix such as 'module.'"


def _shape(tensor: torch.Tensor) -> tuple[object, ...]:
    if tensor.is_nested:
        return tuple(tuple(part.shape) for part in tensor.unbind())
    return tuple(tensor.shape)
