"""From a file with one row per rating to arrays."""
