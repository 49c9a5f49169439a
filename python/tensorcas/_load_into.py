"""Loads a snapshot into tensors that exist already. Its checks come before the first write."""

from collections.abc import Mapping, MutableMapping, Set
from dataclasses import dataclass
from typing import Any

import torch

from . import _core, _gpus, _memory
from ._load import Loader
from ._outline import Key, Outline, Path, Reference, children, display
from ._placement import Placement
from ._results import LoadIntoResult
from ._targets import holds_tensors, is_filled_in_place, is_stateful, items_of, view_of
from ._types import Buffer, Layout, StorageRead
from .errors import InvalidArgumentError

_MOST_PROBLEMS_SHOWN = 8


@dataclass
class _Leaf:
    path: Path
    parent: Any
    target: Any
    saved: Any
    """A node of the snapshot's outline."""


def load_into(loader: Loader, target: object, key: Key | None, strict: bool) -> LoadIntoResult:
    outline = loader.outline()
    saved = outline.root if key is None else outline.node_at(key, loader.name)
    job = _Job(loader)
    job.match((), None, target, saved)
    job.list_missing()
    if job.has_missed_everything():
        advice = _advice_for_strangers((items_of(target) or {}).keys(), saved)
        raise InvalidArgumentError(
            f"{loader.name!r} has none of the target's tensors, such as "
            f"{job.keys.missing_keys[0]!r}, so nothing was written; {advice}"
        )
    if strict:
        job.problems += [f"{each!r} is not in the snapshot" for each in job.keys.missing_keys]
        job.problems += [f"{each!r} is not in the target" for each in job.keys.unexpected_keys]
    job.stop_at_problems(" (strict=False allows different keys)" if strict else "")
    job.prepare_dense()
    job.stop_at_problems()
    job.prepare_others()
    job.stop_at_problems()
    job.write()
    return job.keys


class _Job:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.keys = LoadIntoResult([], [])
        self.problems: list[str] = []
        self._missing: list[_Leaf] = []
        self._dense: list[_Leaf] = []
        self._others: list[_Leaf] = []
        self._other_values: list[Any] = []
        self._reads: dict[Buffer, StorageRead] = {}  # Of tied targets the last wins, as in PyTorch.
        self._restrided: list[_Leaf] = []

    def match(self, path: Path, parent: object, target: object, saved: object) -> None:
        leaf = _Leaf(path, parent, target, saved)
        if isinstance(target, torch.Tensor):
            is_dense = isinstance(saved, Reference) and saved.kind in ("tensor", "parameter")
            (self._dense if is_dense else self._others).append(leaf)
        elif (items := items_of(target)) is not None and (not path or is_filled_in_place(target)):
            saved_items = children(saved)
            for key, child in items.items():
                if key in saved_items:
                    self.match((*path, key), target, child, saved_items[key])
                else:
                    self._missing.append(_Leaf((*path, key), target, child, None))
            self.keys.unexpected_keys.extend(
                display((*path, key)) for key in saved_items if key not in items
            )
        elif is_stateful(target):
            self._check_state_keys(leaf)
            self._others.append(leaf)
        elif isinstance(parent, MutableMapping | list):
            self._others.append(leaf)
        elif path:
            self._note(leaf, "cannot be replaced, because its container is immutable")
        else:
            raise TypeError(
                "load_into fills a module, an optimizer, a tensor, or dicts and lists of those, "
                f"not {type(target).__name__}; use load()"
            )

    def has_missed_everything(self) -> bool:
        return any(holds_tensors(leaf.target) for leaf in self._missing) and not any(
            isinstance(leaf.target, torch.Tensor) for leaf in (*self._dense, *self._others)
        )

    def list_missing(self) -> None:
        """A tied weight is not missing if it is filled under another key."""
        filled = {view_of(leaf.target) for leaf in self._dense if self._missing} - {None}
        self.keys.missing_keys.extend(
            display(leaf.path) for leaf in self._missing if view_of(leaf.target) not in filled
        )

    def prepare_dense(self) -> None:
        stored = self._loader.snapshot.tensors([leaf.saved.entry for leaf in self._dense])
        for leaf, (layout, address) in zip(self._dense, stored, strict=True):
            if not self._fits(leaf, _memory.dtype_of(layout), tuple(layout[2])):
                continue
            if _broadcast_dimensions(leaf.target) - {i for i, s in enumerate(layout[3]) if not s}:
                self._note(leaf, "is expanded, so its elements share memory")
            elif (destination := _destination(leaf.target, layout)) is None:
                self._restrided.append(leaf)
            elif destination[1]:
                self._reads[destination] = (address, layout[4], destination, False)

    def prepare_others(self) -> None:
        self._other_values = self._loader.load(Outline.of([leaf.saved for leaf in self._others]))
        for leaf, value in zip(self._others, self._other_values, strict=True):
            if not isinstance(leaf.target, torch.Tensor):
                continue
            if not isinstance(value, torch.Tensor) or value.is_meta:
                self._note(leaf, "is a tensor, but the snapshot has no tensor values for it")
            else:
                self._fits(leaf, value.dtype, _shape(value), value.layout)

    def write(self) -> None:
        others = list(zip(self._others, self._other_values, strict=True))
        targets = (leaf.target for leaf in (*self._dense, *self._others))
        _gpus.await_copies(
            each for each in targets if isinstance(each, torch.Tensor) and _memory.is_dense(each)
        )
        for leaf, value in others:
            if is_stateful(leaf.target):  # These come first, because they may refuse.
                leaf.target.load_state_dict(value.state_dict() if is_stateful(value) else value)
        torch.autograd.graph.increment_version([leaf.target for leaf in self._dense])
        self._loader.snapshot.read(list(self._reads.values()))
        for leaf in self._restrided:
            (located,) = self._loader.read([leaf.saved.entry], Placement("cpu")).values()
            _copy(leaf.target, _memory.view(*located))
        for leaf, value in others:
            if isinstance(leaf.target, torch.Tensor):
                _copy(leaf.target, value)
            elif not is_stateful(leaf.target):
                leaf.parent[leaf.path[-1]] = value

    def stop_at_problems(self, advice: str = "") -> None:
        if self.problems:
            hidden = len(self.problems) - _MOST_PROBLEMS_SHOWN
            lines = self.problems[:_MOST_PROBLEMS_SHOWN] + [f"and {hidden} more"] * (hidden > 0)
            raise InvalidArgumentError(
                f"{self._loader.name!r} does not fit the target, so nothing was written{advice}:"
                + "".join(f"\n  {line}" for line in lines)
            )

    def _check_state_keys(self, leaf: _Leaf) -> None:
        """A scheduler would take any dict for its state."""
        wanted = leaf.target.state_dict()
        if (
            isinstance(wanted, Mapping)
            and wanted
            and not wanted.keys() & children(leaf.saved).keys()
        ):
            advice = _advice_for_strangers(wanted.keys(), leaf.saved)
            self._note(
                leaf, f"was not saved as the state of a {type(leaf.target).__name__}; {advice}"
            )

    def _note(self, leaf: _Leaf, problem: str) -> None:
        self.problems.append(f"{display(leaf.path)!r} {problem}" if leaf.path else f"it {problem}")

    def _fits(
        self,
        leaf: _Leaf,
        dtype: torch.dtype,
        shape: tuple[object, ...],
        layout: torch.layout = torch.strided,
    ) -> bool:
        target, known = leaf.target, len(self.problems)
        if target.is_meta or torch.nn.parameter.is_lazy(target):
            self._note(leaf, "has no memory yet: materialise it first, or use load()")
            return False
        for what, ours, theirs in (
            ("dtype", target.dtype, dtype),
            ("shape", _shape(target), shape),
            ("layout", target.layout, layout),
        ):
            if ours != theirs:
                self._note(leaf, f"has {what} {ours}, but was saved with {theirs}")
        if _memory.is_dense(target) and target.numel():
            ours = _memory.layout_of(target)
            if ours[4] + _core.extent(ours) > target.untyped_storage().nbytes():
                self._note(leaf, "reaches past its storage, which was freed or resized")
        return len(self.problems) == known


def _advice_for_strangers(wanted: Set[object], saved: object) -> str:
    for part, child in children(saved).items():
        if wanted & children(child).keys():
            return f"its keys lie deeper, under {part!r}, which key= can select"
    return "compare the keys with info(), and look for a prefix such as 'module.'"


def _shape(tensor: torch.Tensor) -> tuple[object, ...]:
    if tensor.is_nested:
        return tuple(tuple(part.shape) for part in tensor.unbind())
    return tuple(tensor.shape)


def _broadcast_dimensions(tensor: torch.Tensor) -> set[int]:
    if not _memory.is_dense(tensor) or not tensor.numel():
        return set()
    return {i for i, stride in enumerate(tensor.stride()) if not stride and tensor.size(i) > 1}


def _destination(target: torch.Tensor, saved: Layout) -> Buffer | None:
    """Return the target's memory if the saved bytes can go straight into it."""
    if not _memory.is_dense(target) or not _memory.is_reachable(target.device):
        return None
    is_alike = _core.same_bytes(_memory.layout_of(target), saved)
    return _memory.extent_of(target) if is_alike else None


def _copy(target: torch.Tensor, value: torch.Tensor) -> None:
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        for dimension in _broadcast_dimensions(target):
            target, value = target.narrow(dimension, 0, 1), value.narrow(dimension, 0, 1)
        target.copy_(value)
