"""The stand-in for CUDA, as Python sees it. tests/emulation/emulation.h explains the controls.

`import torch` calls `start`, through the entry point beside this file, so every process that a
test starts runs on the stand-in too.
"""

import contextlib
import ctypes
import enum
import os
from pathlib import Path

_runtime = ctypes.CDLL("libcuda.so.1")


class Card(enum.IntEnum):
    SOUND = 0
    WITHOUT_CODE = 1
    FAULTY = 2
    LYING = 3


class Counters(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint64)
        for name in (
            "bytes_to_host",
            "bytes_to_device",
            "launches",
            "kernel_loads",
            "device_wide_waits",
            "pin_calls",
            "pinned_bytes",
            "peak_device_bytes",
        )
    ]


fail_call = _runtime.fail_call
fail_call.restype = ctypes.c_bool
ignore_stream_waits = _runtime.ignore_stream_waits
set_card = _runtime.set_card
take_counters = _runtime.take_counters
take_counters.restype = Counters


@contextlib.contextmanager
def other_threads_held():
    _runtime.hold_other_threads(True)
    try:
        yield
    finally:
        _runtime.hold_other_threads(False)


def start():
    import torch

    ctypes.CDLL(Path(os.environ["STAND_IN_BUILD"], "tests/emulation/libstand_in_torch.so"))
    torch.cuda._sleep = lambda cycles: None  # Every stream is late already.
