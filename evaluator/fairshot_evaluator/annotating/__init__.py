"""The old names of `annotation`, until the tests import the new ones."""
