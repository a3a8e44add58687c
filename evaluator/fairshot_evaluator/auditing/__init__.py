"""The report on live traffic. It is handed the ledger's rows, and knows nothing of the proxy."""
