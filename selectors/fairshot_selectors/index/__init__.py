"""The pool's embeddings: saved by content, updated text by text, shared between processes."""

from fairshot_selectors.index.pool_index import IndexUpdate, PoolIndex

__all__ = ["IndexUpdate", "PoolIndex"]
