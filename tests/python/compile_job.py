"""Usage: compile_job.py TASK...

A user's script, for test_compile_binaries.py. It never mentions the cache unless a task is about
that. It prints its results, and the programs that PyTorch ran, as JSON.
"""

import json
import os
import sys

import torch

is_loaded_with_torch = "tensorcas" in sys.modules
programs = []
sys.addaudithook(lambda event, args: event == "subprocess.Popen" and programs.append(str(args[1])))


def probe_less():
    """PyTorch would build and load a test program for each kind of AVX-512 too."""
    from torch._inductor import cpu_vec_isa as isas

    isas.supported_vec_isa_list[:] = [
        each for each in isas.supported_vec_isa_list if not isinstance(each, isas.VecAVX512)
    ]


def start_late():
    """For a process whose `import torch` came before its environment."""
    from tensorcas.compile_cache import _patches

    _patches.install()


def train():
    x = torch.linspace(-1, 1, 64, requires_grad=True)
    y = torch.compile(lambda x: (x * x * 2 + 1,))(x)[0]
    y.sum().backward()
    return {
        "right": torch.allclose(y, x * x * 2 + 1) and x.grad.equal(4 * x),
        "grad": x.grad.tolist(),
    }


def infer():
    x = torch.arange(64.0)
    quickly = {"cpp.vec_isa_ok": True, "cpp_cache_precompile_headers": False}
    return torch.compile(lambda x: x * 2 + 1, options=quickly)(x).equal(x * 2 + 1)


def multiply():
    """This needs no compiler."""
    x = torch.ones(2, 2)
    return torch.compile(lambda x: x @ x, options={"cpp.vec_isa_ok": False})(x).equal(x @ x)


def on_a_gpu():
    x = torch.randn(64, 64, device="cuda", requires_grad=True)
    torch.compile(lambda x: x.sin().sum())(x).backward()
    return torch.allclose(x.grad, x.cos(), atol=1e-5)


def store():
    import tensorcas

    return tensorcas.compile_cache.standalone, tensorcas.Store(
        os.environ["TENSORCAS_COMPILE_CACHE"]
    )


def save_standalone():
    standalone, where = store()
    graph = torch.fx.symbolic_trace(lambda x: (x * 2 + 1,))
    standalone.compile(where, "a", graph, [torch.ones(64)], dynamic_shapes="from_example_inputs")


def load_standalone():
    standalone, where = store()
    try:
        return standalone.load(where, "a")(torch.arange(64.0))[0].equal(torch.arange(64.0) * 2 + 1)
    except standalone.FormatError as error:
        return str(error)


def triton_kernel():
    """Built for a GPU that need not be there, in one of PyTorch's compile workers."""
    import triton_job
    from torch._inductor.async_compile import AsyncCompile

    return AsyncCompile.process_pool().submit(triton_job.build).result()


def counters():
    return {
        name: vars(each) for name, each in sys.modules["tensorcas"].compile_cache.counters().items()
    }


def why():
    return sys.modules["tensorcas"].compile_cache.why()


if __name__ == "__main__":
    results = {task: globals()[task]() for task in sys.argv[1:]}
    print(
        json.dumps(results | {"programs": programs, "is_loaded_with_torch": is_loaded_with_torch})
    )
