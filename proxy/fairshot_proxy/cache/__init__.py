"""Answers kept for repeats, and shared by identical requests that are in flight together."""
