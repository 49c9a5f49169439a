"""Writes a tokenizer's files once, since they can be larger than all the rest of a checkpoint."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from .folder_saver import MemoryFile, Save
from .patches import replaced


class TokenizerFiles:
    def __init__(self) -> None:
        self._description = ""
        self._files: dict[str, MemoryFile] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return TokenizerFiles, ()

    def reused(self, tokenizer: object, save: Save) -> contextlib.AbstractContextManager[None]:
        """While the tokenizer is as it was, the save gets the files of the last time."""
        if save.as_files or not isinstance(tokenizer, PreTrainedTokenizerBase):
            return contextlib.nullcontext()
        ours = functools.partial(self._save, tokenizer, tokenizer.save_pretrained, save)
        return replaced(tokenizer, "save_pretrained", ours)

    def _save(
        self, tokenizer: Any, stock: Callable[..., Any], save: Save, *args: Any, **kwargs: Any
    ) -> Any:
        if kwargs or len(args) != 1 or Path(args[0]).resolve() != save.folder:
            return stock(*args, **kwargs)
        if _describe(tokenizer) == self._description:
            save.extra_files |= self._files
            return tuple(str(save.folder / path) for path in self._files)
        written = stock(*args)
        files = [Path(file).resolve() for file in written if file and Path(file).is_file()]
        self._files = {str(file.relative_to(save.folder)): MemoryFile(file) for file in files}
        self._description = _describe(tokenizer)
        return written


def _describe(tokenizer: Any) -> str:
    """Its repr has the size of its vocabulary, its added and special tokens, and its settings."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    parts = [getattr(backend, name, None) for name in ("padding", "truncation", "post_processor")]
    return repr((id(tokenizer), tokenizer, tokenizer.chat_template, parts))
