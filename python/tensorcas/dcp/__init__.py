"""A store as the storage of torch.distributed.checkpoint.

dcp.save(state, storage_writer=tensorcas.dcp.Writer(store, "run/100"))
dcp.load(state, storage_reader=tensorcas.dcp.Reader(store, "run/100"))
"""

from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]
