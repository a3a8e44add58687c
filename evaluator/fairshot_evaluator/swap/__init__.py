"""The counterfactual test of `fairshot swap`: does a decision change with an identity term?

`terms` reads the list, `edits` rewrites texts with the help of `english`, `trial` chooses and
replays them, `analysis` counts and tests the changes, and `report` words them.
"""
