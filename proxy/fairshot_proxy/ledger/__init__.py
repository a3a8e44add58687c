"""The record of live predictions, and of the gold labels that arrive for them later."""
