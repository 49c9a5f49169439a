"""Keeps requests working while Python exits, until the pending saves are done."""

import asyncio
import atexit
import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .. import _core


class _LastingPool(ThreadPoolExecutor):
    """asyncio looks hosts up in a pool. Python stops all pools before pending saves are done."""

    def submit(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with contextlib.suppress(RuntimeError):
            return super().submit(call, *args, **kwargs)
        future: Future[Any] = Future()
        try:
            future.set_result(call(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


@functools.cache
def outlast_exit(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_LastingPool(thread_name_prefix="asyncio"))


@functools.cache
def finish_saves_before_exit() -> None:
    """They need Python, and the core's own exit handler runs when that has gone."""
    atexit.register(_core.finish_pending_saves)
