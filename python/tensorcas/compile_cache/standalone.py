"""Graphs that are compiled once, kept under a name, and loaded elsewhere as a callable."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from .. import _core
from .._arguments import path_bytes, text
from .._store import StoreLike, as_store
from ..errors import FormatError, InvalidArgumentError
from . import _context, _hooks

__all__ = ["compile", "export", "import_path", "load", "names", "remove", "save"]

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def compile(
    store: StoreLike,
    name: str,
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    dynamic_shapes: Literal[
        "from_example_inputs", "from_tracing_context", "from_graph"
    ] = "from_graph",
    aot: bool = False,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile as torch._inductor.standalone_compile does, and save the result under the name.

    Its binaries go into the store's compile cache, so that a load runs no compiler.
    """
    from torch._inductor import standalone_compile

    store = as_store(store)
    with _hooks.cache_in(store):
        compiled: Callable[..., Any] = standalone_compile(
            graph, list(example_inputs), dynamic_shapes=dynamic_shapes, options=options, aot=aot
        )  # type: ignore[operator,unused-ignore]
        with torch._inductor.config.patch((options or {}).get("config_patches") or {}):
            save(store, name, compiled)
    return compiled


def save(store: StoreLike, name: str, compiled: Any) -> None:
    """Keep what torch._inductor.standalone_compile has returned, under the same settings."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "artifact")
        compiled.save(path=str(path), format="binary")
        artifact = _core.Standalone.read(path_bytes(path))
    artifact.torch_version = torch.__version__
    if _context.has_cpp_kernels(artifact.payload):
        artifact.vector_bits = _context.vector_bits()
    artifact.save(as_store(store)._core, text("name", name))


def load(store: StoreLike, name: str) -> Callable[..., Any]:
    """Return the compiled graph. It refuses tensors of other dtypes than it was made for.

    Raises FormatError if it is from another PyTorch build, or for vectors of another width.
    """
    from torch._inductor.standalone_compile import CompiledArtifact

    from ._graphs import serving_only

    store = as_store(store)
    artifact = _core.Standalone.load(store._core, text("name", name))
    _claim_if_ours(artifact)
    with _hooks.cache_in(store), tempfile.TemporaryDirectory() as folder:
        _check_fit(artifact, name)
        graphs = [] if artifact.is_aot() else _core.Bundle.parse(artifact.payload).artifacts()
        path = Path(folder, "artifact")
        artifact.write(path_bytes(path), False)
        with serving_only({key: content for _, key, content in graphs}):
            compiled = CompiledArtifact.load(path=str(path), format="binary")
    return _checking_inputs(compiled, _inputs_of(artifact.payload), name)


def import_path(store: StoreLike, path: str | os.PathLike[str], name: str) -> None:
    """Keep a stock artifact, binary or unpacked. It is taken to be made for this kind of CPU."""
    artifact = _core.Standalone.read(path_bytes(path))
    _claim_if_ours(artifact)
    artifact.save(as_store(store)._core, text("name", name))


def export(
    store: StoreLike,
    name: str,
    path: str | os.PathLike[str],
    *,
    format: Literal["binary", "unpacked"] = "binary",
    overwrite: bool = False,
) -> None:
    """Write a stock form. Unpacking adds to a folder, and `overwrite` replaces only a binary."""
    if format not in ("binary", "unpacked"):
        raise InvalidArgumentError(f"format is {format!r}; use 'binary' or 'unpacked'")
    artifact = _core.Standalone.load(as_store(store)._core, text("name", name))
    if format == "unpacked":
        artifact.write_unpacked(path_bytes(path))
    else:
        _claim_if_ours(artifact)
        artifact.write(path_bytes(path), bool(overwrite))


def names(store: StoreLike) -> list[str]:
    return [name for name, *_ in _core.Standalone.names(as_store(store)._core)]


def remove(store: StoreLike, name: str) -> None:
    _core.Standalone.remove(as_store(store)._core, text("name", name))


def _inputs_of(payload: bytes) -> dict[int, str]:
    """Return each input's dtype by position, or "" for a number. Only the example that ends
    Inductor's source names them: as arg0_1 and on, or for training as primals_1 and on."""
    example = rb"\n +(?:arg(\d+)_1|primals_(\d+)) = (?:rand_strided\(.* dtype=(torch\.\w+)\)|\d)"
    return {
        int(arg) if arg else int(primal) - 1: dtype.decode()
        for arg, primal, dtype in re.findall(example, payload)
    }


def _checking_inputs(
    compiled: Callable[..., Any], dtypes: dict[int, str], name: str
) -> Callable[..., Any]:
    """The graph asserts sizes and strides itself, but would read any dtype as its own."""

    def call(*inputs: Any) -> Any:
        if len(inputs) == len(dtypes):  # Otherwise PyTorch has merged or unpacked some.
            for position, each in enumerate(inputs):
                wanted = dtypes.get(position)
                if wanted and type(each) in _PLAIN and str(each.dtype) != wanted:
                    raise InvalidArgumentError(
                        f"input {position} is {each.dtype}, and {name!r} was compiled for "
                        f"{wanted}; convert it, or compile the graph for it"
                    )
        return compiled(*inputs)

    return call


def _claim_if_ours(artifact: _core.Standalone) -> None:
    """The unpacked form names its build only among the lines that describe its keys."""
    from torch._inductor.codecache import FxGraphCachePickler, torch_key

    if not artifact.torch_key:
        digest = FxGraphCachePickler(torch.fx.GraphModule({}, torch.fx.Graph())).get_hash(
            torch_key()
        )
        if f"[{digest}] torch_version".encode() in artifact.payload:
            artifact.torch_key = torch_key()
    if artifact.torch_key == torch_key():
        artifact.torch_version = torch.__version__


def _check_fit(artifact: _core.Standalone, name: str) -> None:
    from torch._inductor.codecache import torch_key

    if artifact.torch_key != torch_key():
        version = artifact.torch_version or "of unknown version"
        build = artifact.torch_key.hex()[:12] or "unknown"
        raise FormatError(
            f"{name!r} was compiled by PyTorch {version} (build {build}), and this is "
            f"{torch.__version__} (build {torch_key().hex()[:12]}); compile it again"
        )
    if (
        _context.has_cpp_kernels(artifact.payload)
        and artifact.vector_bits != _context.vector_bits()
    ):
        raise FormatError(
            f"{name!r} has kernels for {artifact.vector_bits}-bit vectors, and this process uses "
            f"{_context.vector_bits()}-bit ones; compile it again here"
        )
    if _context.is_for_other_vectors(artifact.payload):  # An import only guesses the width.
        raise FormatError(
            f"{name!r} has kernels for another width than the {_context.vector_bits()}-bit vectors "
            "that this process uses; compile it again here"
        )
