"""Sends the tensors that a library is about to write into a folder to the store instead.

The library still decides what a checkpoint consists of. What this does not recognise gets written
as usual, and is then read from the folder, so a change in the library costs speed and nothing else.
"""

import contextlib
import functools
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .._arguments import Parent
from .._results import SaveResult
from .._store import Store
from ..errors import Error
from . import stubs
from .patches import dcp_module, replaced, safetensors_replaced
from .warn import warn

if TYPE_CHECKING:
    from .staged_shards import StagedShards

_CONSTANTS = frozenset({str, int, float, bool, type(None), torch.dtype})


class Interceptor:
    """Each file that is taken becomes a member of the checkpoint: a snapshot below its name.

    Attributes:
        saves: By the member's name.
        distributed: The names of the members that all ranks saved, by their path in the folder.
        staged: The writers of those among them that have yet to be written.
    """

    def __init__(self, store: Store, name: str, folder: Path, meta: Mapping[str, Any]) -> None:
        self._store = store
        self._name = name
        self._folder = folder
        self._meta = meta
        self._is_active = False
        self._taken: list[str] | None = None
        self.saves: dict[str, Future[SaveResult]] = {}
        self.distributed: dict[str, str] = {}
        self.staged: list[StagedShards] = []

    @contextlib.contextmanager
    def of_files(self) -> Iterator[None]:
        """A stub takes the place of each file, so the library can still rename or delete it."""
        with (
            replaced(torch, "save", functools.partial(self._torch_save, torch.save)),
            safetensors_replaced(
                "save_file", lambda stock: functools.partial(self._save_file, stock)
            ),
        ):
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False  # A module that was imported meanwhile keeps our function.

    def of_shards(self, may_stage: bool = False) -> contextlib.AbstractContextManager[None]:
        """Shards that are not staged are written at once, and as files if the store fails."""
        dcp = dcp_module()
        return replaced(dcp, "save", functools.partial(self._dcp_save, dcp.save, may_stage))

    def _torch_save(
        self, stock: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any
    ) -> None:
        is_plain = not args and not kwargs and isinstance(obj, dict) and _count_tensors(obj)
        path = self._within(f) if is_plain else None
        if path is None or path.endswith(".safetensors") or not self._take(path, obj):
            stock(obj, f, *args, **kwargs)

    def _save_file(
        self,
        stock: Callable[..., None],
        tensors: Any,
        filename: Any,
        metadata: Any = None,
        **kwargs: Any,
    ) -> None:
        is_plain = (
            not kwargs
            and metadata in (None, {"format": "pt"})
            and isinstance(tensors, dict)
            and tensors
            and all(map(is_plain_tensor, tensors.values()))
        )
        path = self._within(filename) if is_plain else None
        if path is None or not path.endswith(".safetensors"):
            stock(tensors, filename, metadata, **kwargs)
        elif not self._take(path, {key: tensors[key].detach() for key in sorted(tensors)}):
            stock(tensors, filename, metadata)

    def _dcp_save(
        self, stock: Callable[..., Any], may_stage: bool, *args: Any, **kwargs: Any
    ) -> Any:
        from .staged_shards import StagedShards

        dcp = dcp_module()
        writer: Any = kwargs.get("storage_writer")
        path = self._relative(writer.path) if type(writer) is dcp.FileSystemWriter else None
        if path is None:
            return stock(*args, **kwargs)
        name = self._place_for(path)[0]  # Only the main rank's counts.
        # Another group, or another coordinator, would leave the main rank waiting for receipts.
        may_stage = may_stage and kwargs.keys() <= {"state_dict", "storage_writer", "planner"}
        try:
            ours = StagedShards(self._store, name, path, self._meta, may_stage)
            result = stock(*args, **kwargs | {"storage_writer": ours})
        except dcp.CheckpointException as error:  # Every rank gets it.
            cause = next(iter(error.failures.values()))[0]
            warn(
                f"{str(self._folder / path)!r} is written as files, since the store failed: {cause}"
            )
            return stock(*args, **kwargs)
        self.distributed[path] = name
        if ours.tag is not None:
            self.staged.append(ours)
        return result

    def _within(self, file: object) -> str | None:
        return self._relative(file) if self._is_active else None

    def _relative(self, file: object) -> str | None:
        if not isinstance(file, str | os.PathLike):
            return None
        path = Path(os.path.realpath(file))
        return str(path.relative_to(self._folder)) if self._folder in path.parents else None

    def _place_for(self, path: str) -> tuple[str, Parent]:
        """The checkpoint that this one replaces must stay whole until this one is."""
        name = f"{self._name}/{path}"
        if self._taken is None:  # Once, since later the store may be busy with a commit.
            self._taken = self._store.names(f"{self._name}/")
        if name in self._taken:
            return f"{name}~", name
        return name, f"{name}~" if f"{name}~" in self._taken else ...

    def _take(self, path: str, obj: object) -> bool:
        try:
            name, parent = self._place_for(path)
            self.saves[name] = self._store.save_async(name, obj, parent=parent, meta=self._meta)
        except Error:
            return False  # If the store is at fault, it will be so again when it gets the file.
        file = self._folder / path
        stubs.write(
            file, stubs.Stub.new(self._store, name, file, self._meta[stubs.TAG_KEY]), durably=False
        )
        return True


def is_plain_tensor(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_quantized or value.is_nested)
    )


def _count_tensors(root: object) -> int:
    """Return 0 unless it consists of containers, constants and plain tensors alone."""
    count, seen = 0, set()
    pending: list[Any] = [root]
    while pending:
        value = pending.pop()
        if type(value) in _CONSTANTS or id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) in (dict, OrderedDict):
            pending += [*value, *value.values()]
        elif type(value) in (list, tuple):
            pending += [each for each in value if type(each) not in _CONSTANTS]
        elif is_plain_tensor(value):
            count += 1
        else:
            return 0
    return count
