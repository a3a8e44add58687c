"""Sending rows through the proxy over HTTP, and surviving what goes wrong on the way."""
