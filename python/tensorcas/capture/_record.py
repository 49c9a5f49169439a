"""Records the ATen ops of a block of Python code, with a dispatch mode.

The block runs to its end even if the recording fails.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

from .. import _memory
from .._arguments import text
from .._store import Store, StoreLike, as_store
from ..errors import CaptureWarning, FormatError, InvalidArgumentError
from ._op_recorder import OpRecorder
from ._origins import Origins
from ._reads import watching_reads
from ._trace import Trace, load

Named = Mapping[str, torch.Tensor | torch.nn.Module]


class Recording:
    """A recording in progress, as `record` yields it. Its `trace` is set when the block ends."""

    def __init__(self, store: Store, keeps_data: bool, keeps_digests: bool = False) -> None:
        self.trace: Trace | None = None
        self.stored_bytes = 0
        self._recorder = OpRecorder(store, keeps_data, keeps_digests)
        self._origins = Origins()
        self._outputs: dict[str, torch.Tensor] = {}
        self._leaves: dict[int, tuple[str | None, torch.Tensor]] = {}
        self._makers: dict[int, int] = {}
        """From the number of an autograd node to the op that made it."""

    def input(self, name: str, value: torch.Tensor | torch.nn.Module) -> None:
        """Name a tensor, or a module's tensors, so that a replay can be given other values."""
        with self._recorder, _disable_current_modes():
            if isinstance(value, torch.Tensor):
                tensors = [(text("name", name), value)]
            else:
                self._origins.module_names |= {
                    id(each): path for path, each in value.named_modules(prefix=name)
                }
                tensors = [*value.named_parameters(prefix=name), *value.named_buffers(prefix=name)]
            for path, tensor in tensors:
                self._recorder.name_input(path, tensor)
                if tensor.requires_grad and tensor.is_leaf:
                    self._leaves.setdefault(id(tensor), (path, tensor))

    def output(self, name: str, tensor: torch.Tensor) -> None:
        """Make a replay return the tensor, as it is when the block ends, under this name."""
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"an output must be a tensor, not {type(tensor).__name__}")
        self._outputs[text("name", name)] = tensor

    def _run(self, function: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(function, torch._ops.HigherOrderOperator):
            with self._recorder:
                raise InvalidArgumentError(f"it runs {function.name()}; record a part without it")
            return function(*args, **kwargs)
        if function.namespace in ("profiler", "prim"):
            return function(*args, **kwargs)
        origin, number = self._origins.next()
        returned = self._recorder.run(function, args, kwargs, origin)
        with self._recorder:
            if number is not None and not origin.is_backward:
                self._makers[number] = self._recorder.last_position
            elif number in self._makers:
                self._recorder.core.set_node(self._makers.pop(number), origin.node)
            leaf = getattr(torch._C._current_autograd_node(), "variable", None)
            if leaf is not None:
                self._leaves.setdefault(id(leaf), (None, leaf))
        return returned

    def _read(self, tensor: torch.Tensor) -> None:
        if _current() is self:
            with _disable_current_modes():
                self._recorder.read(tensor, self._origins.next()[0])

    def _enter_module(self, module: torch.nn.Module, args: object) -> None:
        if id(module) not in self._origins.module_names:
            self.input("" if not self._origins.module_names else type(module).__name__, module)
        self._origins.modules.append(module)

    def _leave_module(self, module: torch.nn.Module, args: object, result: object) -> None:
        if self._origins.modules and self._origins.modules[-1] is module:
            self._origins.modules.pop()

    def _finish(self, store: Store, name: str) -> None:
        recorder = self._recorder
        with recorder:
            if recorder.failure is None:
                recorder.note_raw_writes()
                for output, tensor in self._outputs.items():
                    recorder.add_output(output, tensor)
                for number, (path, leaf) in enumerate(self._leaves.values()):
                    if leaf.grad is not None and recorder.has_seen(leaf.grad):
                        recorder.add_output(f"{path or f'leaf {number}'}.grad", leaf.grad)
                for storage in recorder.survivors():
                    recorder.core.survives(storage._cdata, _memory.buffer_of(storage))
                self.stored_bytes = recorder.core.commit(name).stored_bytes
                self.trace = load(store, name)
        self._outputs.clear()
        self._leaves.clear()
        recorder.close()
        if self.trace is None:
            warnings.warn(
                f"{name!r} was not recorded: {recorder.failure}", CaptureWarning, stacklevel=4
            )
            return
        try:
            spaces = {op.name.partition("::")[0] for op in self.trace.ops}
            self.trace._graph.core.check_replayable(list(spaces))
        except FormatError as error:
            warnings.warn(f"{name!r}: {error}", CaptureWarning, stacklevel=4)


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, recording: Recording) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recording = recording

    def __torch_dispatch__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.recording._run(function, args, kwargs or {})


def _current() -> Recording | None:
    """That of this thread, or of the backward pass that it is running."""
    modes = _get_current_dispatch_mode_stack()
    return next((mode.recording for mode in modes if isinstance(mode, _Mode)), None)


@contextlib.contextmanager
def _watching_modules(recording: Recording) -> Iterator[None]:
    def if_ours(action: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: action(*arguments) if _current() is recording else None

    hooks = torch.nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(if_ours(recording._enter_module)),
        hooks.register_module_forward_hook(if_ours(recording._leave_module), always_call=True),
    ):
        yield


@contextlib.contextmanager
def record(
    store: StoreLike,
    name: str,
    inputs: Named | None = None,
    *,
    keep_data: bool = True,
    digests: bool = False,
) -> Iterator[Recording]:
    """Record the ATen ops of a `with` block, and store them as a trace, even if the block raises.

    The trace's outputs are those named with `Recording.output`, the gradients, the inputs that were
    changed, and any other result that is still in use. Compiled code runs eagerly within the block.
    If the store fails, the block runs on, and you get a CaptureWarning.

    Args:
        inputs: Names for tensors, and prefixes for the names of modules' tensors. The first module
            that the block calls needs no prefix.
        keep_data: Store the values of the inputs. With False, a replay must be given every input.
        digests: Also store a hash of each op's inputs and results, which `diverge` needs.
    """
    if _current() is not None:
        raise InvalidArgumentError("this thread is recording already; end that block first")
    if not text("name", name):
        raise InvalidArgumentError("a trace needs a name")
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs must be a dict, such as {{'x': x}}, not {type(inputs).__name__}")
    store = as_store(store)
    recording = Recording(store, keep_data, digests)
    recording._recorder.note(f"recorded with PyTorch {torch.__version__}")
    for prefix, value in (inputs or {}).items():
        recording.input(prefix, value)
    torch.clear_autocast_cache()  # A cast that it holds would pass for an input.
    try:
        with (
            torch.compiler.set_stance("force_eager"),
            watching_reads(recording._read),
            _watching_modules(recording),
            _Mode(recording),
        ):
            yield recording
    except Exception as error:
        recording._recorder.note(f"it raised {error!r}")
        recording._finish(store, name)
        raise
    recording._finish(store, name)
