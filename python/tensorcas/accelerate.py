"""The checkpoints of Accelerate's `save_state` and `load_state` in a store."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._store import Store, StoreLike, as_store
from ._trainers import folders, ranks
from ._trainers.folder_loader import Unpacked
from ._trainers.folder_saver import FolderSaver, Save
from ._trainers.patches import replaced
from ._trainers.warn import warn
from .errors import Error, InvalidArgumentError

_METHODS = ("save_state", "load_state", "end_training")
_SETTINGS = ("automatic_checkpoint_naming", "total_limit", "iteration", "save_on_each_node")
_OWN_FORMATS = ("DEEPSPEED", "MEGATRON_LM", "XLA")
_SECONDS_FOR_RANKS = 10.0
_SECONDS_FOR_RANKS_THAT_MAY_NOT_SAVE = 0.2


def use_store(accelerator: Any, store: StoreLike, prefix: str) -> None:
    """Make `save_state` save into a store, and `load_state` read from it.

    Each folder keeps only its small files and a stub, which says where in the store the rest is.
    Call this on every rank. Call it before you look for a folder to resume from, because it removes
    folders whose saves never finished.

    Args:
        accelerator: An accelerate.Accelerator.
        store: A Store, or its folder.
        prefix: Goes before the folder's name to make the checkpoint's name, such as "run1/". No
            other run may use it.
    """
    _check(accelerator)
    _Hooks(accelerator, as_store(store), prefix)


def _check(accelerator: Any) -> None:
    if not hasattr(accelerator, "save_state"):
        raise TypeError(f"use_store takes an Accelerator, not {type(accelerator).__name__}")
    if isinstance(accelerator.save_state, functools.partial):
        raise InvalidArgumentError(
            "this accelerator saves into a store already; call use_store once"
        )
    advice = "leave use_store out, and pass each folder to Store.import_path after save_state"
    settings = getattr(accelerator, "project_configuration", None)
    has_hooks = all(hasattr(accelerator, name) for name in _METHODS)
    if not has_hooks or not all(hasattr(settings, name) for name in _SETTINGS):
        raise InvalidArgumentError(
            f"tensorcas does not support this version of Accelerate; {advice}"
        )
    if (kind := accelerator.distributed_type.value) in _OWN_FORMATS:
        raise InvalidArgumentError(f"{kind} writes checkpoints in its own way; {advice}")
    if accelerator.project_configuration.save_on_each_node and accelerator.num_processes > 1:
        raise InvalidArgumentError(
            "with save_on_each_node, each node has a checkpoint of its own, and a store has only "
            "one; turn it off, and save to a shared file system"
        )


class _Hooks:
    def __init__(self, accelerator: Any, store: Store, prefix: str) -> None:
        self._accelerator = accelerator
        self._saver = FolderSaver(store, prefix)
        self._seconds_for_ranks = _SECONDS_FOR_RANKS
        # A restart must find the folder of a save that was killed. The checkpoints' meta says where
        # they lie, and until there is one, a snapshot of this name does.
        self._note = f"{prefix}.unfinished"
        self._parents: set[str] = set()
        if self._saver.ranks.is_main:
            self._settle()
        ranks.barrier()
        for name in _METHODS:
            stock = getattr(accelerator, name)
            wrapper = functools.partial(getattr(self, f"_{name}"), stock)
            setattr(accelerator, name, functools.wraps(stock)(wrapper))

    @property
    def _settings(self) -> Any:
        return self._accelerator.project_configuration

    def _numbered_parent(self) -> Path:
        return Path(self._accelerator.project_dir, "checkpoints")

    def _numbered(self) -> list[Path]:
        """The folders that were named automatically, oldest first."""
        found = folders.subfolders(self._numbered_parent().resolve())
        numbered = (each for each in found if re.fullmatch(r"checkpoint_\d+", each.name))
        return sorted(numbered, key=lambda folder: int(folder.name.rpartition("_")[2]))

    def _settle(self) -> None:
        store, prefix = self._saver.store, self._saver.prefix
        recorded = (folders.meta_of(store, name).get("saved_in") for name in store.names(prefix))
        parents = {Path(parent) for parent in recorded if isinstance(parent, str)}
        if self._settings.automatic_checkpoint_naming and self._accelerator.project_dir:
            parents.add(self._numbered_parent())
        for parent in parents:
            folders.settle_all(parent, store, prefix)
        if self._note in store:
            store.remove(self._note)

    def _save_state(
        self, stock: Callable[..., Any], output_dir: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        saver, settings = self._saver, self._settings
        limit = settings.total_limit if settings.automatic_checkpoint_naming else None
        if settings.automatic_checkpoint_naming:
            output_dir = self._next_numbered()
        elif output_dir is None:
            raise InvalidArgumentError(
                "give save_state a folder, or set automatic_checkpoint_naming"
            )
        folder = Path(output_dir).resolve()
        save = Save(folder, self._seconds_for_ranks, limit=limit)
        save.afterwards = lambda: self._tidy(folder, limit)
        meta = {"saved_in": str(folder.parent)}
        if saver.ranks.is_main and meta["saved_in"] not in self._parents:
            self._leave_note(meta)
        is_sharded = self._accelerator.distributed_type.value == "FSDP"
        # Accelerate would delete the oldest checkpoint before the new one is safe.
        with (
            saver.saving(save, folder.name, meta, is_sharded),
            replaced(settings, "automatic_checkpoint_naming", False),
        ):
            result = stock(os.fspath(output_dir), *args, **kwargs)
        if not save.had_all_ranks:  # The script saves on the main rank alone.
            self._seconds_for_ranks = _SECONDS_FOR_RANKS_THAT_MAY_NOT_SAVE
        return result

    def _next_numbered(self) -> Path:
        folder = self._numbered_parent() / f"checkpoint_{self._settings.iteration}"
        if folder.exists():
            raise InvalidArgumentError(
                f"{str(folder)!r} exists already; after a resume, set "
                "accelerator.project_configuration.iteration to the next number"
            )
        self._accelerator.wait_for_everyone()
        return folder

    def _leave_note(self, meta: dict[str, str]) -> None:
        self._saver.wait()
        try:
            self._saver.store.save(self._note, {}, meta=meta)
            self._parents.add(meta["saved_in"])
        except Error as error:
            warn(f"the store cannot be written: {error}")

    def _tidy(self, newest: Path, limit: int | None) -> None:
        if self._note in self._saver.store:
            self._saver.store.remove(self._note)
        if limit is not None:
            older = [folder for folder in self._numbered() if folder != newest]
            for folder in older[: max(len(older) + 1 - limit, 0)]:
                self._saver.remove(folder)

    def _load_state(
        self, stock: Callable[..., Any], input_dir: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        self._saver.wait()
        if input_dir is None and self._settings.automatic_checkpoint_naming:
            if not (numbered := self._numbered()):
                return stock(None, *args, **kwargs)  # It raises what scripts expect.
            input_dir = numbered[-1]
        if input_dir is None:
            return stock(None, *args, **kwargs)
        with Unpacked(Path(input_dir).expanduser(), self._saver.store, self._saver.ranks) as found:
            return found.load_with(lambda: stock(str(found.path), *args, **kwargs))

    def _end_training(self, stock: Callable[..., Any]) -> None:
        self._saver.finish()
        stock()
        failure, self._saver.failure = self._saver.failure, None
        if failure is not None:
            raise failure
