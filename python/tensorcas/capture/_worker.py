"""Runs a search's candidates in another process, which is replaced when it crashes or hangs."""

import contextlib
import multiprocessing
import pickle
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch

from .. import _core
from .._candidates import Source
from .._store import Store
from ..errors import Error, InvalidArgumentError
from ._execute import Run, Tensors
from ._failures import Failure, Verdict
from ._graph import Graph
from ._op_recorder import OpRecorder
from ._replay import Replayable


@dataclass
class CandidateRunner:
    """What a worker does. Each call brings the encoded trace that it starts from."""

    trace_type: type[Replayable]
    """The class of the traces that the failure is given."""
    store: Store
    failure: Failure
    allow: list[str]
    result: str
    notes: list[str]

    def judge(self, encoded: bytes) -> Verdict | None:
        return self.failure.judge(self._trace(encoded))

    def attempt(
        self, parent: bytes, encoded: bytes, sources: Sequence[Source], signature: str | None
    ) -> bool:
        """Store the candidate as the result if it fails with this signature, or for None anyway."""
        graph = Graph(_core.Trace.decode(encoded))
        tensors = _fetch(self._trace(parent), sources)
        data = {each.value: tensor for each, tensor in zip(graph.inputs, tensors, strict=True)}
        if signature is not None:
            candidate = self.trace_type(graph, None, "candidate", self.allow, data)
            try:
                verdict = self.failure.judge(candidate)
            except Exception:
                return False
            if verdict is None or verdict.signature != signature:
                return False
        self._record(graph, data)
        return True

    def _trace(self, encoded: bytes) -> Replayable:
        graph = Graph(_core.Trace.decode(encoded))
        return self.trace_type(graph, self.store, "candidate", self.allow)

    def _record(self, graph: Graph, data: Tensors) -> None:
        recorder = OpRecorder(self.store)
        with recorder:
            for each in graph.inputs:
                recorder.name_input(each.name, data[each.value])
        run = Run(graph, data, is_guarded=False, recorder=recorder)
        with contextlib.suppress(Exception):  # That may be the failure.
            for name, tensor in run.outputs().items():
                recorder.add_output(name, tensor)
        for note in self.notes:
            recorder.note(note)
        if recorder.failure is not None:
            raise recorder.failure
        recorder.core.commit(self.result)


def _fetch(parent: Replayable, sources: Sequence[Source]) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    run = parent._run({})
    for position in run:
        while len(tensors) < len(sources) and sources[len(tensors)].before_op == position:
            source = sources[len(tensors)]
            tensor = run.tensors[source.value]
            for cut in source.cuts:
                tensor = tensor.narrow(cut.dimension, cut.start, cut.length)
            rounded = torch.round if tensor.is_floating_point() else torch.clone
            fills = torch.clone, torch.zeros_like, torch.ones_like, rounded
            tensors.append(fills[source.fill](tensor))
        if len(tensors) == len(sources):
            break
    return tensors


def _serve(
    runner: CandidateRunner, pipe: Connection, parents_end: Connection, is_forked: bool
) -> None:
    parents_end.close()  # So that this ends when the parent does.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if is_forked:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(runner, method)(*arguments))
            except Error as error:
                pipe.send(error)
            except Exception as error:
                pipe.send(Error(f"running the trace raised {error!r}"))


class WorkerLostError(Error):
    """The process crashed or hung, and the next call starts another."""


class Worker:
    def __init__(self, runner: CandidateRunner) -> None:
        self._runner = runner
        self._running: tuple[Any, Connection] | None = None

    def call(self, timeout: float | None, method: str, *arguments: object) -> Any:
        _, pipe = self._running = self._running or self._start()
        try:
            pipe.send((method, arguments))
            if not pipe.poll(timeout):
                raise TimeoutError
            answer = pipe.recv()
        except (EOFError, OSError) as error:
            self.close()
            raise WorkerLostError(
                f"the trace {'hung' if isinstance(error, TimeoutError) else 'crashed'} its process"
            ) from None
        if isinstance(answer, Error):
            raise answer
        return answer

    def close(self) -> None:
        if self._running is not None:
            process, pipe = self._running
            self._running = None
            process.kill()
            process.join()
            pipe.close()

    def _start(self) -> tuple[Any, Connection]:
        # A fork needs no pickle of the predicate, but cannot use a GPU that has been used.
        is_forked = not torch.cuda.is_available()
        context: Any = multiprocessing.get_context("fork" if is_forked else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._runner, theirs, ours, is_forked))
        try:
            process.start()
        except (pickle.PicklingError, AttributeError) as error:
            raise InvalidArgumentError(
                f"the failure cannot be sent to a new process ({error}); define its function at "
                "the top level of a module"
            ) from None
        theirs.close()
        return process, ours
