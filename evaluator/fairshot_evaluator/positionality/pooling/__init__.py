"""From ratings back to a pool or test file."""
