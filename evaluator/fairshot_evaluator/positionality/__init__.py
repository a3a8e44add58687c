"""Whose judgement labels and models reflect, after Santy et al., NLPositionality (ACL 2023)."""
