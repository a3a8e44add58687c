"""Replays labelled files through the proxy, over HTTP, and reports the figures."""
