"""The record of live predictions, and of the gold labels that arrive for them later.

`writing`, `reading`, `removal`, `sampling` and `export` work on a `store.Ledger`, and block.
`settling` keeps the `tallies` from which the gauges are made. `async_ledger` is the proxy's way in.
"""
