"""Tells where an op comes from: its autograd node, its module and its line."""

import inspect
import os
from pathlib import Path
from types import FrameType

import torch

from ._graph import Origin

_LIBRARIES = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")


class Origins:
    def __init__(self) -> None:
        self.module_names: dict[int, str] = {}
        self.modules: list[torch.nn.Module] = []
        """Those that are running, outermost first."""
        self._count = 0
        self._forward: dict[int, Origin] = {}
        self._last_number = torch._C._autograd._get_sequence_nr()

    def next(self) -> tuple[Origin, int | None]:
        """Also return the number of the autograd node that runs the op or that it has made."""
        node = torch._C._current_autograd_node()
        module = self.module_names.get(id(self.modules[-1]), "") if self.modules else ""
        origin = Origin(
            self._count, node.name() if node else "", node is not None, module, _user_line()
        )
        self._count += 1
        # A node takes its number just before its forward op runs.
        before, self._last_number = self._last_number, torch._C._autograd._get_sequence_nr()
        if node is None:
            if before == self._last_number:
                return origin, None
            self._forward[self._last_number - 1] = origin
            return origin, self._last_number - 1
        forward = self._forward.get(number := node._sequence_nr(), origin)
        return origin._replace(
            module=module or forward.module, source=origin.source or forward.source
        ), number


def _user_line() -> str:
    """Empty below the autograd engine, unless a hook or a custom Function is running."""
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and not file.endswith("contextlib.py"):
            return f"{file if file.isprintable() else ascii(file)}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
