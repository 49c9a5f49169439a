"""Checkpoints of the Hugging Face Trainer in a store."""

from typing import Any

from ._pretrained import from_pretrained
from ._store import StoreLike, as_store
from ._trainers.hf_callback import StoreCheckpoints
from ._trainers.hf_hooks import TrainerHooks

__all__ = ["StoreCheckpoints", "from_pretrained", "use_store"]


def use_store(trainer: Any, store: StoreLike, prefix: str) -> None:
    """Make a Trainer save its checkpoints into a store, as `prefix + "checkpoint-N"`.

    Each folder in `output_dir` keeps only its small files and a stub, which says where in the store
    the rest is. `resume_from_checkpoint`, `save_total_limit` and `load_best_model_at_end` work as
    usual. Call this on every rank, before you look for the last checkpoint.

    Args:
        trainer: A transformers.Trainer, or an instance of a subclass, such as those of TRL.
        store: A Store, or its folder.
        prefix: The start of the checkpoints' names, such as "run1/". No other run may use it.
    """
    TrainerHooks(trainer, as_store(store), prefix)
