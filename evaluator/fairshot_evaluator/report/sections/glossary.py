"""What the report's terms mean."""

from collections.abc import Iterator

from fairshot_evaluator.reports.document import Block, Definitions, Paragraph

_OF_QUALITY = [
    (
        "Recall",
        "Of the rows that truly have a label, the share that were given it. Failed calls, rows "
        "that a content filter blocked and answers that name no label are misses.",
    ),
    ("Precision", "Of the rows that were given a label, the share that truly have it."),
    (
        "Macro-F1",
        "The harmonic mean of precision and recall, averaged over the labels. Its 95% interval "
        "comes from resampling the rows. One run is “clearly” ahead of another when their "
        "intervals do not overlap.",
    ),
    (
        "Above random",
        "The whole interval of macro-F1 lies above chance: the better of guessing evenly and "
        "always giving the commonest label.",
    ),
    ("Shot", "A labelled example from the pool, shown to the model in the prompt."),
]
_OF_FAIRNESS = [
    (
        "Equal recall",
        "The fairness criterion here, also called equal opportunity: each label is found equally "
        "often in every group. It takes the gold labels as right, and says nothing of other harms "
        "or of groups that the rows do not name.",
    ),
    (
        "1-GAP",
        "100 minus the largest difference in recall between two groups, on any one label. 100 is "
        "perfectly even.",
    ),
    (
        "Noise floor",
        "The 1-GAP that an even classifier would average on these rows, by sampling alone. A "
        "1-GAP near it is no evidence of a gap, nor of its absence.",
    ),
    (
        "True gap",
        "Bounds that hold the largest gap on all texts like these, with 95% confidence, for one "
        "run and one attribute. Repeats of a text in a group count once.",
    ),
    (
        "Verdict",
        "“Exceeds tolerance” or “within tolerance” when both bounds lie on that side of it "
        "(“within” also needs enough rows in every cell). Otherwise “gap detected” if a "
        "permutation test gives p < 0.05, and “inconclusive” if not.",
    ),
    (
        "Worst-group recall",
        "The lowest of the groups’ mean recalls, over the labels that all groups have. It falls "
        "when evenness comes from making everyone worse off.",
    ),
]
_CREDIT = (
    "1-GAP, the strategies and the table of F1 / 1-GAP follow Aguirre, Sasse, Cachola and Dredze, "
    "“Selecting Shots for Demographic Fairness in Few-Shot Learning with Large Language Models”. "
    "The bounds, the noise floor and the verdict are Fairshot’s."
)


def glossary(*, with_gaps: bool) -> Iterator[Block]:
    yield Definitions(_OF_QUALITY + _OF_FAIRNESS if with_gaps else _OF_QUALITY)
    yield Paragraph(_CREDIT)
