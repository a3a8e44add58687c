"""What `/metrics` shows: counts of traffic, and recall by group from the ledger."""
