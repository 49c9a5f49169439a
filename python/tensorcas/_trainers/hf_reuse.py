"""Writes once the files that are the same in every checkpoint, and are slow to make.

A tokenizer's can be larger than all the rest of a LoRA checkpoint, and PEFT takes longer over its
model card than over the weights.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from .folder_saver import MemoryFile, Save
from .patches import replaced


class ReusedFiles:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str, dict[str, MemoryFile]]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ReusedFiles, ()

    @contextlib.contextmanager
    def within(self, trainer: Any, save: Save) -> Iterator[None]:
        """While their source is as it was, the save gets the files of the last time."""
        writers: list[tuple[Any, str, Callable[[Any], str]]] = []
        tokenizer = getattr(trainer, "processing_class", None)
        if isinstance(tokenizer, PreTrainedTokenizerBase):
            writers.append((tokenizer, "save_pretrained", _describe_tokenizer))
        if hasattr(type(trainer.model), "create_or_update_model_card"):
            writers.append((trainer.model, "create_or_update_model_card", _describe_adapters))
        with contextlib.ExitStack() as patches:
            for owner, method, describe in [] if save.as_files else writers:
                stock, description = getattr(owner, method), functools.partial(describe, owner)
                ours = functools.partial(self._write, stock, description, save)
                patches.enter_context(replaced(owner, method, ours))
            yield

    def _write(
        self,
        stock: Callable[..., Any],
        describe: Callable[[], str],
        save: Save,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if kwargs or len(args) != 1 or Path(args[0]).resolve() != save.folder:
            return stock(*args, **kwargs)
        description, files = self._known.get(stock.__name__, ("", {}))
        if description == describe():
            save.extra_files |= files
            return tuple(str(save.folder / path) for path in files)
        written = stock(*args)  # A tokenizer returns its paths.
        paths = [Path(each).resolve() for each in written or [save.folder / "README.md"] if each]
        files = {str(p.relative_to(save.folder)): MemoryFile(p) for p in paths if p.is_file()}
        self._known[stock.__name__] = describe(), files
        return written


def _describe_tokenizer(tokenizer: Any) -> str:
    """Its repr has the size of its vocabulary, its added and special tokens, and its settings."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    parts = [getattr(backend, name, None) for name in ("padding", "truncation", "post_processor")]
    return repr((id(tokenizer), tokenizer, tokenizer.chat_template, parts))


def _describe_adapters(model: Any) -> str:
    return repr((id(model), list(model.peft_config), getattr(model, "model_tags", None)))
