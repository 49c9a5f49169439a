"""Keeps the stubs in the Trainer's output folder in step with the store."""

import re
from pathlib import Path

from .. import _core
from . import folders, hf_state, stubs
from .folder_saver import FolderSaver


def bring_back(saver: FolderSaver, output_dir: Path) -> list[Path]:
    """Give an output folder that has no checkpoints a stub for each of the store's."""
    if hf_state.checkpoints_in(output_dir):
        return []  # Then the user has deleted those that are missing.
    pattern = re.compile(re.escape(saver.prefix) + rf"({hf_state.FOLDER_PATTERN})(@\d+)?")
    matches = filter(None, map(pattern.fullmatch, saver.store.names(saver.prefix)))
    stored = [(output_dir / match[1], match[0]) for match in matches]
    if not stored:
        return []
    # After a rollback there are higher steps, which get_last_checkpoint must not find.
    last_step = hf_state.step_of(stored[-1][0])
    names = {folder: name for folder, name in stored if hf_state.step_of(folder) <= last_step}
    for folder in sorted(names, key=hf_state.step_of, reverse=True):
        if record := _core.find_record(saver.store._core, names[folder]):
            stub = stubs.Stub.new(saver.store, record.name, folder, str(record.saved_at_ns))
            folders.create(folder, stub.committed(record.address.hex()))
    return list(names)


def withdraw(brought_back: list[Path], step: int) -> list[Path]:
    """Delete the stubs of later steps again, so that save_total_limit leaves those in the store."""
    ahead = [folder for folder in brought_back if hf_state.step_of(folder) > step]
    for folder in ahead:
        folders.delete(folder)
    return ahead


def rotate(
    saver: FolderSaver, prefix: str, newest: Path, limit: int | None, best: str | None
) -> None:
    """Apply save_total_limit to the folders, and to what the store has for them."""
    if not limit:
        return
    imported = _imported_before(saver, prefix, newest)
    everything = sorted({*hf_state.checkpoints_in(newest.parent), *imported}, key=_age)
    for folder in hf_state.beyond_limit(everything, limit, newest, best):
        if folder in imported:
            saver.forget(imported[folder])
        saver.remove(folder)


def _imported_before(saver: FolderSaver, prefix: str, newest: Path) -> dict[Path, str]:
    """StoreCheckpoints leaves no stubs, so its checkpoints count with or without their folders."""
    imported = {}
    for name in saver.store.names(prefix):
        folder = newest.parent / name.removeprefix(prefix)
        if (
            re.fullmatch(hf_state.FOLDER_PATTERN, name.removeprefix(prefix))
            and hf_state.step_of(folder) < hf_state.step_of(newest)
            and stubs.TAG_KEY not in folders.meta_of(saver.store, name)
        ):
            imported[folder] = name
    return imported


def _age(folder: Path) -> tuple[int, int]:
    """Ordinary checkpoints go by their steps, and come before those with a stub."""
    stub = folders.stub_of(folder)
    return int(stub.tag) if stub else 0, hf_state.step_of(folder)
