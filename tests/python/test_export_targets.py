"""An export deletes nothing of the user's, opens nothing up, and leaves nothing behind."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import tensorcas
import torch
from test_cli import PROGRAM
from test_import import tree, write_sharded

NEW = {"a": "new", "b": "new", "sub/c": "new", "fresh/d": "new"}
OLD = {"a": "old", "b": "old", "sub/c": "old"}
OWN = {"notes": "mine", "sub/notes": "mine", ".git/HEAD": "mine"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def texts(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def mode(path):
    return path.stat().st_mode & 0o777


def litter(folder):
    return list(folder.glob(".tensorcas-*"))


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def target(store, tmp_path):
    """A folder with older versions of the files of the snapshot "a", and others."""
    store.import_path(write(tmp_path / "in", NEW), "a")
    return write(tmp_path / "out", OLD | OWN)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = Path(__file__).with_name("file_faults.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def start_export(folder, target, faults):
    def start(**settings):
        preload = f"{os.environ.get('LD_PRELOAD', '')} {faults}"
        return subprocess.Popen(
            ["env", "--default-signal", PROGRAM, "export", folder, "a", target, "--overwrite"],
            env=os.environ | {"LD_PRELOAD": preload} | {k: f"{v:d}" for k, v in settings.items()},
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


@pytest.fixture
def export(start_export):
    def finish(**settings):
        with start_export(**settings) as process:
            problem = process.stderr.read()
        return process.returncode, problem

    return finish


def test_overwriting_a_folder_keeps_its_other_files(store, target, tmp_path):
    write(tmp_path, {"elsewhere": "mine"})
    (target / "a").unlink()
    (target / "a").symlink_to(tmp_path / "elsewhere")
    store.export("a", target, overwrite=True)
    assert texts(target) == NEW | OWN
    assert (tmp_path / "elsewhere").read_text() == "mine"
    assert not litter(tmp_path)


@pytest.mark.parametrize("obstacle", ["folder", "file", "link"])
def test_a_folder_and_a_file_never_replace_each_other(store, target, tmp_path, obstacle):
    if obstacle == "folder":
        (target / "b").unlink()
        write(target, {"b/notes": "mine"})
    elif obstacle == "file":
        write(target, {"fresh": "mine"})
    else:
        (target / "fresh").symlink_to(write(tmp_path / "elsewhere", {"d": "mine"}))
    before = tree(target)
    with pytest.raises(tensorcas.IoError, match="move it away"):
        store.export("a", target, overwrite=True)
    assert tree(target) == before
    assert obstacle != "link" or texts(tmp_path / "elsewhere") == {"d": "mine"}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["pipe.pt", "link.pt"])
def test_a_special_file_is_never_replaced(store, tmp_path, name, overwrite):
    store.save("a", {"w": torch.ones(3)})
    os.mkfifo(tmp_path / "pipe.pt")
    (tmp_path / "link.pt").symlink_to("pipe.pt")  # As /dev/stdout is.
    with pytest.raises(tensorcas.IoError, match="name a regular file"):
        store.export("a", tmp_path / name, overwrite=overwrite)
    assert (tmp_path / name).is_fifo()


def test_old_weights_are_not_left_to_hide_the_new(store, tmp_path):
    write_sharded(tmp_path / "in")
    store.import_path(tmp_path / "in", "a")
    target = write(tmp_path / "out", {"model.safetensors": "old", "model.fp16.safetensors": "old"})
    with pytest.raises(tensorcas.IoError, match=r"model\.safetensors' is not in the snapshot"):
        store.export("a", target, overwrite=True)
    assert len(texts(target)) == 2
    (target / "model.safetensors").unlink()
    store.export("a", target, overwrite=True)
    assert tree(target) == tree(tmp_path / "in") | {Path("model.fp16.safetensors"): b"old"}


@pytest.mark.parametrize("like_nfs", [False, True])
def test_a_failed_rename_leaves_the_folder_as_it_was(export, target, like_nfs):
    renames = len(OLD) + len(NEW)
    for nth in range(1, renames + 1):
        assert export(FAIL_RENAME=nth, PLAIN_RENAMES_ONLY=like_nfs)[0] == 1
        assert texts(target) == OLD | OWN
    assert export(FAIL_RENAME=renames + 1, PLAIN_RENAMES_ONLY=like_nfs) == (0, "")
    assert texts(target) == NEW | OWN
    assert not litter(target.parent)


def test_a_kill_never_mixes_old_files_with_new(store, export, target):
    for nth in range(1, len(OLD) + len(NEW) + 1):
        shutil.rmtree(target)
        write(target, OLD | OWN)
        assert export(KILL_AT_RENAME=nth)[0] == -signal.SIGKILL
        assert not {"old", "new"} <= set(texts(target).values())
        assert litter(target.parent)
        store.export("a", target, overwrite=True)
        assert texts(target) == NEW | OWN
        assert not litter(target.parent)


def test_an_error_at_close_fails_the_export(export, target):
    status, problem = export(FAIL_CLOSE=True)
    assert (status, "cannot finish writing" in problem) == (1, True)
    assert texts(target) == OLD | OWN


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_export_cleans_up(export, target, number):
    assert export(SIGNAL_AT_WRITE=number) == (-number, "")
    assert texts(target) == OLD | OWN
    assert not litter(target.parent)


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_running_export_is_left_alone(store, start_export, target, tmp_path, is_removed):
    with start_export(SIGNAL_AT_WRITE=signal.SIGSTOP) as process:
        try:
            os.waitpid(process.pid, os.WUNTRACED)
            store.export("a", tmp_path / "other")
            (temp_folder,) = litter(tmp_path)
            if is_removed:
                shutil.rmtree(temp_folder)
        finally:
            process.send_signal(signal.SIGCONT)
        process.stderr.read()
    assert (process.returncode, texts(target)) == ((1, OLD | OWN) if is_removed else (0, NEW | OWN))


def test_what_another_machine_left_goes_after_a_day(store, target, tmp_path):
    recent = write(tmp_path / ".tensorcas-recent", {"lock": "another kernel", "new/a": ""})
    old = write(tmp_path / ".tensorcas-oldone", {"lock": "another kernel", "new/a": ""})
    unlocked = write(tmp_path / ".tensorcas-nolock", {"new": ""})
    users = write(tmp_path / ".tensorcas-backup", {"new": "", "config": ""})
    for root in (recent, old, unlocked, users):
        for path in (root, *root.rglob("*")):
            os.utime(path, (0, 0))
    (recent / "new/a").touch()
    store.export("a", tmp_path / "other")
    assert set(litter(tmp_path)) == {recent, users}


def test_permissions_come_back(store, tmp_path):
    root = write(tmp_path / "in", {"token": "", "run": "", "open": "", "model/config.json": "{}"})
    write(root, {"keys/group/a": ""})
    for name in ("model/model.safetensors", "keys/step.safetensors"):
        safetensors.torch.save_file({"w": torch.ones(1)}, root / name)
    modes = {"": 0o750, "token": 0o600, "run": 0o700, "open": 0o666, "keys": 0o700}
    modes |= {"keys/group": 0o710, "keys/step.safetensors": 0o640}
    modes |= {"model": 0o700, "model/model.safetensors": 0o644}
    for name, each in modes.items():
        (root / name).chmod(each)
    store.import_path(root, "a")
    store.export("a", tmp_path / "out")
    assert {name: mode(tmp_path / "out" / name) for name in modes} == modes | {"open": 0o644}

    for name, expected in (("a/keys/step.safetensors", 0o640), ("a/model", 0o600)):
        store.export(name, tmp_path / f"{expected}.pt")
        assert mode(tmp_path / f"{expected}.pt") == expected


def test_a_private_folder_stays_private_within_an_open_one(store, tmp_path):
    write(tmp_path / "in", NEW).chmod(0o700)
    store.import_path(tmp_path / "in", "a")
    target = write(tmp_path / "out", OWN)
    store.export("a", target, overwrite=True)
    assert [mode(target / name) for name in ("a", "sub/c", "fresh")] == [0o600, 0o600, 0o700]
    assert [mode(target / name) for name in ("", "sub", "notes")] == [0o755, 0o755, 0o644]


def test_what_is_replaced_is_not_opened_up(store, target, tmp_path):
    store.save("live", {"w": torch.ones(1)})
    write(tmp_path, {"a.pt": "old"})
    (tmp_path / "empty").mkdir(0o700)
    for path in (target / "a", tmp_path / "a.pt"):
        path.chmod(0o600)
    store.export("a", target, overwrite=True)
    store.export("live", tmp_path / "a.pt", overwrite=True)
    store.export("a", tmp_path / "empty")
    paths = (target / "a", target / "b", tmp_path / "a.pt", tmp_path / "empty")
    assert list(map(mode, paths)) == [0o600, 0o644, 0o600, 0o700]
