"""Checkpoints of the Hugging Face Trainer in a store."""

import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ._pretrained import from_pretrained as from_pretrained
from ._store import StoreLike, as_store
from .errors import IncompleteError


class StoreCheckpoints(TrainerCallback):
    """Moves each finished checkpoint folder into a store, as `prefix + "checkpoint-N"`.

    With `load_best_model_at_end`, the best one also stays on disk, where the Trainer will look.
    `save_total_limit` applies to the store.

    Args:
        store: A Store, or its folder.
        prefix: Such as "run1/". No other run may use it.
    """

    def __init__(self, store: StoreLike, prefix: str) -> None:
        self.store = as_store(store)
        self._prefix = prefix
        self._on_disk: set[Path] = set()

    def restore(self, output_dir: str | os.PathLike[str]) -> str | None:
        """Bring the latest checkpoint back, and return its folder for `resume_from_checkpoint`.

        Returns None if there is none. With several ranks, each calls it.
        """
        names = self._names()
        if not names:
            return None
        folder = self._bring_back(names[-1], Path(output_dir))
        best = TrainerState.load_from_json(str(folder / "trainer_state.json")).best_model_checkpoint
        if best and self._prefix + Path(best).name in names:
            self._bring_back(self._prefix + Path(best).name, Path(output_dir))
        return str(folder)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if _is_distributed():
            torch.distributed.barrier()  # Every rank writes its random state into the folder.
        if not state.is_world_process_zero:
            return
        folder = Path(args.output_dir or ".", f"checkpoint-{state.global_step}")
        parent = next(reversed(self._names()), None)
        self._on_disk.discard(folder)
        try:
            self.store.import_path(folder, self._prefix + folder.name, parent, overwrite=True)
        except IncompleteError as error:  # The folder stays, and the part is no checkpoint.
            warnings.warn(f"{folder} stays on disk: {error}", RuntimeWarning, stacklevel=2)
            if error.result.names:
                self.store.remove(self._prefix + folder.name)
            return
        self._on_disk.add(folder)

        best = Path(state.best_model_checkpoint or "").name
        for stored in list(self._on_disk):
            if not (args.load_best_model_at_end and stored.name == best):
                shutil.rmtree(stored, ignore_errors=True)
                self._on_disk.remove(stored)
        self._enforce_limit(args.save_total_limit, self._prefix + best)

    def _names(self) -> list[str]:
        """Oldest save first."""
        pattern = re.escape(self._prefix) + r"checkpoint-\d+"
        return [name for name in self.store.names(self._prefix) if re.fullmatch(pattern, name)]

    def _bring_back(self, name: str, output_dir: Path) -> Path:
        folder = output_dir / name.removeprefix(self._prefix)
        if not _is_distributed() or torch.distributed.get_rank() == 0:
            # What is there may be half of a folder that was being deleted.
            self.store.export(name, folder, overwrite=True)
            self._on_disk.add(folder)
        if _is_distributed():
            torch.distributed.barrier()
        return folder

    def _enforce_limit(self, limit: int | None, best: str) -> None:
        doomed = [name for name in self._names()[: -limit if limit else 0] if name != best]
        for name in doomed:
            self.store.remove(name)
        if doomed:
            self.store.gc()


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
