"""The import route: the Trainer writes each checkpoint as usual, and then it is imported."""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .. import _core
from .._arguments import meta_json, text
from .._store import StoreLike, as_store
from ..errors import Error, IncompleteError
from . import folders, hf_routes, hf_state, ranks
from .callers import calling
from .patches import replaced
from .warn import warn


class StoreCheckpoints(TrainerCallback):
    """Moves each finished checkpoint folder into a store, as `prefix + "checkpoint-N"`.

    The newest and the best one also stay on disk, where the Trainer and `get_last_checkpoint` will
    look, and come back from the store if they are missing. `save_total_limit` applies to the store.

    Args:
        store: A Store, or its folder.
        prefix: Such as "run1/". No other run may use it.
    """

    def __init__(self, store: StoreLike, prefix: str) -> None:
        self.store = as_store(store)
        self._prefix = text("prefix", prefix)
        self._stored: dict[Path, int] = {}  # Folders that the store has, with their state's time.
        self._at_start: dict[Path, int] = {}
        self._uploads: dict[Path, list[Future[Any]]] = {}

    def restore(self, output_dir: str | os.PathLike[str]) -> str | None:
        """Bring the latest checkpoint back, and return its folder for `resume_from_checkpoint`.

        Returns None if there is none. With several ranks, each calls it.
        """
        latest = [self._prepare(Path(output_dir).resolve()) if ranks.is_main() else None]
        ranks.broadcast(latest)
        return latest[0] and str(Path(output_dir, latest[0]))

    def on_init_end(self, args: TrainingArguments, *_: Any, **__: Any) -> None:
        if ranks.is_main():
            try:
                self._prepare(Path(args.output_dir).resolve())
            except (Error, OSError) as error:
                warn(f"the latest checkpoint was not brought back from the store: {error}")
        ranks.barrier()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        if not state.is_world_process_zero:
            return
        _hold_back_rotation(calling(Trainer))
        run_dir, prefix = self._run(args)
        self._at_start = {each: _time_of(each) for each in hf_state.checkpoints_in(run_dir)}
        if state.global_step == 0 and (names := self._names(prefix)):
            warn(
                f"training starts from step 0, although the store has {names[-1]!r}; to go on from "
                "there, pass resume_from_checkpoint=True, and otherwise use another prefix"
            )

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        ranks.barrier()  # Every rank writes its random state into the folder.
        if state.is_world_process_zero:
            run_dir, prefix = self._run(args)
            self._take(run_dir / f"checkpoint-{state.global_step}", prefix, args, state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        """The checkpoint on SIGTERM comes without a call of on_save."""
        if getattr(args, "enable_jit_checkpoint", False):
            ranks.barrier()
        if not state.is_world_process_zero:
            return
        run_dir, prefix = self._run(args)
        if (push := getattr(calling(Trainer), "push_in_progress", None)) is not None:
            push.wait_until_done()
        for folder in hf_state.checkpoints_in(run_dir):
            is_known = _time_of(folder) in (self._stored.get(folder), self._at_start.get(folder))
            if not is_known and _is_whole(folder):
                self._take(folder, prefix, args, state)
        self._clear_disk(run_dir, state)

    def _run(self, args: TrainingArguments) -> tuple[Path, str]:
        """Return the folder and the prefix, of which each trial of a search has its own."""
        trainer = calling(Trainer)
        trial = getattr(trainer, "_trial", None)
        run_dir = args.output_dir if trial is None else trainer._get_output_dir(trial)
        return Path(run_dir).resolve(), self._prefix + hf_state.run_within(run_dir, args.output_dir)

    def _names(self, prefix: str) -> list[str]:
        """Oldest save first."""
        pattern = re.escape(prefix) + hf_state.FOLDER_PATTERN
        return [name for name in self.store.names(prefix) if re.fullmatch(pattern, name)]

    def _take(
        self, folder: Path, prefix: str, args: TrainingArguments, state: TrainerState
    ) -> None:
        if (push := getattr(calling(Trainer), "push_in_progress", None)) is not None:
            self._uploads[folder] = list(push.jobs)  # They read the folder in the background.
        try:
            if self._import(folder, prefix):
                self._clear_disk(folder.parent, state)
                self._enforce_limit(prefix, args.save_total_limit, state)
        except (Error, OSError) as error:
            warn(f"{folder} stays on disk: {error}")
        self._rotate_disk(folder, args.save_total_limit, state)

    def _import(self, folder: Path, prefix: str) -> bool:
        name = prefix + folder.name
        parent = next(reversed(self._names(prefix)), None)
        self._stored.pop(folder, None)
        (folder / folders.STUB).unlink(missing_ok=True)  # It has been written over.
        try:
            imported = self.store.import_path(folder, name, parent, overwrite=True).names
        except IncompleteError as error:  # The folder stays, and the part is no checkpoint.
            warn(f"{folder} stays on disk: {error}")
            if error.result.names:
                self.store.remove(name)
            return False
        for stale in set(self.store.names(f"{name}/")).difference(imported):
            self.store.remove(stale)
        self._set_meta(name, folder)
        self._stored[folder] = _time_of(folder)
        return True

    def _set_meta(self, name: str, folder: Path) -> None:
        if state := hf_state.state_in(folder):
            _core.set_meta(self.store._core, name, meta_json(hf_state.meta_of(state)))

    def _prepare(self, output_dir: Path) -> str | None:
        """Make the latest checkpoint the one that is found on disk, and return its name there."""
        folders.settle_all(output_dir, self.store, self._prefix)
        on_disk = hf_state.checkpoints_in(output_dir)
        if on_disk and not _is_whole(on_disk[-1]) and not folders.stub_of(on_disk[-1]):
            folders.set_aside(on_disk.pop())
        if (
            on_disk
            and self._is_newer_than_store(on_disk[-1])
            and not self._import(on_disk[-1], self._prefix)
        ):
            return on_disk[-1].name
        if not (names := self._names(self._prefix)):
            return None
        latest = self._bring_back(names[-1], output_dir)
        if not folders.meta_of(self.store, names[-1]):  # A kill came right after its import.
            with contextlib.suppress(Error):  # A resume needs no right to write.
                self._set_meta(names[-1], latest)
        best = (hf_state.state_in(latest) or {}).get("best_model_checkpoint")
        if best and self._prefix + Path(best).name in names:
            self._bring_back(self._prefix + Path(best).name, output_dir)
        self._stored[latest] = self._stored.pop(latest)  # The last one counts as the newest.
        return latest.name

    def _is_newer_than_store(self, folder: Path) -> bool:
        """As it is if the run was killed before the import, or has only just got this callback."""
        if folders.stub_of(folder):
            return False
        names = self._names(self._prefix)
        if not names or (latest := _core.find_record(self.store._core, names[-1])) is None:
            return True
        name, step = self._prefix + folder.name, hf_state.step_of(folder)
        if name not in names:
            return step > hf_state.step_of(names[-1])
        return step >= hf_state.step_of(names[-1]) and _time_of(folder) > latest.saved_at_ns

    def _bring_back(self, name: str, output_dir: Path) -> Path:
        folder = output_dir / name.removeprefix(self._prefix)
        if self._stored.get(folder) != _time_of(folder):
            # What is there may be half of a folder that was being deleted.
            self.store.export(name, folder, overwrite=True)
            (folder / folders.STUB).unlink(missing_ok=True)
            self._stored[folder] = _time_of(folder)
        return folder

    def _clear_disk(self, run_dir: Path, state: TrainerState) -> None:
        """Delete the folders that the store has, but for the newest, the best and those in use."""
        for folder in [each for each in self._stored if each.parent == run_dir][:-1]:
            if not self._is_in_use(folder, state):
                self._uploads.pop(folder, None)
                if self._stored.pop(folder) == _time_of(folder):
                    folders.delete(folder)

    def _rotate_disk(self, newest: Path, limit: int | None, state: TrainerState) -> None:
        """Apply the limit, in the Trainer's stead, to the folders that are left."""
        if not newest.is_dir():
            return
        on_disk = sorted(hf_state.checkpoints_in(newest.parent), key=_time_of)
        for folder in hf_state.beyond_limit(on_disk, limit, newest, state.best_model_checkpoint):
            if not self._is_in_use(folder, state):
                with contextlib.suppress(OSError):  # As the Trainer does.
                    folders.delete(folder)

    def _is_in_use(self, folder: Path, state: TrainerState) -> bool:
        is_uploading = not all(job.done() for job in self._uploads.get(folder, ()))
        return is_uploading or _is_best(folder, state)

    def _enforce_limit(self, prefix: str, limit: int | None, state: TrainerState) -> None:
        """A run that has started over must not evict the steps that it has yet to reach."""
        names = [
            name for name in self._names(prefix) if hf_state.step_of(name) <= state.global_step
        ]
        best = prefix + Path(state.best_model_checkpoint or "").name
        doomed = [name for name in names[: -limit if limit else 0] if name != best]
        doomed = [name for name in doomed if not self.store.pinned(name)]
        for name in doomed:
            self.store.remove(name)
        if doomed:
            self.store.gc()


def _hold_back_rotation(trainer: Any) -> None:
    """Keep the Trainer from enforcing save_total_limit, which it does before it calls on_save.

    Where the folders' times are close, it goes by their steps. After a rollback or a new start, it
    would then delete the very checkpoint that it has just written.
    """
    stock = getattr(trainer, "_save_checkpoint", None)
    if stock and hf_routes.rotation_of(trainer) and not hasattr(trainer, "_tensorcas_rotates"):
        trainer._save_checkpoint = functools.partial(_save_without_rotation, trainer, stock)
        trainer._tensorcas_rotates = True


def _save_without_rotation(
    trainer: Any, stock: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    callbacks, rotation = trainer.callback_handler.callbacks, hf_routes.rotation_of(trainer)
    if rotation is None or not any(isinstance(each, StoreCheckpoints) for each in callbacks):
        return stock(*args, **kwargs)
    with replaced(*rotation, lambda *_, **__: None):
        return stock(*args, **kwargs)


def _is_best(folder: Path, state: TrainerState) -> bool:
    return folder.name == Path(state.best_model_checkpoint or "").name


def _is_whole(folder: Path) -> bool:
    return (
        hf_state.state_in(folder) is not None and not (folder / folders.SIGTERM_SENTINEL).exists()
    )


def _time_of(folder: Path) -> int:
    try:
        return (folder / hf_state.STATE_FILE).stat().st_mtime_ns
    except OSError:
        return 0
