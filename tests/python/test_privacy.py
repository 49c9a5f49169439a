"""What other users of a host, and a terminal, get to see."""

import os
import stat

import pytest
import tensorcas
from test_cli import run


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(folder):
    return [path for path in folder.rglob("*") if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("place", ["cache", "temporary", "chosen"])
def test_an_index_outside_the_store_is_its_owners_alone(store, tmp_path, monkeypatch, place):
    store.save("secret-project/1", 1)
    outside = tmp_path / "outside"
    outside.mkdir()
    (tmp_path / "file").touch()
    monkeypatch.setenv("TMPDIR", str(outside))
    monkeypatch.setenv(
        "XDG_CACHE_HOME", str(outside / "new" if place == "cache" else tmp_path / "file")
    )
    chosen = outside / "new" if place == "chosen" else None
    reader = tensorcas.Store(store.path, readonly=True, index_dir=chosen)
    assert reader.names() == ["secret-project/1"]
    (data,) = outside.rglob("data.mdb")
    assert open_to_others(outside) == []

    data.parent.chmod(0o755)
    assert reader.names() == ["secret-project/1"]
    assert open_to_others(outside) == []


def test_the_folders_of_a_sticky_store_are_sticky(folder):
    def modes():
        names = ("log", "packs", "spare-log", "spare-packs", "summaries")
        return {stat.S_IMODE((folder / name).stat().st_mode) for name in names}

    folder.mkdir()
    folder.chmod(0o1777)
    tensorcas.Store(folder).save("a", 1)
    assert modes() == {0o1777}
    (folder / "packs").chmod(0o777)
    tensorcas.Store(folder).save("b", 2)
    assert modes() == {0o1777}


def test_bidirectional_controls_print_as_escapes(store, folder):
    codes = [0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
    name = "שלום" + "".join(map(chr, codes))
    shown = "שלום" + "".join(f"\\u{code:04x}" for code in codes)
    store.save(name, 1)
    assert store.names() == [name]
    assert shown in run("ls", folder)
    with pytest.raises(tensorcas.NotFoundError) as missing:
        store.load(name + "!")
    assert shown in str(missing.value)
    assert str(missing.value).isprintable()
