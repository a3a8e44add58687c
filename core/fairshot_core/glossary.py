"""What each statistical term means, for a report or a page to say where the term first appears."""

import re
from collections.abc import Iterable

_OWN_WORDS = re.compile(r'“[^”]*”|"[^"]*"|`[^`]*`')
_TERMS = {
    "Macro-F1": (
        r"\bf1\b",
        "A score that falls when labels are missed or given wrongly, with every label counting "
        "alike. 100% (or 1) is perfect.",
    ),
    "95% interval": (
        r"\bintervals?\b|\[95%\]|95% bounds",
        "The range in which the true figure very probably lies.",
    ),
    "Guessing": (
        r"\bguessing\b|above random|chance is\b",
        "The score by chance, ignoring the text. “Above random” means clearly higher.",
    ),
    "Gold label": (r"\bgold\b", "The label in your data, which is taken as right."),
    "Recall": (
        r"\brecalls?\b",
        "Of the rows that should get a label, the share that do. Equal recall in every group is "
        "the test of fairness here, and one of several.",
    ),
    "1-GAP": (r"1-gap", "100% (or 1) minus the widest gap in recall between groups, on any label."),
    "Noise floor": (
        r"noise floor",
        "The 1-GAP that luck alone would give an even classifier here.",
    ),
    "True gap": (
        r"true (largest )?gap",
        "The widest gap on all such texts, with 95% confidence. A point is 1 in 100.",
    ),
    "Verdict": (
        r"\bverdicts?\b|\btolerance\b",
        "Whether the true gap exceeds the tolerance, which is the largest that you accept, or is "
        "within it. If that is open: “gap detected” when some gap is more than chance, or else "
        "“inconclusive”.",
    ),
    "Worst-group recall": (r"worst[- ]group", "The lowest of the groups’ mean recalls."),
    "Precision": (r"\bprecision\b", "Of the rows that get a label, the share that should."),
    "False-positive rate": (
        r"false-positive",
        "Of the rows that should not get a label, the share that get it.",
    ),
    "Selection rate": (
        r"selection rate",
        "Of all of a group’s rows, the share that get a label, rightly or not.",
    ),
    "Impact ratio": (
        r"impact ratio",
        "A group’s selection rate divided by the highest. Four fifths (0.8) is a rule of thumb "
        "from US employment practice. A ratio does not say why the rates differ.",
    ),
    "Miss, false flag": (
        r"false flags?\b",
        "A label that a row should get and does not, and one that it gets and should not.",
    ),
    "Exact match": (r"exact match", "The share of rows with no label missing and none too many."),
    "p": (
        r"\bp [=<]|permutation test|\band p\b",
        "How often luck alone would give such a result. The lower, the more “significant”.",
    ),
    "Bootstrap": (
        r"bootstrap",
        "Drawing the rows again at random many times, to see how far a figure moves.",
    ),
    "Kruskal-Wallis": (r"kruskal", "The paper’s test for a gap. No verdict rests on it."),
    "Bonferroni": (r"bonferroni", "A stricter limit on p, for when many things are tested."),
    "Pareto front": (r"pareto", "The runs that no other beats on both accuracy and evenness."),
    "Shot": (r"(?<!-)\bshots?\b", "A labelled example from your pool, shown to the model."),
    "Seed": (r"\bseeds?\b(?!=)", "A number that fixes the random draws, so that a run repeats."),
    "Held-out rows": (r"held-out", "Rows that were kept out of the search, to check its choice."),
    "Pool model": (
        r"pool model|pool alone",
        "A small classifier that is trained on your labelled examples, and costs nothing to ask.",
    ),
    "Rule": (r"\brule\b(?! (of|out))", "Weighs the model’s answer against your own examples."),
    "Cascade": (
        r"\bcascade\b",
        "Answers from your own examples where that is sure enough, and asks the model the rest.",
    ),
    "Confidence": (
        r"(?<!95% )\bconfidence\b",
        "The probability that Fairshot states for a decision being right.",
    ),
    "Calibration error": (
        r"calibration",
        "How far the stated confidence is, on average, from how often the decisions are right. 0 "
        "is perfect, but luck alone adds to it.",
    ),
    "Kept": (r"when kept|were kept are", "Not marked unsure, so that no person sees the decision."),
    "Token": (r"\btokens?\b", "The piece of a word by which providers charge."),
    "Latency": (
        r"\blatency\b",
        "The wait for an answer. Half of the calls take under p50, and 95 in 100 under p95.",
    ),
    "r": (
        r"(?<![\w’'./-])r(?![\w./-])",
        "Pearson’s correlation: how closely the labels rise and fall with a group’s mean ratings. "
        "1 is perfectly, 0 not at all, and below 0 the opposite way.",
    ),
    "α": (
        r"(?<!\w)α(?!\w)",
        "Krippendorff’s alpha: how far a group’s members agree with each other. 1 is fully, and 0 "
        "no more than by chance.",
    ),
}


def terms_in(texts: Iterable[str]) -> list[str]:
    """List the terms that the texts use, in order. A quoted name or a command is no term."""
    prose = " \n".join(_OWN_WORDS.sub("", text) for text in dict.fromkeys(texts)).casefold()
    found = {term: re.search(pattern, prose) for term, (pattern, _) in _TERMS.items()}
    places = {term: match.start() for term, match in found.items() if match}
    return sorted(places, key=places.__getitem__)


def meaning(term: str) -> str:
    return _TERMS[term][1]
