"""Stores at URLs. This makes single requests through fsspec; the core merges and retries them."""

from ._storage import Storage, place_of

__all__ = ["Storage", "place_of"]
