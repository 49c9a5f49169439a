"""The mistakes of a new user. Each error must name the cause, and lead to the cure."""

import subprocess
import tempfile
from pathlib import Path

import pytest
import tensorcas
import torch
from tensorcas import FormatError, InvalidArgumentError, NotFoundError, Store, UnsafeWarning
from tensorcas.compile_cache import standalone
from test_cli import PROGRAM, run
from torch import nn

NAME = "run/step-1"


def network(width=4):
    return nn.Sequential(nn.Linear(4, width), nn.Linear(width, 2))


@pytest.fixture(autouse=True)
def a_first_run(store, tmp_path, monkeypatch):
    """The working folder has the store 'store', and torch.save's files 'old.pt' and 'runs/a.pt'."""
    monkeypatch.chdir(tmp_path)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    store.save(NAME, {"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    Path("runs").mkdir()
    for path in ("old.pt", "runs/a.pt"):
        torch.save(model.state_dict(), path)


IN_PYTHON = {
    "a mistyped store": (
        lambda s: Store("stroe").load(NAME),
        NotFoundError,
        "stroe'; it has no snapshots, so check its path",
    ),
    "a mistyped name": (lambda s: s.load("run/step1"), NotFoundError, f"did you mean '{NAME}'"),
    "a run for a snapshot": (
        lambda s: s.load("run"),
        NotFoundError,
        f"a folder.* such as '{NAME}'",
    ),
    "a file for a snapshot": (lambda s: s.load("old.pt"), NotFoundError, "import it first"),
    "a snapshot for a trace": (
        lambda s: tensorcas.capture.load(s, NAME),
        NotFoundError,
        "it has no traces",
    ),
    "a step for a name": (lambda s: s.load(1), TypeError, "a text such as 'run/step-100'"),
    "the order of torch.save": (lambda s: s.save({}, "a"), TypeError, "name comes before the obj"),
    "no store": (lambda s: tensorcas.save({}, "a"), AttributeError, r"Store\(folder\)\.save\(\)"),
    "a folder of files": (
        lambda s: Store("runs"),
        FormatError,
        "empty folder, and import existing",
    ),
    "a file for a store": (lambda s: Store("old.pt"), FormatError, "is a file.* import existing"),
    "a URL in a Path": (
        lambda s: Store(Path("s3://bucket/a")),
        InvalidArgumentError,
        "lost a slash.* starts with 's3://'",
    ),
    "copy for push": (lambda s: s.copy(NAME, "s3://bucket/a"), InvalidArgumentError, "use push"),
    "load for load_into": (lambda s: s.load(NAME, network()), TypeError, "use store.load_into"),
    "load as in DCP": (lambda s: s.load(NAME, {"model": network()}), TypeError, "store.load_into"),
    "a key for a device": (lambda s: s.load(NAME, "model"), InvalidArgumentError, "such as 'cpu'"),
    "no key": (lambda s: s.load_into(NAME, network()), InvalidArgumentError, "'model', which key="),
    "another model": (
        lambda s: s.load_into(NAME, nn.Linear(4, 4), key="model"),
        InvalidArgumentError,
        "such as 'weight'.* it has keys such as '0.weight'.*key_mapping=",
    ),
    "another width": (
        lambda s: s.load_into(NAME, network(8), key="model"),
        InvalidArgumentError,
        r"'0.weight' has shape \(8, 4\), but was saved with \(4, 4\); strict=False",
    ),
    "another optimizer": (
        lambda s: s.load_into(NAME, torch.optim.AdamW(network()[0].parameters()), key="optimizer"),
        InvalidArgumentError,
        "the groups of parameters that the saved one had",
    ),
    "a tensor in meta": (
        lambda s: s.save("a", {}, meta={"loss": torch.ones(1)}),
        InvalidArgumentError,
        r"call item\(\)",
    ),
}


@pytest.mark.parametrize("mistake", IN_PYTHON)
def test_in_python(mistake, store):
    act, error, message = IN_PYTHON[mistake]
    with pytest.raises(error, match=message):
        act(store)
    assert store.names() == [NAME] and not Path("s3:").exists()


@pytest.mark.parametrize(
    "read",
    [
        lambda path: tensorcas.dcp.Reader(path, NAME).read_metadata(),
        lambda path: tensorcas.capture.load(path, "a"),
        lambda path: tensorcas.capture.remove(path, "a"),
        lambda path: tensorcas.capture.diverge("store", "a", "b", second_store=path),
        lambda path: standalone.export(path, "a", "graph"),
        lambda path: standalone.remove(path, "a"),
    ],
)
def test_what_only_reads_makes_no_store_at_a_mistyped_path(read):
    with pytest.raises(NotFoundError, match=r"there is no store at .*stroe'; check the path"):
        read("stroe")
    assert not Path("stroe").exists()


def test_a_folder_that_only_looks_like_a_url_still_opens():
    Store(Path("s3:/a").absolute()).save("a", 1)
    assert Store("s3:/a").load("a") == 1


def test_a_model_instead_of_its_state_dict(store):
    with pytest.warns(UnsafeWarning, match=r"save the state_dict\(\) of a module"):
        store.save("whole", network())


@pytest.mark.parametrize("library", ["lightning", "transformers"])
def test_a_missing_library_is_named(library, in_new_process):
    printed = in_new_process(f"""
        sys.modules[{library!r}] = None
        try:
            tensorcas.{library}
        except ModuleNotFoundError as error:
            print(error.name, *getattr(error, "__notes__", ()))
    """)
    assert printed.startswith(library)
    assert library != "lightning" or "pip install lightning" in printed


def test_a_bucket_without_s3fs(in_new_process):
    printed = in_new_process("""
        sys.modules["s3fs"] = None
        options = {"endpoint_url": "http://127.0.0.1:9", "key": "dummy", "secret": "dummy"}
        try:
            tensorcas.Store("s3://bucket/store", storage_options=options)
        except tensorcas.InvalidArgumentError as error:
            print(error)
    """)
    assert "Install s3fs" in printed


def test_a_folder_that_cannot_be_written(in_new_process):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o555)
        printed = in_new_process(f"""
            import os
            if os.geteuid() == 0:
                os.setuid(65534)
            try:
                tensorcas.Store({folder!r} + "/store")
            except tensorcas.IoError as error:
                print(error)
        """)
    assert printed.endswith(
        "Permission denied; check the folder's permissions and how it is mounted"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ls stroe", "there is no store at"),
        ("ls runs", "check the path, or import existing checkpoints into a store first"),
        ("ls store/run", "use that store, with 'run' as a name within it"),
        (f"show {NAME} store", f"'{NAME}' is not a store, but 'store' is; give the store first"),
        ("import new store", "it is a store; give the store first"),
        ("import runs store", "it is a store; give the store first"),
        ("rm store run/", "'run/' is a folder, so nothing was removed; add -r"),
        (f"cp store {NAME} s3://bucket/a", "use push"),
        (f"export store out.pt {NAME}", "give the name before the path"),
        (f"export store {NAME} model.onnx", "end the path in .safetensors or .pt"),
        (f"export store {NAME} model.safetensors", "only a part with --key"),
    ],
)
def test_on_the_command_line(line, message, store):
    before = sorted(Path().iterdir())
    assert message in run(*line.split(), status=1)
    assert store.names() == [NAME] and sorted(Path().iterdir()) == before


@pytest.mark.parametrize("line", ["ls store rnu/", "prune store rnu/ --keep-last 1"])
def test_a_prefix_that_matches_nothing_is_pointed_out(line):
    result = subprocess.run([PROGRAM, *line.split()], capture_output=True, text=True, check=True)
    assert result.stderr == "tensorcas: no name matches 'rnu/'; did you mean 'run/'?\n"
