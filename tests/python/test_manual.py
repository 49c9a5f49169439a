import re
import subprocess
import sys

import pytest
import tensorcas
from manual import ROOT, agree, run_manual

# These need the set-up of test_compile_graphs.py and test_pretrained.py, which run them.
ELSEWHERE = {"compile-cache.md", "compiled-code.md", "pretrained.md"}
PAGES = [
    str(path.relative_to(ROOT))
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text() and path.name not in ELSEWHERE
]


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore::tensorcas.CaptureWarning")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, one_thread):
    monkeypatch.chdir(tmp_path)
    run_manual(page)


def test_only_times_and_nearby_figures_may_differ_from_the_page():
    shown = "run/20  2026-01-02T03:04:05Z  900 KiB  loss 0.500"
    assert agree(shown, "run/20 2027-05-06T07:08:09Z 1.1 MiB loss 0.501")
    for right, wrong in ("run/20", "run/40"), ("900 KiB", "9 KiB"), ("0.500", "0.6"), ("loss", ""):
        assert not agree(shown, shown.replace(right, wrong))


def test_the_site_builds_strictly_and_has_the_whole_reference(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path / "site"]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    pages = "".join(path.read_text() for path in tmp_path.glob("site/*.html"))
    anchors = set(re.findall(r' id="([^"]+)"', pages))
    for module in tensorcas, tensorcas.capture, tensorcas.compile_cache:
        assert {f"{module.__name__}.{name}" for name in module.__all__} <= anchors
    methods = {name for name in vars(tensorcas.Store) if not name.startswith("_")}
    assert {f"tensorcas.Store.{name}" for name in methods} <= anchors
    assert {"tensorcas-ls", "tensorcas-cache-evict"} <= anchors
