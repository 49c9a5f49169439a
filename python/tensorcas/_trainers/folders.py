"""Checkpoint folders on disk, each of which has a stub in the place of its large files."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from .. import _core
from .._store import Store
from . import stubs
from .stubs import HIDDEN, Stub
from .warn import warn

STUB = "tensorcas-stub.json"
LARGE_FILE = 1 << 20
SIGTERM_SENTINEL = "checkpoint-is-incomplete.txt"
"""The Trainer puts this into the folder while it saves on SIGTERM."""
Listing: TypeAlias = dict[str, tuple[int, int, int]]
"""The size, time and inode of each file, by its path within a folder."""

_OF_EVERY_RANK = re.compile(r"rng_state_\d+\.pth|random_states_\d+\.pkl|dl_state_dict.*|scaler\.pt")


def stub_of(folder: Path) -> Stub | None:
    return stubs.read_if_sound(folder / STUB)


def meta_of(store: Store, name: str) -> dict[str, Any]:
    record = _core.find_record(store._core, name)
    return dict(json.loads(record.meta)) if record else {}


def listing(folder: Path, store: Store) -> Listing:
    """Without our own files, the store, and other checkpoints, if those lie within it."""
    files = {}
    for parent, subfolders, names in os.walk(folder):
        here = Path(parent)
        if here != folder and (STUB in names or parent == store.path):
            subfolders.clear()
            continue
        for name in names:
            if name != STUB and not name.startswith(HIDDEN):
                with contextlib.suppress(FileNotFoundError):
                    stat = (here / name).stat()
                    path = str((here / name).relative_to(folder))
                    files[path] = stat.st_size, stat.st_mtime_ns, stat.st_ino
    return files


def is_only_begun(folder: Path) -> bool:
    """Whether it has at most what is written before the main rank starts on a checkpoint."""
    return not folder.is_dir() or all(
        not any(each.iterdir())
        if each.is_dir()
        else each.name == SIGTERM_SENTINEL or _OF_EVERY_RANK.fullmatch(each.name)
        for each in folder.iterdir()
    )


def is_of_another_rank(path: str) -> bool:
    return re.fullmatch(r"(rng_state|random_states)_[1-9]\d*\.\w+", path) is not None


def create(folder: Path, stub: Stub) -> None:
    """So that a new folder is never seen without its stub."""
    if not folder.exists():
        draft = folder.with_name(f"{HIDDEN}{stub.tag}.new")
        draft.mkdir(parents=True)
        stubs.write(draft / STUB, stub, durably=False)
        try:
            draft.rename(folder)
            return
        except OSError:  # Another rank was quicker.
            shutil.rmtree(draft)
    stubs.write(folder / STUB, stub, durably=stub.previous is not None)


def complete(folder: Path, stub: Stub) -> None:
    """The script may be copying the folder, so no file may come and go within it."""
    try:
        stubs.write(folder / STUB, stub, draft_in=folder.parent)
    except OSError:  # Its parent is read-only, or on another file system.
        stubs.write(folder / STUB, stub)


def hide(folder: Path) -> Path | None:
    """Give it, if it is there, a name that clear_hidden() deletes."""
    with contextlib.suppress(FileNotFoundError):
        return folder.rename(folder.with_name(f"{HIDDEN}{stubs.new_tag()}.old"))
    return None


def delete(folder: Path) -> None:
    """So that it is never seen half deleted."""
    if hidden := hide(folder):
        shutil.rmtree(hidden, ignore_errors=True)


def set_aside(folder: Path) -> None:
    """The Trainer neither resumes from the name that it gets, nor uploads it."""
    aside = folder.with_name("_unfinished-checkpoint")
    delete(aside)
    folder.rename(aside)
    (aside / STUB).unlink(missing_ok=True)
    warn(f"the save of {folder} never finished, and its files are now in {aside}")


def clear_hidden(parent: Path) -> None:
    """Delete what a kill has left of create() and delete()."""
    for pattern in ("new", "old"):
        for hidden in parent.glob(f"{HIDDEN}*.{pattern}"):
            if not ((stub := stub_of(hidden)) and stub.is_being_saved()):
                shutil.rmtree(hidden, ignore_errors=True)


def subfolders(parent: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        found = [each for each in entries if each.is_dir(follow_symlinks=False)]
        yield from (Path(each) for each in found if not each.name.startswith(HIDDEN))


def is_needed_by(folders: Iterable[Path], store: Store, name: str) -> bool:
    """Whether the stub of any of these stands for what the store has under the name."""
    for stub in filter(None, map(stub_of, folders)):
        if stub.name == name and stub.found_in(store):
            return True
    return False


def remove_from_store(store: Store, name: str) -> None:
    """The folder's own snapshot goes first, so that it never lacks a member. A pinned one stays."""
    if store.pinned(name):
        return
    if name in store:
        store.remove(name)
    remove_strays(store, name)


def remove_strays(store: Store, name: str) -> None:
    """Remove the members below the name that belong to no checkpoint, as a killed save's do."""
    if below := store.names(f"{name}/"):
        needed = _core.saved_members(store._core, name).values() if name in store else ()
        for member in below:
            if member not in needed and stubs.TAG_KEY in meta_of(store, member):
                store.remove(member)


def settle(folder: Path, stub: Stub, store: Store) -> None:
    """Finish or take back the save of a stub that has no address, and that nobody is saving."""
    holds = stub.found_in(store) or stub.previous
    remove_strays(store, stub.name)
    if holds is None and stub.made_folder:
        # The script may have put something of value there since, such as the final model.
        files = listing(folder, store).items()
        is_valuable = any(
            size >= LARGE_FILE
            or (path.endswith(".safetensors") and not stubs.read_if_sound(folder / path))
            for path, (size, *_) in files
        )
        set_aside(folder) if is_valuable else delete(folder)
        return
    for path in listing(folder, store):
        if (member := stubs.read_if_sound(folder / path)) and member.tag == stub.tag:
            (folder / path).unlink()
    if holds:
        complete(folder, holds)
    else:
        (folder / STUB).unlink()


def settle_all(parent: Path, store: Store, prefix: str) -> None:
    """Put in order what killed saves have left among the folders of a run."""
    clear_hidden(parent)
    for folder in subfolders(parent):
        stub = stub_of(folder)
        if stub is None:
            is_numbered = re.fullmatch(r"checkpoint[-_]\d+", folder.name)
            with contextlib.suppress(PermissionError):
                if is_only_begun(folder) and (is_numbered or any(folder.glob("random_states_*"))):
                    delete(folder)
        elif (
            stub.address is None
            and stub.name.startswith(prefix)
            and Path(stub.path).name == folder.name
            and not stub.is_being_saved()
        ):
            settle(folder, stub, store)
