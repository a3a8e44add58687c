"""Sends rows through the proxy over HTTP, and survives what goes wrong on the way.

`client` makes one request, `retries` decides what a failure means, and `replayer` sends many rows
and keeps their answers.
"""
