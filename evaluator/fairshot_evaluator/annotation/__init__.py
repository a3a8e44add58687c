"""Collecting ratings from people, for `fairshot annotate`.

`design` turns a file into a `study`, which `store` keeps with its raters' answers. `server` shows
the `pages` to raters, and `export` writes what they gave for `positionality`.
"""
