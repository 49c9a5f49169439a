"""Serves C++ kernels, and the compiler's answers to PyTorch's questions, from the store.

When all of them hit, no compiler runs.
"""

import contextvars
import functools
import itertools
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from . import _context, _session
from ._hooks import hook
from ._session import Session

_KERNELS = "cpp-kernel"
_PROBES = "cpp-probe"
_QUESTIONS = ("--version", "-v", "-dumpversion", "-dumpfullversion")

# A precompiled header takes seconds and 150 MB, so it is made only when a command runs.
_PLACEHOLDER = "/tensorcas-header-"
_headers: dict[str, Callable[[], str]] = {}
_header_lock = threading.RLock()
_can_defer_headers = False
_is_loading_kernel = contextvars.ContextVar("is_loading_kernel", default=False)


def _kernel_key(commands: Sequence[Sequence[str]], outputs: Sequence[str]) -> str:
    """The same wherever PyTorch, Python and the cache folder are."""
    homes = [str(Path(torch.__file__).parent), sys.prefix, sys.base_prefix]
    parts: list[str | bytes] = []
    for word in itertools.chain(*commands):
        if word in outputs:
            parts.append(f"output {outputs.index(word)}")
        elif word.endswith(".cpp") and Path(word).is_file():
            parts.append(Path(word).read_bytes())
        elif word.startswith(_PLACEHOLDER) or "precompiled_headers" in word:
            parts.pop()  # With its "-include": the source includes that header anyway.
        else:
            parts.append(functools.reduce(lambda text, home: text.replace(home, "~"), homes, word))
    return _context.hash_of(*parts)


def _provide_kernel(session: Session, builders: Sequence[Any], write_atomic: Any) -> None:
    outputs = [builder.get_target_file_path() for builder in builders]
    commands = [shlex.split(builder.get_command_line()) for builder in builders]
    target, key = Path(outputs[-1]), _kernel_key(commands, outputs)
    compiler = itertools.takewhile(lambda word: not word.endswith(".cpp"), commands[0])
    context = functools.partial(_context.host, shlex.join(compiler))
    if (binary := session.get(_KERNELS, key, context)) is not None:
        if not target.exists() or target.read_bytes() != binary:
            write_atomic(str(target), binary)
        return

    # A file that is there may be cut off, or for another CPU. A seal says that it is not.
    seal = target.with_suffix(".seal")
    start = time.perf_counter()
    if not (
        seal.exists()
        and target.exists()
        and seal.read_text() == _context.hash_of(context(), target.read_bytes())
    ):
        for builder, output in zip(builders, outputs, strict=True):
            Path(output).unlink(missing_ok=True)
            builder.build()
    binary = target.read_bytes()
    with session.counting_errors(_KERNELS):
        seal.write_text(_context.hash_of(context(), binary))
    session.put(_KERNELS, key, context, binary, seconds=time.perf_counter() - start)


def _is_replaying_a_precompile() -> bool:
    module = sys.modules.get("torch.compiler._runtime_cache")
    return bool(getattr(module, "has_frozen_cpp_kernels", bool)())


def patch_codecache(codecache: ModuleType) -> None:
    from torch.utils._filelock import FileLock

    timeout, write_atomic = codecache.LOCK_TIMEOUT, codecache.write_atomic

    @hook(codecache, "_worker_compile_cpp", "lock_path", "cpp_builders")
    def _(session: Session, original: Any, lock_path: str, builders: Sequence[Any]) -> None:
        target = builders[-1].get_target_file_path()
        if not target.endswith(".so") or _is_replaying_a_precompile():
            original(lock_path, builders)
        elif target not in session.kernels or not Path(target).exists():
            with FileLock(lock_path, timeout=timeout):
                _provide_kernel(session, builders, write_atomic)
            session.kernels.add(target)

    @hook(codecache.CppCodeCache, "load_async", "cls")
    def _(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
        context = contextvars.copy_context()
        context.run(_is_loading_kernel.set, True)
        return context.run(original, *args, **kwargs)

    @hook(codecache, "_precompile_header", "header", "hashable_cmd_line")
    def _(session: Session, original: Any, header: str, command: str, **options: Any) -> Any:
        make = functools.partial(original, header, command, **options)
        if not (_can_defer_headers and _is_loading_kernel.get()):
            return make()
        placeholder = _PLACEHOLDER + _context.hash_of(header, command)
        _headers[placeholder] = functools.partial(contextvars.copy_context().run, make)
        return placeholder


class _Subprocess:
    """The subprocess module, remembering what compilers say about themselves."""

    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def check_output(self, command: Sequence[str], **options: Any) -> Any:
        session = _session.current()
        if session is None or command[-1] not in _QUESTIONS or options.keys() - {"stderr", "env"}:
            return subprocess.check_output(command, **options)
        key = " ".join(Path(word).name for word in command)
        key += " 2>&1" if options.get("stderr") == subprocess.STDOUT else ""
        context = functools.partial(_context.compiler, shlex.join(command[:-1]))
        if (answer := session.get(_PROBES, key, context)) is None:
            answer = subprocess.check_output(command, **options)
            session.put(_PROBES, key, context, answer)
        return answer


def patch_cpp_builder(cpp_builder: Any) -> None:
    global _can_defer_headers
    cpp_builder.subprocess = _Subprocess()
    run = cpp_builder.run_compile_cmd

    # Not a hook(): a placeholder may outlive the session that made it.
    def run_with_headers(cmd_line: str, *args: Any, **kwargs: Any) -> Any:
        for placeholder, make in list(_headers.items()):
            if placeholder in cmd_line:
                with _header_lock:
                    cmd_line = cmd_line.replace(placeholder, make())
        return run(cmd_line, *args, **kwargs)

    cpp_builder.run_compile_cmd = run_with_headers
    _can_defer_headers = True


def patch_cpu_vec_isa(module: ModuleType) -> None:
    @hook(module.VecISA, "check_build", "self", "code")
    def _(session: Session, original: Any, isa: Any, code: str) -> bool:
        key = _context.hash_of(str(isa), isa.build_arch_flags(), code)
        if session.get(_PROBES, key, _context.host) is not None:
            return True
        start = time.perf_counter()
        works: bool = original(isa, code)
        if works:  # A failure may be one of the moment, and would cost speed for good.
            session.put(_PROBES, key, _context.host, b"works", seconds=time.perf_counter() - start)
        return works
