"""The command line. The program hands over to this when a store is at a URL."""

import os
import signal
import sys

from . import _core, _urls


def _open_url(url: bytes, create: bool) -> _core.Store:
    return _core.Store(_urls.place_of(url), create)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    sys.exit(_core.command_line(arguments, os.fsencode(sys.executable), _open_url))
