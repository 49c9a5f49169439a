"""tools/check-layers passes a small sound project, and finds each fault that is put into it."""

import runpy
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools/check-layers"
OPENING = "#pragma once\n\n// This header is here for a test.\n\n"
PROJECT = {
    "build/lint/layers.txt": "support: \nstore: support store/low\nstore/low: support\n",
    "include/tensorcas/api.h": OPENING + "#include <vector>\n",
    "support/text.h": OPENING + '#include "tensorcas/api.h"\n',
    "store/low/pack.h": OPENING + '#include "support/text.h"\n',
    "store/save.h": OPENING + '#include "store/low/pack.h"\n',
    "store/save.cpp": '#include "store/save.h"\n',
    "python/tensorcas/__init__.py": "from .high import VALUE\n",
    "python/tensorcas/high.py": "from . import _core, low\n",
    "python/tensorcas/low.py": "import os\n",
    "python/tensorcas/part/__init__.py": "from .. import high\n",
    "python/tensorcas/part/inner.py": "",
}
LOW = "python/tensorcas/low.py"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(changes):
        for name, text in (PROJECT | changes).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(sys, "argv", ["check-layers", f"--root={tmp_path}"])
        return runpy.run_path(str(TOOL))["main"](), capsys.readouterr().out

    return run


def test_a_sound_project_passes(check):
    assert check({}) == (0, "layers: no findings\n")


@pytest.mark.parametrize(
    ("file", "text", "finding"),
    [
        (LOW, "from . import high", "circle"),
        (LOW, "from . import VALUE", "circle"),
        (LOW, "def late():\n    import tensorcas.high", "circle"),
        (LOW, "if TYPE_CHECKING:\n    from .high import VALUE", "circle"),
        (LOW, "importlib.import_module('.high', __package__)", "circle"),
        (LOW, "from .part import inner", "circle"),
        ("store/low/pack.cpp", '#include "store/save.h"', "store/low may not include"),
        ("store/low/pack.cpp", '#include "../save.h"', "store/low may not include"),
        ("store/low/pack.cpp", "#include <store/save.h>", "store/low may not include"),
        ("store/low/pack.cpp", '#include "gone.h"', "has no gone.h"),
        ("include/tensorcas/more.h", OPENING + '#include "support/text.h"', "may not include"),
        ("clients/new/verb.cpp", "", "is no layer"),
        ("store/more.h", "#pragma once\n#include <map>\n// This comes far too late.", "sentences"),
        ("store/more.h", "// Helpers.\n#pragma once\n#include <map>", "sentences"),
    ],
)
def test_each_fault_is_found(check, file, text, finding):
    status, printed = check({file: text})
    assert status == 1 and finding in printed
