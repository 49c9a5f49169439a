"""Decides whether a Trainer can save straight into the store, or has to write its files."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

import transformers
from transformers import TrainerCallback

_HOOKS = (
    "_get_output_dir",
    "_load_best_model",
    "_load_from_checkpoint",
    "_load_optimizer_and_scheduler",
    "_save_checkpoint",
)
_UPLOAD_SETTINGS = ("_log_model", "_log_artifacts", "_should_upload_checkpoint", "sync_checkpoints")
_WAYS_TO_THE_FOLDER = {"output_dir", "best_model_checkpoint", "PREFIX_CHECKPOINT_DIR"}


def rotation_of(trainer: Any) -> tuple[object, str] | None:
    """Return where the function is that enforces save_total_limit."""
    if hasattr(trainer, "_rotate_checkpoints"):
        return trainer, "_rotate_checkpoints"
    module = transformers.trainer
    return (module, "rotate_checkpoints") if hasattr(module, "rotate_checkpoints") else None


def reason_for_files(trainer: Any) -> str | None:
    """Say why this trainer needs its checkpoints on disk, if it does."""
    args = trainer.args
    if not all(hasattr(trainer, hook) for hook in _HOOKS) or rotation_of(trainer) is None:
        return (
            f"transformers {transformers.__version__} saves in a way that tensorcas does not know"
        )
    if trainer.is_deepspeed_enabled:
        return "DeepSpeed writes its own files"
    if args.device.type == "xla" or transformers.utils.is_sagemaker_mp_enabled():
        return "XLA and SageMaker write their own files"
    if args.push_to_hub and args.hub_strategy != "end":
        return "the Trainer uploads each checkpoint's files to the hub"
    for callback in trainer.callback_handler.callbacks:
        if _may_read_checkpoints(callback):
            return f"{type(callback).__name__}.on_save may read the checkpoint's files"
    return None


def _may_read_checkpoints(callback: Any) -> bool:
    if getattr(type(callback), "on_save", None) is TrainerCallback.on_save:
        return False
    if callback.on_save.__module__.startswith("transformers."):
        values = (getattr(callback, setting, None) for setting in _UPLOAD_SETTINGS)
        return any(
            getattr(each, "value", each) not in (None, False, "false", "end") for each in values
        )
    classes = (each for each in type(callback).__mro__ if each not in TrainerCallback.__mro__)
    functions = [each for cls in classes for each in vars(cls).values() if inspect.isfunction(each)]
    words = {word for each in functions for word in _words_in(inspect.unwrap(each).__code__)}
    return any(word in _WAYS_TO_THE_FOLDER or "checkpoint-" in word for word in words)


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant
