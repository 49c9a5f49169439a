"""Checkpoints of Lightning's Trainer and of Fabric in a store."""

import os
from pathlib import Path
from typing import Any, TypeAlias, cast

try:
    from lightning.fabric import plugins
    from lightning.pytorch import Trainer, callbacks, strategies
except ModuleNotFoundError as missing:
    missing.add_note("Run: pip install lightning. The package pytorch-lightning is not enough.")
    raise

from ._arguments import positive
from ._store import StoreLike, as_store
from ._trainers import shard_folders, stubs
from ._trainers.callers import calling
from ._trainers.ranks import world_size
from ._trainers.stub_files import StubFiles
from ._trainers.warn import warn
from .errors import Error, InvalidArgumentError

_Path: TypeAlias = str | os.PathLike[str]
_Checkpoint: TypeAlias = dict[str, Any]


class CheckpointIO(plugins.CheckpointIO):
    """Saves Lightning's checkpoints into a store. Pass it in `Trainer(plugins=[...])`.

    Each checkpoint file becomes a stub, which says where in the store the checkpoint is.
    `load_from_checkpoint` and `torch.load` follow it, and ordinary checkpoints still load. The
    snapshot's name is the file's path, followed by "@" and the time.

    Args:
        store: A Store, or its folder.
        asynchronous: Let training go on during a save, unless other code might look for its file
            too early.
        gc_every: Run `gc` after this many removals, and at the end. With None, you run it yourself.
    """

    def __init__(
        self, store: StoreLike, *, asynchronous: bool = True, gc_every: int | None = 8
    ) -> None:
        self.store = as_store(store)
        self._asynchronous = asynchronous
        self._files = StubFiles(self.store, positive("gc_every", gc_every) or None)

    def save_checkpoint(
        self, checkpoint: _Checkpoint, path: _Path, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise TypeError("storage_options is not supported; give options to tensorcas.Store")
        file = _local(path)
        if file.is_dir() and not file.is_symlink():
            raise InvalidArgumentError(f"{str(file)!r} is a folder; give the path of a file")
        may_go_on = world_size() == 1 if self._files.is_stub(file) else _may_appear_late(file)
        may_go_on = may_go_on and self._asynchronous and self._files.failure is None
        meta = {"step": checkpoint.get("global_step"), "epoch": checkpoint.get("epoch")}
        try:
            saving = self._files.save(file, checkpoint, meta)
            if not may_go_on:
                saving.result()
        except InvalidArgumentError:
            raise
        except Error as error:
            warn(f"{str(file)!r} is written as an ordinary file, since the store failed: {error}")
            self._files.wait()
            plugins.TorchCheckpointIO().save_checkpoint(checkpoint, str(file))
            self._files.failure = None

    def load_checkpoint(
        self, path: _Path, map_location: Any = None, weights_only: bool | None = None
    ) -> _Checkpoint:
        self._files.wait()
        if "://" in str(path) or (stub := stubs.read(Path(path))) is None:
            trust = {} if weights_only is None else {"weights_only": weights_only}
            ordinary = plugins.TorchCheckpointIO()
            return cast(
                _Checkpoint, ordinary.load_checkpoint(str(path), map_location or "cpu", **trust)
            )
        is_last_link = Path(path).is_symlink() and Path(path).stem.startswith("last")
        if not stub.tag and is_last_link and stub.name not in self.store:
            # Release 0.1 could be killed between making the link and committing its target.
            stub = stubs.Stub(self.store.latest(f"{Path(stub.name).parent}/") or stub.name)
        found = stubs.resolve(stub, Path(path).resolve(), self.store)
        return cast(
            _Checkpoint, stubs.load(*found, map_location or "cpu", weights_only is not False)
        )

    def remove_checkpoint(self, path: _Path) -> None:
        """Remove a stub, a file or a folder of shards, if the save before this call succeeds."""
        if "://" in str(path):  # The strategies that write shards can write them anywhere.
            plugins.TorchCheckpointIO().remove_checkpoint(str(path))
        else:
            self._files.remove(_local(path))

    def teardown(self) -> None:
        self._files.wait()
        trainer = calling(Trainer)
        if trainer is not None and not trainer.interrupted and world_size() > 1:
            trainer.strategy.barrier()  # The others may go on to load what rank 0 has saved.
        self._files.collect()
        failure, self._files.failure = self._files.failure, None
        if failure is not None:
            raise failure


for _name in ("DeepSpeedStrategy", "FSDPStrategy", "ModelParallelStrategy"):
    shard_folders.guard(getattr(strategies, _name), CheckpointIO)


def _local(path: _Path) -> Path:
    if "://" in str(path):
        raise InvalidArgumentError(f"{path!r} is a URL; give ModelCheckpoint a local dirpath")
    absolute = Path(path).expanduser().absolute()
    return absolute.parent.resolve() / absolute.name


def _may_appear_late(file: Path) -> bool:
    """Whether ModelCheckpoint is saving a new file that nothing will look for in the next steps."""
    trainer, saver = calling(Trainer), calling(callbacks.ModelCheckpoint)
    if trainer is None or saver is None or os.path.lexists(file):
        return False
    is_ending = (
        trainer.should_stop
        or trainer.global_step == trainer.max_steps
        or (trainer.current_epoch + 1 == trainer.max_epochs and trainer.is_last_batch)
    )
    # ModelCheckpoint looks for the file to link to it, and to see whether a name is taken.
    neighbours = [each for each in trainer.checkpoint_callbacks if each is not saver]
    is_looked_for = (
        saver.save_last == "link"
        or file.name == Path(saver.last_model_path).name
        or "{step" not in (saver.filename or "{step}")
        or any(getattr(each, "filename", "") == saver.filename for each in neighbours)
    )
    may_be_read = any(getattr(each, "_log_model", False) for each in trainer.loggers) or any(
        isinstance(each, callbacks.LambdaCallback)
        or not type(each).__module__.startswith("lightning.")
        for each in trainer.callbacks
    )
    # The other strategies never call teardown().
    waits = isinstance(trainer.strategy, strategies.SingleDeviceStrategy | strategies.DDPStrategy)
    return waits and not (is_ending or is_looked_for or may_be_read)
