"""The program's help, and its answers to a command line that it cannot parse."""

import re
import shlex
import subprocess

import pytest
from test_cli import PROGRAM, run


@pytest.fixture(scope="module")
def pages():
    _, *parts = re.split(r"^== tensorcas ?(.*) ==\n", run("help", "--all"), flags=re.MULTILINE)
    return {name: page.rstrip() + "\n" for name, page in zip(parts[::2], parts[1::2], strict=True)}


def test_every_way_to_ask_gives_the_same_page(pages):
    assert run("--help") == run("help") == run(status=2) == pages[""]
    assert run("help", "ls") == run("ls", "--help") == run("ls", "store", "-h") == pages["ls"]
    assert run("cache", "why", "--help") == run("cache", "store", "why", "-h") == pages["cache why"]


def test_each_page_is_listed_has_an_example_and_fits_a_terminal(pages):
    assert len(pages) > 30
    for name, page in pages.items():
        group, _, command = name.rpartition(" ")
        assert not name or f"\n  {command} " in pages[group]
        assert re.search(rf"\nExamples:\n  .*tensorcas .*{command}", page), name
        assert max(map(len, page.splitlines())) <= 80, name


def test_the_examples_are_right_usage(pages, tmp_path):
    """With one more argument that is wrong, nothing runs, and that must be the only complaint."""
    examples = re.findall(r"^  tensorcas ([^|\n]*)", "".join(pages.values()), re.MULTILINE)
    assert len(examples) > 40
    for example in examples:
        if not example.endswith("--help"):
            arguments = [*shlex.split(example), "--surplus"]
            result = subprocess.run([PROGRAM, *arguments], capture_output=True, cwd=tmp_path)
            assert b"has no option '--surplus'" in result.stderr, example


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("lss store", "'lss' is not a command; did you mean 'ls'?"),
        ("list store", "'list' is not a command; did you mean 'ls'?"),
        ("init store", "'init' is not a command; the first save, import or push creates a store"),
        ("store ls", "the command comes first, and 'store' after it"),
        ("cache stats store", "the store comes before 'stats'"),
        ("cache store", "a command is required"),
        ("cache store stat", "'stat' is not a command; did you mean 'stats'?"),
        ("show store", "NAME is required"),
        ("show store a b", "'b' is one argument too many"),
        ("ls store --sort", "--sort takes exactly one value"),
        ("prune store a --keep-lats 3", "prune has no option '--keep-lats'; did you mean"),
        ("prune store a", "say what to keep, with --keep-last, --keep-every or --keep-best"),
        ("prune store a --keep-last 0", "--keep-last: '0' is not a whole number of at least 1"),
        ("gc store --grace soon", "--grace: 'soon' is not a time such as 90s"),
        ("cache store evict --max-size big", "--max-size: 'big' is not a size; write one such as"),
        ("export store a b --max-shard-size 5XB", "--max-shard-size: '5XB' is not a size"),
        ("completion tcsh", "SHELL: 'tcsh' is not bash, zsh or fish"),
    ],
)
def test_wrong_usage_is_explained(line, answer):
    problem, usage, pointer = run(*line.split(), status=2).splitlines()
    assert problem.startswith(f"tensorcas: {answer}")
    assert usage.startswith("Usage: tensorcas ") and "--help" in pointer
