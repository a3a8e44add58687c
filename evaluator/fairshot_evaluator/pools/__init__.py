"""Looking after a pool: what is wrong with it, what to label next, and taking labels in."""
