"""Faults injected into a real `fairshot serve` under load. See docs/results.md."""
