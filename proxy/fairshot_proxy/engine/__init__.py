"""From a `ClassifyRequest` to a `Decision`. Start at `pipeline`, which calls a file for each stage.

A `setup` is one task's pool, settings and backends, and a `deployment` holds all of them.
"""
