"""Describes what compiled code depends on beyond PyTorch's own keys, such as the CPU.

That text is an entry's context, and an entry is served only under the same one.
"""

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import sysconfig
from pathlib import Path

import torch

from .. import _core


def hash_of(*parts: str | bytes) -> str:
    hashes = (
        hashlib.sha256(part if isinstance(part, bytes) else os.fsencode(part)).digest()
        for part in parts
    )
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


@functools.cache
def runtime() -> str:
    return f"python: {sysconfig.get_config_var('SOABI')}\nlibc: {' '.join(platform.libc_ver())}\n"


def build() -> str:
    from torch._inductor.codecache import torch_key

    return (
        f"pytorch: {torch.__version__} {torch.version.git_version[:12]} {torch_key().hex()[:12]}\n"
        + runtime()
    )


def compiler(command: str | None = None) -> str:
    """By default, those that PyTorch is set to choose from."""
    from torch._inductor import config

    choices = command or config.cpp.cxx
    commands = [choices] if isinstance(choices, str) else [each for each in choices if each]
    programs = (word for each in commands for word in shlex.split(each))
    return (
        f"compiler: {' '.join(_identity(each, os.environ.get('PATH', '')) for each in programs)}\n"
    )


@functools.cache
def _identity(program: str, search_path: str) -> str:
    """Of every match, since the first may be a front such as ccache."""
    found = (shutil.which(program, path=folder) for folder in search_path.split(os.pathsep))
    files = dict.fromkeys(Path(each).resolve() for each in (shutil.which(program), *found) if each)
    return ",".join(f"{file.name}@{hash_of(file.read_bytes())[:12]}" for file in files) or program


def host(command: str | None = None) -> str:
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{build()}{compiler(command)}{_core.host_context()}vector ISA: {capability}\n"


def host_and_gpu() -> str:
    if not torch.cuda.is_available():
        return host()
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    return f"{host()}gpu: {gpu.name} {gpu.major}.{gpu.minor}\n"


def has_cpp_kernels(content: bytes) -> bool:
    return b"cpp_prefix" in content or b"cpp_fused" in content


def vector_bits() -> int:
    """C++ kernels are written for one width, and give wrong numbers when built for another."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    return pick_vec_isa().bit_width()


def is_for_other_vectors(content: bytes) -> bool:
    """Whether its C++ source shows another width than ours. Stock PyTorch records none.

    A vector loop steps by the float32 values in one vector. If it has only 16-bit floats it may
    step by twice that, and then converts them to pairs of vectors.
    """
    steps = {int(step) for step in re.findall(rb"\bx\d+\+=static_cast<\w+>\((\d+)L+\)", content)}
    if not (steps := steps - {1}):
        return False
    floats = vector_bits() // 32
    has_halves = b"at::BFloat16" in content or b"at::Half" in content
    return (
        not steps <= ({floats, 2 * floats} if has_halves else {floats})
        or (b"convert<float>(" in content and floats not in steps)
        or (has_halves and b"convert<float,2," in content and 2 * floats not in steps)
    )
