import hashlib

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def double(pointer):
    at = pointer + tl.arange(0, 64)
    tl.store(at, tl.load(at) * 2)


def build():
    """Return a hash of the binary, and whether Triton says that it had it."""
    found = []
    triton.knobs.compilation.listener = lambda **event: found.append(event["cache_hit"])
    source = triton.compiler.ASTSource(double, {"pointer": "*fp32"})
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    return hashlib.sha256(kernel.asm["cubin"]).hexdigest(), *found
