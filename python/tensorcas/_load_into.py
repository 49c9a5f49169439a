"""Loads a snapshot into objects that exist already, or refuses and leaves them as they were.

The core's LoadPlan pairs the keys, checks dtypes and shapes, and decides how tensors are written.
This module adds what only Python can know: which objects load themselves, and what they would say.

All checks come first. Then come the objects that load themselves, since they may still refuse and
can be put back. Tensors are overwritten last, when nothing can refuse any more.
"""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from . import _core, _dcp_keys, _memory, _modules
from ._adapting import Adapter, KeyMapping
from ._filling import Filling, target_of
from ._keys import KeyPath, display, key_path, lookup_step
from ._load import Loader
from ._meta_tensors import MetaTensors
from ._results import LoadIntoResult
from ._targets import holds_tensors, is_filled_in_place, is_sharded, is_stateful, items_of
from ._undo import Undo
from .errors import Error, InvalidArgumentError

_OPTIMIZER_STATE = {"state": None, "param_groups": None}


@dataclass(slots=True)
class _Part:
    """A part of the target, with the part of the snapshot that it is to get."""

    path: KeyPath
    target: Any
    saved: _core.Node
    parent: Any = None
    key: Any = None
    """In the parent."""
    current: Any = None
    """The state that the target has now, if it loads itself."""
    value: Any = None
    """What `saved` has been loaded as."""


@dataclass(frozen=True)
class Options:
    """As Store.load_into describes them."""

    key: KeyPath
    strict: bool
    cast: bool
    key_mapping: KeyMapping | None
    cuts_shards: bool = False
    """Whether a DTensor takes its block of a tensor that was saved whole."""


class Written(NamedTuple):
    tensor: torch.Tensor
    address: bytes | None
    """Of the saved tensor that it was filled from, if there is just one."""


def load_into(loader: Loader, target: object, options: Options) -> LoadIntoResult:
    job = Job(loader, target, options)
    job.read(in_full=False)
    return job.write()


class Job:
    """Call read(), and then write() or give_up()."""

    def __init__(self, loader: Loader, target: object, options: Options) -> None:
        self._loader = loader
        self._structure = loader.snapshot.structure([options.key])
        self._root = _Part((), target, self._structure.at(options.key))
        self._strict, self._cast = options.strict, options.cast
        self._adapter = Adapter(self._structure, options.key_mapping)
        self._cuts_shards = options.cuts_shards
        self._meta_tensors = MetaTensors()
        self._filling = Filling(
            loader.snapshot,
            strict=self._strict,
            converts=False,
            casts=self._cast,
            skips_resized=not self._strict,
        )
        self._plan = self._filling.plan
        self._dense: list[tuple[_Part, int]] = []  # Each with the entry that it is filled from.
        self._other_tensors: dict[int, _Part] = {}  # By their numbers in the plan.
        self._modules: list[_Part] = []  # Only those with loading code of their own.
        self._stateful: list[_Part] = []
        self._replaced: list[_Part] = []
        self.keys = LoadIntoResult([], [])

    def read(self, *, in_full: bool) -> None:
        """Make all checks. Unless `in_full`, write() reads what it overwrites in place."""
        with self._giving_up_on_failure():
            self._match(self._root)
            self._plan_tensors()
            self._read_the_rest()
            if in_full:
                self._filling.prepare()

    def fits(self) -> bool:
        """Whether the tensors are as they were when it read in full."""
        return self._filling.fits()

    def write(self) -> LoadIntoResult:
        with self._giving_up_on_failure():
            self._hand_over_states()
            if self._modules or self._stateful:  # Their code may have touched the other tensors.
                self._filling.unprepare_unless_it_fits()
            self._filling.run()
            for part in self._replaced:
                part.parent[part.key] = part.value
        torch.clear_autocast_cache()  # Within `autocast`, it has casts of the old weights.
        meta_tensors, self._meta_tensors = self._meta_tensors, MetaTensors()
        meta_tensors.take_back({*self.keys.missing_keys, *self.keys.mismatched_keys})
        if left := meta_tensors.keys_left():
            warnings.warn(
                f"{self._loader.name!r} has no values for {len(left)} of the target's tensors, "
                f"such as {left[0]!r}, which are still on the meta device; make those anew before "
                "you use it",
                RuntimeWarning,
                stacklevel=4,
            )
        read_bytes = self._loader.snapshot.read_stored_bytes()
        return dataclasses.replace(self.keys, meta_keys=left, read_bytes=read_bytes)

    def give_up(self) -> None:
        self._meta_tensors.take_back()

    def written(self) -> dict[str, Written]:
        """The tensors of the target that write() has filled, without those of optimizers."""
        found = {
            part.path: Written(part.target, self._entries[at].tensor) for part, at in self._dense
        }
        found |= {part.path: Written(part.target, None) for part in self._other_tensors.values()}
        for part in self._modules:
            for key, tensor in _modules.own_tensors(part.target).items():
                found[(*part.path, key)] = Written(tensor, None)
        unfilled = {*self.keys.missing_keys, *self.keys.mismatched_keys}
        return {
            name: each for path, each in found.items() if (name := display(path)) not in unfilled
        }

    @contextlib.contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.give_up()
            raise

    @functools.cached_property
    def _entries(self) -> list[_core.Entry]:
        return self._loader.snapshot.entries()

    @functools.cached_property
    def _saved_on(self) -> list[str]:
        """The device of each entry."""
        return [entry.device for entry in self._entries]

    def _plan_tensors(self) -> None:
        """Check the keys, and the tensors that can be judged without reading their values."""
        stored = self._loader.snapshot.tensors([entry for _, entry in self._dense])
        for (part, _), source in zip(self._dense, stored, strict=True):
            target, layout = part.target, source.layout
            if self._cuts_shards and is_sharded(target):
                self._plan_shard(part, source)
                continue
            if _is_scalar_of_module(part) and layout.shape == [1]:
                target = target.unsqueeze(0)
            number = self._filling.add(part.path, target)
            if self._are_alike(part, None):
                self._plan.set_source(number, layout, source.storage)
        self._plan.check(
            "" if self._dense else _advice(items_of(self._root.target) or (), self._root)
        )
        self.keys = LoadIntoResult(self._plan.missing_keys(), self._plan.unexpected_keys())

    def _plan_shard(self, part: _Part, source: _core.StoredTensor) -> None:
        whole = part.target
        number = self._filling.add(part.path, local := whole.detach().to_local())
        if list(whole.shape) != source.layout.shape:
            shapes = tuple(whole.shape), tuple(source.layout.shape)
            self._plan.add_problem(part.path, "has shape {}, but was saved with {}".format(*shapes))
        elif any(each.is_partial() for each in whole.placements):
            self._plan.add_problem(part.path, "is a partial sum; redistribute it first")
        elif problem := _difference_in_kind(local, None):
            self._plan.add_problem(part.path, problem)
        elif local.numel():
            (block,) = whole.__create_chunk_list__()
            box = _core.Box(block.offsets, block.sizes)
            self._plan.set_source(number, source.layout, source.storage, box)

    def _read_the_rest(self) -> None:
        """Load whatever is not written straight from the store, and check that too."""
        parts = [*self._other_tensors.values(), *self._stateful, *self._replaced]
        values = self._loader.load(self._structure.list_of([part.saved for part in parts]))
        for part, value in zip(parts, values, strict=True):
            part.value = value
        for number, part in self._other_tensors.items():
            if not isinstance(part.value, torch.Tensor) or not _is_materialised(part.value):
                problem = "is a tensor, but the snapshot has no tensor values for it"
                self._plan.add_problem(part.path, problem)
            elif self._are_alike(part, part.value):
                self._filling.give(number, part.value)
        for part in self._replaced:
            part.value = _dcp_keys.restored_item(part.value, part.parent, part.key)
        for part in self._stateful:
            state = part.value.state_dict() if is_stateful(part.value) else part.value
            part.value = _dcp_keys.restored(state, part.current)
            _dcp_keys.add_hollows(part.value, part.current)
        self.keys.mismatched_keys.extend(self._plan.mismatched_keys())
        for part in self._modules:
            self._read_module_state(part)
        self._plan.check()
        for part in self._modules:
            with self._as_refusal_by(part):
                _modules.check_state(part.target, part.value, self._strict)

    def _hand_over_states(self) -> None:
        """Modules come first, since an optimizer goes by the parameters that it finds."""
        undo = Undo()
        has_matched = bool(self._dense or self._other_tensors) or not self._modules
        try:
            for part in (*self._modules, *self._stateful):
                undo.remember(part.target)
            for part in self._modules:
                with self._as_refusal_by(part):
                    has_matched |= self._load_module(part)
            for part in self._stateful:
                with self._as_refusal_by(part):
                    part.target.load_state_dict(part.value)
            if not has_matched:
                raise InvalidArgumentError(
                    f"{self._loader.name!r} has none of the target's tensors, such as "
                    f"{(self.keys.missing_keys + self.keys.mismatched_keys)[0]!r}, so the target "
                    f"is unchanged; {_advice(self._modules[0].current, self._root)}"
                )
        except BaseException:
            undo.run()
            raise

    def _match(self, part: _Part) -> None:
        target = part.target
        if isinstance(target, torch.nn.Module):
            part.saved = self._adapter.for_module(part.saved, target)
            self._give_memory(part)
        if isinstance(target, torch.Tensor):
            if (entry := part.saved.tensor_entry()) is not None:
                self._dense.append((part, entry))
            else:
                self._other_tensors[self._filling.add(part.path, target)] = part
        elif isinstance(target, torch.nn.Module) and not _modules.only_copies(target, part.saved):
            self._modules.append(part)
            self._plan.add_target(part.path, _core.Target())  # It gets no source: it fills itself.
        elif (items := items_of(target)) is not None and (
            not part.path or is_filled_in_place(target)
        ):
            self._match_items(part, items)
        elif is_stateful(target):
            self._check_state_keys(part)
            self._stateful.append(part)
        elif isinstance(part.parent, MutableMapping | list):
            self._replaced.append(part)
        elif part.path:
            problem = "cannot be replaced, because its container is immutable"
            self._plan.add_problem(part.path, problem)
        else:
            raise TypeError(
                "load_into fills a module, an optimizer, a tensor, or dicts and lists of those, "
                f"not {type(target).__name__}; use load()"
            )

    def _give_memory(self, part: _Part) -> None:
        saved = functools.cache(part.saved.children)

        def device_for(key: str) -> torch.device | None:
            entry = node.tensor_entry() if (node := saved().get(lookup_step(key))) else None
            return None if entry is None else self._loader.device_for(self._saved_on[entry])

        self._meta_tensors.give_memory(part.path, part.target, device_for)

    def _match_items(self, part: _Part, items: Mapping[Any, object]) -> None:
        if isinstance(part.target, Mapping):
            part.saved = self._adapter.for_dict(part.saved, items)
        is_module = isinstance(part.target, torch.nn.Module)
        optional = _modules.optional_keys(part.target, part.saved) if is_module else set()
        steps = key_path(tuple(items))
        nodes = self._plan.match(part.path, steps, part.saved)
        for (key, child), step, saved in zip(items.items(), steps, nodes, strict=True):
            if saved is not None:
                self._match(_Part((*part.path, step), child, saved, part.target, key))
            elif key not in optional and not _has_no_state(child):
                tensor = target_of(child) if holds_tensors(child) else None
                self._plan.add_missing((*part.path, step), tensor)

    def _check_state_keys(self, part: _Part) -> None:
        """A scheduler would take any dict for its state."""
        wanted = part.current = _state_of(part.target)
        saved = set(map(str, part.saved.children()))
        if isinstance(wanted, Mapping) and wanted and saved.isdisjoint(map(str, wanted)):
            kind = type(part.target).__name__
            problem = f"was not saved as the state of this {kind}; {_advice(wanted, part)}"
            self._plan.add_problem(part.path, problem)

    def _are_alike(self, part: _Part, value: torch.Tensor | None) -> bool:
        if problem := _difference_in_kind(part.target, value):
            self._plan.add_problem(part.path, problem)
        return not problem

    def _read_module_state(self, part: _Part) -> None:
        module = part.target
        loader = self._loader.by_default_to(_modules.devices_for(module, set(self._saved_on)))
        current, own = module.state_dict(), _modules.own_tensors(module)
        (loaded,) = loader.load(self._structure.list_of([part.saved]))
        state = part.value = _dcp_keys.restored(loaded, current)
        part.current = dict.fromkeys(current)  # Its tensors may be copies, as FSDP's are.
        _dcp_keys.add_hollows(state, current)
        resized = [] if self._strict else _modules.drop_resized(module, state)
        self.keys.mismatched_keys.extend(display((*part.path, key)) for key in resized)
        for key, value in state.items() if isinstance(state, Mapping) else ():
            # A hook may save a tensor with another dtype than it has in the module.
            ours = [each[key] for each in (current, own) if isinstance(each.get(key), torch.Tensor)]
            if not ours or not isinstance(value, torch.Tensor) or key.endswith("_extra_state"):
                continue
            if all(each.dtype != value.dtype for each in ours) and _is_materialised(value):
                problem = f"has dtype {ours[0].dtype}, but was saved with {value.dtype}"
                if not (_memory.is_floating(ours[0].dtype) and _memory.is_floating(value.dtype)):
                    self._plan.add_problem((*part.path, lookup_step(key)), problem)
                elif not self._cast:
                    problem += "; cast=True converts it"
                    self._plan.add_problem((*part.path, lookup_step(key)), problem)

    def _load_module(self, part: _Part) -> bool:
        """Return False if it wanted something and took nothing."""
        offered = set(part.value)
        keys = _modules.load_through(part.target, part.value, self._strict)
        missing = (display((*part.path, key)) for key in keys.missing_keys)
        self.keys.missing_keys.extend(k for k in missing if k not in self.keys.mismatched_keys)
        self.keys.unexpected_keys.extend(display((*part.path, key)) for key in keys.unexpected_keys)
        return not keys.missing_keys or not offered <= set(keys.unexpected_keys)

    @contextlib.contextmanager
    def _as_refusal_by(self, part: _Part) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            advice = "load it into the kind of object that saved it"
            if isinstance(part.target, torch.optim.Optimizer):
                advice = "it needs the class and the groups of parameters that the saved one had"
            elif isinstance(part.target, torch.nn.Module):
                if any(map(is_sharded, part.target.parameters())):
                    advice = "tensorcas.dcp.Reader loads whole tensors into shards"
                elif part.current.keys().isdisjoint(part.saved.children()):
                    advice = _advice(part.current, part)
                elif self._strict:
                    advice = "strict=False allows different keys"
            where = f" at {display(part.path)!r}" if part.path else ""
            raise InvalidArgumentError(
                f"the {type(part.target).__name__}{where} refused {self._loader.name!r}, so the "
                f"target is unchanged ({advice}):\n  {type(error).__name__}: {error}"
            ) from error


def _advice(wanted: Iterable[object], part: _Part) -> str:
    """Say what to try when none of these keys was saved there."""
    return part.saved.advice_for(key_path(tuple(wanted)))


def _difference_in_kind(target: torch.Tensor, value: torch.Tensor | None) -> str | None:
    """Say why a copy would fail halfway. `value` is None for a dense tensor in the store."""
    if not _is_materialised(target):
        return "has no memory yet: materialise it first, or use load()"
    if target.layout != (layout := torch.strided if value is None else value.layout):
        return f"has layout {target.layout}, but was saved with {layout}"
    if (ours := _nested_shapes(target)) != (theirs := _nested_shapes(value)):
        return f"has the nested shapes {ours}, but was saved with {theirs}"
    if is_sharded(target) and not is_sharded(value):
        return "is sharded, but was saved whole; load it with tensorcas.dcp.Reader"
    if is_sharded(value) and not is_sharded(target):
        return "was saved as one rank's shard; load it into a DTensor"
    return None


def _state_of(target: Any) -> object:
    """A sharded optimizer gives its state only after a collective, and its keys are known."""
    return _OPTIMIZER_STATE if isinstance(target, torch.optim.Optimizer) else target.state_dict()


def _has_no_state(target: object) -> bool:
    """DCP saves no key for such an object, as for a GradScaler that is not enabled."""
    return is_stateful(target) and _dcp_keys.is_hollow(_state_of(target))


def _is_scalar_of_module(part: _Part) -> bool:
    """PyTorch fills one from a vector of one element, which is how its early releases saved it."""
    return isinstance(part.parent, torch.nn.Module) and part.target.dim() == 0


def _is_materialised(tensor: torch.Tensor) -> bool:
    return not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta)


def _nested_shapes(tensor: torch.Tensor | None) -> list[tuple[int, ...]] | None:
    if tensor is None or not tensor.is_nested:
        return None
    return [tuple(part.shape) for part in tensor.unbind()]
