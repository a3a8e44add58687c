"""Whether a change may ship: paired comparisons, and gates for CI."""
