"""Finished runs: their records (`results`), their files (`predictions`) and their `folder`."""
