"""The record of live predictions, and of the gold labels that arrive for them later.

`writes`, `queries`, `review`, `intake` and `export` work on a `store.Ledger`, and block. So do
`queues`, `edits` and `search`, which are behind the dashboard's review pages. `backlog` keeps up
the `tallies`, from which the gauges are made. `background` is the proxy's way in.
"""
