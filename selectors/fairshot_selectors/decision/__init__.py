"""Deciding a label from the backend's answer and from what the pool says of the text.

`pool_model` is what the pool says, by its `vote` and its `probe`. `rule` weighs that against the
backend, and `fit` finds the rule's weights. `files` is how both are kept on disk.

With several labels for a text, `set_fit` finds the weights, by the statistics in `yes_no`.

`cascade` lets the pool answer alone. `promise` has the statistics of when it may, and
`certification` has the rows that those rest on.
"""
