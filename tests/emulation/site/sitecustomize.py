"""Gives the package the `_core` module that was built against the stand-in.

With STAND_IN_KEEPS_CORE set, the installed module stays. Its own CUDA runtime finds no driver, so
it meets GPU tensors as a build without CUDA does, or one whose driver is too old.
"""

import importlib.util
import os
import sys
from pathlib import Path


class CoreFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "tensorcas._core":
            return None
        (module,) = Path(os.environ["STAND_IN_BUILD"], "python/bindings").glob("_core.*.so")
        return importlib.util.spec_from_file_location(name, module)


if "STAND_IN_KEEPS_CORE" not in os.environ:
    sys.meta_path.insert(0, CoreFinder)
