"""From one `eval`'s options to its runs: which set-ups, what they would cost, and running them."""
