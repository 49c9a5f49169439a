#!python
"""Starts the native program of a wheel from tools/wheel, which lies beside its libraries.

It replaces auditwheel's launcher, which fails after `pip install --user` or `--target`.
"""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

package = find_spec("tensorcas")  # Importing it would load PyTorch.
if package is None:
    sys.exit(f"tensorcas: the package is not on the path of {sys.executable}")

# Python ignores these, and the program would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
# `tensorcas repro` runs python3, which must be this environment's even if that is not active.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
os.execv(Path(package.origin).parents[1] / "tensorcas.scripts/tensorcas", sys.argv)
