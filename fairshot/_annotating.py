"""The old names of `_annotation`, until the tests import the new ones."""

from fairshot._annotation import StudyOptions as Wishes
from fairshot._annotation import prepare_study as prepare

__all__ = ["Wishes", "prepare"]
