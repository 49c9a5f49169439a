"""Compiles a graph once, keeps it under a name, and loads it elsewhere as a callable.

A loaded graph refuses the inputs for which it is not known to be right.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils._pytree import tree_leaves

from .. import _core
from .._arguments import path_bytes, text
from .._store import StoreLike, as_store, existing_store
from ..errors import FormatError, InvalidArgumentError
from . import _conditions, _context, _patches
from ._graphs import serving_only

__all__ = ["compile", "export", "import_path", "load", "names", "remove", "save"]

_PLAIN = (torch.Tensor, torch.nn.Parameter, int, float, bool)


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
    """Compile a graph as torch._inductor.standalone_compile does, and save it under the name.

    Its binaries go into the store's compile cache, so that a load runs no compiler. The result
    refuses inputs whose sizes break a condition that the compiler relied on.
    """
    from torch._inductor import standalone_compile

    store = as_store(store)
    with _patches.cache_in(store):
        with _conditions.watching_inputs() as seen:
            stock = standalone_compile(
                graph, list(example_inputs), dynamic_shapes=dynamic_shapes, options=options, aot=aot
            )  # type: ignore[operator,unused-ignore]
        is_static = dynamic_shapes == "from_example_inputs"
        conditions = _conditions.of_graph(graph, example_inputs, seen, is_static)
        compiled = _Checked(stock, name, conditions)
        with torch._inductor.config.patch((options or {}).get("config_patches") or {}):
            save(store, name, compiled)
    return compiled


def save(store: StoreLike, name: str, compiled: Any) -> None:
    """Save a graph that `compile` or torch._inductor.standalone_compile has returned.

    Call it with the same compiler settings. A graph from PyTorch's function must have no dynamic
    sizes, because that function does not report its conditions on them.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "artifact")
        compiled.save(path=str(path), format="binary")
        artifact = _core.Standalone.read(path_bytes(path))
    if not isinstance(compiled, _Checked) and _conditions.dynamic_sizes(artifact.payload):
        raise _conditions.refusal(
            "only tensorcas's standalone.compile knows which sizes a dynamic graph is right for"
        )
    artifact.torch_version = torch.__version__
    if _context.has_cpp_kernels(artifact.payload):
        artifact.vector_bits = _context.vector_bits()
    artifact.save(as_store(store)._core, text("name", name))


def load(store: StoreLike, name: str) -> Callable[..., Any]:
    """Return the compiled graph. It refuses inputs for which it is not known to be right.

    Raises FormatError if it is from another PyTorch build, or for vectors of another width.
    """
    from torch._inductor.standalone_compile import CompiledArtifact

    store = existing_store(store)
    artifact = _core.Standalone.load(store._core, text("name", name))
    _claim_if_ours(artifact)
    with _patches.cache_in(store), tempfile.TemporaryDirectory() as folder:
        _check_fit(artifact, name)
        graphs = [] if artifact.is_aot() else _core.Bundle.parse(artifact.payload).artifacts()
        path = Path(folder, "artifact")
        artifact.write(path_bytes(path), False)
        with serving_only({each.key: each.content for each in graphs}):
            compiled = CompiledArtifact.load(path=str(path), format="binary")
    entry = next((each.content for each in graphs if each.type == "aot_autograd"), artifact.payload)
    return _Checked(compiled, name, *_conditions.of_artifact(artifact.payload, entry)).__call__


def import_path(store: StoreLike, path: str | os.PathLike[str], name: str) -> None:
    """Store a graph that PyTorch saved as a file or folder, assuming it is for this kind of CPU."""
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
    """Write a graph in one of PyTorch's own formats.

    "binary" makes a file, which `overwrite` may replace. "unpacked" adds files to a folder.
    """
    if format not in ("binary", "unpacked"):
        raise InvalidArgumentError(f"format is {format!r}; use 'binary' or 'unpacked'")
    artifact = _core.Standalone.load(existing_store(store)._core, text("name", name))
    if format == "unpacked":
        artifact.write_unpacked(path_bytes(path))
    else:
        _claim_if_ours(artifact)
        artifact.write(path_bytes(path), bool(overwrite))


def names(store: StoreLike) -> list[str]:
    """Return the names of the standalone graphs in the store."""
    return [each.name for each in as_store(store)._core.records("", _core.STANDALONES)]


def remove(store: StoreLike, name: str) -> None:
    """Remove a standalone graph."""
    existing_store(store)._core.remove(text("name", name), _core.STANDALONES)


class _Checked:
    """A CompiledArtifact that refuses the inputs for which it could return a wrong result."""

    def __init__(
        self, compiled: Any, name: str, conditions: Sequence[str], plain: Sequence[str] = ()
    ) -> None:
        self._compiled, self._name, self._conditions = compiled, name, conditions
        self._first_broken = _conditions.first_broken(conditions)
        self._count, self._first_broken_if_plain = len(plain), _conditions.first_broken(plain)

    def __call__(self, *inputs: Any) -> Any:
        is_nested = any(isinstance(each, (list, tuple, dict)) for each in inputs)
        flat = tree_leaves(inputs) if is_nested else inputs
        # Otherwise PyTorch has merged or unpacked some, and the examples are not theirs.
        is_plain = len(flat) == self._count and all(type(each) in _PLAIN for each in flat)
        if broken := self._first_broken(flat) or (is_plain and self._first_broken_if_plain(flat)):
            raise InvalidArgumentError(
                f"{self._name!r} was compiled under the condition {broken}, which this call "
                "breaks; trace and compile the graph for these inputs"
            )
        return self._compiled(*inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_compiled"), name)

    def save(self, *, path: str, format: Literal["binary", "unpacked"] = "binary") -> None:
        self._compiled.save(path=path, format=format)
        if format == "binary":
            artifact = _core.Standalone.read(path_bytes(path))
            _conditions.attach(artifact, self._conditions)
            artifact.write(path_bytes(path), True)
        else:
            for file in Path(path).glob("aotautograd/*/*"):
                file.write_bytes(_conditions.marked(file.read_bytes(), self._conditions))


def _claim_if_ours(artifact: _core.Standalone) -> None:
    """The unpacked form names its build only among the lines that describe its keys."""
    from torch._inductor.codecache import FxGraphCachePickler, torch_key

    if not artifact.torch_key:
        pickler = FxGraphCachePickler(torch.fx.GraphModule({}, torch.fx.Graph()))
        if f"[{pickler.get_hash(torch_key())}] torch_version".encode() in artifact.payload:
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
    # An import only guesses the width, so the source is checked too.
    if _context.has_cpp_kernels(artifact.payload) and (
        artifact.vector_bits != _context.vector_bits()
        or _context.is_for_other_vectors(artifact.payload)
    ):
        raise FormatError(
            f"{name!r} has kernels for another width than the {_context.vector_bits()}-bit vectors "
            "that this process uses; compile it again here"
        )
