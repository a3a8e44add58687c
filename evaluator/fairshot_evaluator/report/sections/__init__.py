"""The parts of the evaluation report, each as blocks for a page."""
