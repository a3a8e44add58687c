"""Whose judgement labels and models reflect, after Santy et al., NLPositionality (ACL 2023).

`ratings` reads a file, and `scales` turns its answers into numbers. `analysis` holds them against
the `targets` with the methods in `stats`, and `report` presents the result. `consensus` turns the
same ratings back into labels.
"""
