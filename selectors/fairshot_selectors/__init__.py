"""Embedders, the pool index and the strategies that pick shots."""
