"""Wraps the methods with which one Trainer saves and loads its checkpoints."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers.trainer_utils import get_last_checkpoint

from .._store import Store
from ..errors import InvalidArgumentError
from . import folders, hf_folders, hf_routes, hf_state, ranks
from .folder_loader import Unpacked
from .folder_saver import FolderSaver, Save
from .hf_adapters import AdapterKeys
from .hf_callback import StoreCheckpoints
from .hf_reuse import ReusedFiles
from .patches import replaced
from .stubs import Stub
from .warn import warn

_SECONDS_FOR_RANKS_ON_SIGTERM = 10


class TrainerHooks:
    def __init__(self, trainer: Any, store: Store, prefix: str) -> None:
        _check(trainer)
        self._trainer = trainer
        self._saver = FolderSaver(store, prefix)
        self._reused = ReusedFiles()
        self._adapter_keys = AdapterKeys()
        self._importer: StoreCheckpoints | None = None
        self._resumed: Unpacked | None = None
        self._brought_back: list[Path] = []
        self._unfinished: set[Path] = set()
        self._newest: tuple[Path, Stub] | None = None
        self._as_files = False
        self._prepare()
        wrappers: dict[str, Callable[..., Any]] = {
            "train": self._train,
            "_save_checkpoint": self._save_checkpoint,
            "_load_from_checkpoint": self._load,
            "_load_optimizer_and_scheduler": self._load,
            "_load_best_model": self._load_best_model,
        }
        for name, wrapper in wrappers.items():
            if stock := getattr(trainer, name, None):
                setattr(trainer, name, functools.wraps(stock)(functools.partial(wrapper, stock)))
        trainer._tensorcas_hooks = self

    @property
    def _output_dir(self) -> Path:
        return Path(self._trainer.args.output_dir).resolve()

    def _prepare(self) -> None:
        """After this, get_last_checkpoint finds the newest checkpoint that is whole."""
        before = hf_state.checkpoints_in(self._output_dir)
        ranks.barrier()
        if self._choose_route():
            assert self._importer is not None
            self._importer.on_init_end(self._trainer.args)
        else:
            if self._saver.ranks.is_main:
                self._output_dir.mkdir(parents=True, exist_ok=True)
                folders.settle_all(self._output_dir, self._saver.store, self._saver.prefix)
                self._brought_back = hf_folders.bring_back(self._saver, self._output_dir)
            ranks.barrier()
        self._unfinished = {folder for folder in before if not folder.exists()}

    def _choose_route(self) -> bool:
        """Return whether it is the import route. Callbacks can be added until training starts."""
        if self._importer is None:
            reason = [hf_routes.reason_for_files(self._trainer)]
            ranks.broadcast(reason)
            if reason[0] is not None:
                warn(f"checkpoints are written as files and then imported, because {reason[0]}")
                self._importer = StoreCheckpoints(self._saver.store, self._saver.prefix)
        if self._importer is not None:  # It comes last, to see what the others add to the folder.
            self._trainer.pop_callback(StoreCheckpoints)
            self._trainer.add_callback(self._importer)
        return self._importer is not None

    def _train(
        self,
        stock: Callable[..., Any],
        resume_from_checkpoint: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._choose_route()
        folder = self._folder_to_resume(resume_from_checkpoint)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._finish)
            if folder is not None:
                self._resumed = cleanup.enter_context(self._unpack(folder))
                resume_from_checkpoint = str(self._resumed.path)
            elif resume_from_checkpoint is not True or self._unfinished:
                resume_from_checkpoint = None
            state = hf_state.state_in(self._resumed.path) if self._resumed else None
            self._start_at(state["global_step"] if state else 0)
            return stock(resume_from_checkpoint, *args, **kwargs)

    def _folder_to_resume(self, wanted: Any) -> Path | None:
        if not wanted:
            return None
        # The script may have looked for the last checkpoint before use_store had tidied up.
        if wanted is True or Path(wanted).resolve() in self._unfinished:
            last = get_last_checkpoint(str(self._output_dir)) if self._output_dir.is_dir() else None
            if wanted is not True:
                warn(f"{wanted} was never finished, so training goes on from {last or 'the start'}")
            return Path(last) if last else None
        return Path(wanted)

    def _unpack(self, folder: Path) -> Unpacked:
        self._saver.wait()
        return Unpacked(folder, self._saver.store, self._saver.ranks)

    def _start_at(self, step: int) -> None:
        if ahead := hf_folders.withdraw(self._brought_back, step):
            warn(
                f"training starts from step {step}, although the store has {ahead[-1].name} under "
                f"{self._saver.prefix!r}; to go on from there, pass resume_from_checkpoint=True"
            )
        self._brought_back, self._unfinished = [], set()

    def _finish(self) -> None:
        self._resumed = None
        saver, args, state = self._saver, self._trainer.args, self._trainer.state
        saver.wait()
        if args.save_total_limit == 1 and state.best_model_checkpoint and self._newest:
            folder, stub = self._newest  # At the end, the Trainer deletes all but the best.
            if not folder.exists():
                saver.release(stub, folder)
        saver.finish()

    def _load(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._resumed is not None:
            return self._resumed.load_with(lambda: stock(*args, **kwargs))
        if not args or args[0] is None:
            return stock(*args, **kwargs)
        with self._unpack(Path(args[0])) as unpacked:  # The script has called it itself.
            return unpacked.load_with(lambda: stock(str(unpacked.path), *args[1:], **kwargs))

    def _load_best_model(self, stock: Callable[..., Any]) -> Any:
        state = self._trainer.state
        with (
            self._unpack(Path(state.best_model_checkpoint)) as best,
            replaced(state, "best_model_checkpoint", str(best.path)),
        ):
            return best.load_with(stock)

    def _save_checkpoint(
        self, stock: Callable[..., Any], model: Any, trial: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        def write() -> None:
            stock(model, trial, *args, **kwargs)

        if self._importer is not None:
            write()
            return
        try:
            self._save(write, trial, as_files=False)
            if self._saver.failure is None or not self._is_last_save() or ranks.world_size() > 1:
                return
        except Exception as error:
            if ranks.world_size() > 1:  # The others could not be told to save again.
                raise
            warn(f"checkpoints are written as files from now on, because the save raised {error!r}")
            self._as_files = True
        self._save(write, trial, as_files=True)

    def _is_last_save(self) -> bool:
        return bool(self._trainer.control.should_training_stop)

    def _save(self, write: Callable[[], None], trial: Any, as_files: bool) -> None:
        trainer, saver = self._trainer, self._saver
        args, state = trainer.args, trainer.state
        run_dir = trainer._get_output_dir(trial)
        folder = Path(run_dir, f"checkpoint-{state.global_step}").resolve()
        save = Save(folder, must_wait=self._is_last_save(), as_files=as_files or self._as_files)
        if (folder / folders.SIGTERM_SENTINEL).exists():
            save.must_wait, save.seconds_for_ranks = True, _SECONDS_FOR_RANKS_ON_SIGTERM
        run = hf_state.run_within(run_dir, args.output_dir)
        rotation = hf_routes.rotation_of(trainer)
        assert rotation is not None
        with (
            saver.saving(
                save, run + folder.name, hf_state.meta_of(vars(state)), trainer.is_fsdp_enabled
            ),
            self._reused.within(trainer, save),
            self._adapter_keys.remembered(),
            replaced(*rotation, lambda *_, **__: None),
        ):
            write()
            limit, best = args.save_total_limit, state.best_model_checkpoint
            save.limit = limit
            save.afterwards = lambda: hf_folders.rotate(
                saver, saver.prefix + run, folder, limit, best
            )
            if saver.ranks.is_main and (stub := folders.stub_of(folder)):
                self._newest = folder, stub
        if self._resumed is not None and not args.auto_find_batch_size:
            self._resumed.close()  # A kill would leave its temporary folder behind.


def _check(trainer: Any) -> None:
    if not hasattr(trainer, "callback_handler") or not hasattr(trainer, "train"):
        raise TypeError(f"use_store takes a transformers.Trainer, not {type(trainer).__name__}")
    callbacks = trainer.callback_handler.callbacks
    if hasattr(trainer, "_tensorcas_hooks") or any(
        isinstance(each, StoreCheckpoints) for each in callbacks
    ):
        raise InvalidArgumentError(
            "this trainer saves into a store already; call use_store once, and without the "
            "callback StoreCheckpoints"
        )
    if trainer.args.save_on_each_node and ranks.world_size() > 1:
        raise InvalidArgumentError(
            "with save_on_each_node, each node has a checkpoint of its own, and a store has only "
            "one; turn it off, and give all nodes the same output_dir on a shared file system"
        )
