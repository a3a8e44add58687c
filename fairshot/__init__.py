"""Few-shot selection for LLM classifiers, measured by group."""
