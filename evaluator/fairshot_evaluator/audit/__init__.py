"""The audit of live traffic, behind `fairshot audit`.

It is handed the ledger's rows, and knows nothing of the proxy. `traffic` holds those rows,
`measurement` works out the figures, `report` puts them in words, and `folder` saves them.
"""
