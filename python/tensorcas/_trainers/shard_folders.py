"""Makes Lightning's sharding strategies write each folder of shards whole or not at all.

They never call the plug-in for a folder, and write over `last.ckpt` in place. A kill would leave
new shards beside old ones, or beside the old step. So they write a hidden draft, which is renamed.
"""

import contextlib
import functools
import glob
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import folders, stubs
from .stubs import HIDDEN, SECONDS_UNTIL_ABANDONED

_OF_A_CHECKPOINT = re.compile(r".*\.distcp|\.metadata|meta\.pt|checkpoint|latest|zero_to_\w+\.py")


def guard(strategy_class: Any, plugin_class: type) -> None:
    """It changes only the strategies that have been given such a plug-in."""
    stock = strategy_class.save_checkpoint

    @functools.wraps(stock)
    def save_checkpoint(
        self: Any, checkpoint: Any, filepath: Any, *args: Any, **kwargs: Any
    ) -> Any:
        def write(path: Any) -> Any:
            return stock(self, checkpoint, path, *args, **kwargs)

        if isinstance(self.checkpoint_io, plugin_class) and _writes_a_folder_at_once(self):
            return _save(self, write, filepath)
        return write(filepath)

    strategy_class.save_checkpoint = save_checkpoint


def _writes_a_folder_at_once(strategy: Any) -> bool:
    if (engine := getattr(strategy, "deepspeed_engine", None)) is not None:
        # The other engines may go on writing in the background.
        return type(getattr(engine, "checkpoint_engine", None)).__name__ == "TorchCheckpointEngine"
    is_sharded = getattr(strategy, "_state_dict_type", None) == "sharded"
    return is_sharded or getattr(strategy, "_save_distributed_checkpoint", False)


def _save(strategy: Any, write: Callable[[Any], object], filepath: Any) -> None:
    can_replace = strategy.is_global_zero and _can_replace(filepath)
    path, tag = strategy.broadcast((filepath, stubs.new_tag() if can_replace else None))
    if tag is None:
        write(filepath)
        return
    folder = Path(path)
    draft = folder.with_name(f"{HIDDEN}{tag}-{folder.name}.shards")
    write(draft)
    strategy.barrier()
    if strategy.local_rank == 0:
        _publish(draft, folder)
    strategy.barrier()


def _can_replace(path: Any) -> bool:
    """Whether nothing is there, or a folder that holds a checkpoint and nothing else."""
    folder = Path(path)
    if "://" in str(path) or folder.is_symlink() or os.path.ismount(folder):
        return False
    if not folder.is_dir():
        return not folder.exists()
    names = [each.name for each in folder.iterdir()]
    is_movable = os.access(folder.parent, os.W_OK) and not folder.samefile(".")
    return is_movable and bool(names) and all(map(_OF_A_CHECKPOINT.fullmatch, names))


def _publish(draft: Path, folder: Path) -> None:
    """One rank of each node calls it. Of the nodes that share a file system, the first does it."""
    try:
        draft = draft.rename(draft.with_suffix(".whole"))
    except FileNotFoundError:
        return
    # No rename replaces a folder. While there is no last.ckpt, ckpt_path="last" finds this one.
    successor = folder.with_name(f"{folder.stem}.tensorcas-new{folder.suffix}")
    if successor.exists():
        _replace(folder, successor)
    _replace(folder, draft.rename(successor) if folder.exists() else draft)
    stubs.sync_folder(folder.parent)
    _clear_drafts(folder)


def _replace(folder: Path, successor: Path) -> None:
    old = folders.hide(folder)
    successor.rename(folder)
    if old is not None:
        folders.delete(old)


def _clear_drafts(folder: Path) -> None:
    """Delete what kills have left. Another job may be writing under other names here."""
    folders.clear_hidden(folder.parent)
    for suffix in ("shards", "whole"):
        ours = set(folder.parent.glob(f"{HIDDEN}*-{glob.escape(folder.name)}.{suffix}"))
        for draft in folder.parent.glob(f"{HIDDEN}*.{suffix}"):
            with contextlib.suppress(FileNotFoundError):
                if draft in ours or time.time() - draft.stat().st_mtime > SECONDS_UNTIL_ABANDONED:
                    folders.delete(draft)
