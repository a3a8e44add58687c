"""Classifiers without an LLM, to set beside the strategies: from guessing to fine-tuning."""
