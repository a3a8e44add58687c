"""The settings that a new task starts with, chosen from its pool alone.

Each has a default that suits most pools of its kind, and leaves it only on a significant test.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import NormalDist
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairshot_core.config import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER, Retrieval
from fairshot_core.errors import ModelError
from fairshot_core.names import name_key
from fairshot_core.progress import Progress
from fairshot_core.records import Dataset, Example
from fairshot_selectors.embedders import Embedder, Vectors, find_embedder
from fairshot_selectors.embedders.minilm import foreign_shares
from fairshot_selectors.selection import SelectionOptions
from fairshot_selectors.selector import ShotSelector

_SIGNIFICANCE = 0.05
_RESAMPLES = 999
_MIN_CRAMERS_V = 0.1  # Cohen's "small".
_COMMONEST = 50

# Of an English text's letters about a tenth are in foreign words, and of a German one's 0.7.
_FOREIGN_LETTERS = 0.6
_MIN_FOREIGN_ROWS = 0.1
_MIN_ROWS_TESTED = 50
_MAX_ROWS_TESTED = 400
_ROWS_PER_LABEL = 10
_NEIGHBOURS = 10
_MAX_HYBRID_ROWS = 100_000  # It scans them all for every text.

_YES_AND_NO = (("yes", "no"), ("y", "n"), ("true", "false"), ("1", "0"))
_SAYS_NOTHING = re.compile(
    r"(?i)((gold|true|human) )?"
    r"(labels?|class|category|target|answer|gold|verdict|result|flag|value|y|data|default)"
)

_MODERATION_WORDS = re.compile(
    r"(?i)\b(hate|hateful|harass\w*|toxic\w*|abus\w+|offensive|obscene|insults?|threat\w*|spam"
    r"|violen\w+|sexual|nsfw|self harm|illicit|profan\w+|racis[mt]|sexis[mt]|bullying)\b"
)

log = logging.getLogger(__name__)


class Search(NamedTuple):
    """A way to find the rows nearest to a text."""

    embedder: str
    retrieval: Retrieval


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """What a new task starts with, and a clause for each choice that says why."""

    strategy: str
    search: Search
    reasons: Sequence[str]


def choose_start(pool: Dataset, progress: Progress) -> Start:
    """Choose the strategy, the embedder and the retrieval. It takes no longer for a large pool."""
    strategy, reason = choose_strategy(pool)
    try:
        search, why = _choose_search(pool, progress)
    except ModelError as error:
        log.warning(f"{error} With the model, `init` could choose how to search this pool.")
        search, why = Search(DEFAULT_EMBEDDER, "dense"), ["the default search, untested"]
    return Start(strategy=strategy, search=search, reasons=[reason, *why])


def choose_strategy(pool: Dataset) -> tuple[str, str]:
    """Return the strategy, and a clause that says why. It needs no model."""
    if linked := next((name for name in pool.attributes if _is_linked(pool, name)), None):
        return "fair", f"`fair` shots, since the labels are linked to {linked!r}"
    if pool.attributes:
        return "similarity", "`similarity` shots, since no link shows between labels and groups"
    return "similarity", "`similarity` shots, since the pool has no groups"


def yes_or_no_question(labels: Sequence[str], *, column: str, task: str) -> str | None:
    """Word the instruction for labels that are only yes and no, which do not say what is asked.

    The subject is the name of the label's column, or else of the task. Without one there is none.
    """
    if (pair := yes_and_no(labels)) is None:
        return None
    answer = "Answer {} if so, and {} if not.".format(*pair)
    if column.strip().endswith("?") and " " in column.strip():
        return f"{column.strip()} {answer}"
    subject = _as_words(column)
    if _SAYS_NOTHING.fullmatch(subject):
        subject = _as_words(task)
    if _SAYS_NOTHING.fullmatch(subject):
        return None
    verb, _, rest = subject.partition(" ")
    if verb == "is" and rest:
        return f"Is this text {rest}? {answer}"
    if verb in ("has", "contains") and rest:
        return f"Does this text contain {rest}? {answer}"
    if subject == _as_words(column):
        return f"Does the label '{subject}' apply to the text? {answer}"
    # A task may be named for its texts, as `tickets` is, so this must not be taken for a label.
    return f"For the task '{subject}', is the answer for this text {pair[0]} or {pair[1]}?"


def moderation_labels(labels: Sequence[str]) -> list[str]:
    """Return the labels that sound like reasons to flag a post."""
    words = {label: _as_words(label) for label in labels}
    return [
        label
        for label, own in words.items()
        if _MODERATION_WORDS.search(own) and own.split()[0] not in ("no", "non", "not")
    ]


def yes_and_no(labels: Sequence[str]) -> tuple[str, str] | None:
    """Return the label for yes and the one for no, if those are the labels."""
    spelt = {name_key(label): label for label in labels}
    return next(((spelt[y], spelt[n]) for y, n in _YES_AND_NO if spelt.keys() == {y, n}), None)


def _as_words(name: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_?-]", " ", name).lower().split())


def _is_linked(pool: Dataset, attribute: str) -> bool:
    """Tell whether labels depend on an attribute. Each of several labels has a test of its own."""
    questions = pool.answers_by_group(attribute)
    level = _SIGNIFICANCE / len(pool.attributes) / max(len(questions), 1)
    return any(_depends(cells, level) for cells in questions)


def _depends(cells: Counter[tuple[str, str]], level: float) -> bool:
    """Tell whether answers depend on groups, beyond chance and by enough to matter.

    The test is Pearson's, by resampling, which holds for thin cells too.
    """
    from scipy.stats import MonteCarloMethod, chi2_contingency, contingency

    labels, groups = (
        [
            name
            for name, _ in Counter(cell[axis] for cell in cells.elements()).most_common(_COMMONEST)
        ]
        for axis in (0, 1)
    )
    if min(len(labels), len(groups)) < 2:
        return False
    table = np.array([[cells[label, group] for group in groups] for label in labels])
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2 or contingency.association(table) < _MIN_CRAMERS_V:
        return False
    method = MonteCarloMethod(n_resamples=max(_RESAMPLES, round(2 / level)), batch=100, rng=0)
    p_value = chi2_contingency(table, correction=False, method=method).pvalue
    return bool(p_value < level)


def _choose_search(pool: Dataset, progress: Progress) -> tuple[Search, list[str]]:
    """Start from what suits the pool's language, and take another only if it is clearly better."""
    shuffled = Random(0).sample(pool.examples, min(len(pool.examples), _MAX_HYBRID_ROWS))
    foreign = _foreign_share([row.text for row in shuffled[:_MAX_ROWS_TESTED]])
    retrievals: list[Retrieval] = ["dense"]
    if len(pool.examples) <= _MAX_HYBRID_ROWS:
        retrievals.append("hybrid")
    embedders = [DEFAULT_EMBEDDER]
    if foreign >= _MIN_FOREIGN_ROWS:
        embedders.insert(0, MULTILINGUAL_EMBEDDER)
        retrievals.reverse()
    usual = best = Search(embedders[0], retrievals[0])

    sample = _sample(shuffled)
    if len(sample) >= _MIN_ROWS_TESTED:
        agreement = {
            Search(embedder, retrieval): shares
            for embedder in embedders
            for retrieval, shares in _agreement(
                replace(pool, examples=sample), embedder, retrievals, progress
            ).items()
        }
        rivals = [search for search in agreement if search != usual]
        level = _SIGNIFICANCE / max(len(rivals), 1)
        better = [rival for rival in rivals if _beats(agreement[rival], agreement[usual], level)]
        best = max(better, key=lambda search: agreement[search].mean(), default=usual)

    tested = "it found more neighbours with the right label"
    if best.embedder == MULTILINGUAL_EMBEDDER:
        embedder = f"the multilingual embedder, since {foreign:.0%} of texts do not look English"
    else:
        since = "the texts look English" if best.embedder == usual.embedder else tested
        embedder = f"the English embedder, since {since}"
    since = f", since {tested}" if best.retrieval != usual.retrieval else ""
    return best, [embedder, f"`{best.retrieval}` retrieval{since}"]


def _foreign_share(texts: Sequence[str]) -> float:
    # A few plain words tell no language, and are not worth a download.
    if sum(map(len, texts)) < 500 and all(text.isascii() for text in texts):
        return 0
    return sum(share > _FOREIGN_LETTERS for share in foreign_shares(texts)) / len(texts)


def _sample(shuffled: Sequence[Example]) -> tuple[Example, ...]:
    """Take the first rows, of so few labels that each has neighbours to be found."""
    counts = Counter(row.label for row in shuffled)
    labels = {label for label, _ in counts.most_common(_MAX_ROWS_TESTED // _ROWS_PER_LABEL)}
    return tuple(row for row in shuffled if row.label in labels)[:_MAX_ROWS_TESTED]


def _agreement(
    sample: Dataset, embedder: str, retrievals: Sequence[Retrieval], progress: Progress
) -> dict[Retrieval, NDArray[np.float64]]:
    """For each row, return the share of its neighbours that have its label. The nearest count most.

    As in a replay, neither the row nor a near copy of it is a neighbour.
    """
    weights, space = 1 / np.arange(1, _NEIGHBOURS + 1), sample.label_space

    def overlap(first: Example, second: Example) -> float:
        """Jaccard's index, which for single labels is 1 or 0."""
        one, other = (set(space.split(row.label)) for row in (first, second))
        return len(one & other) / len(one | other) if one | other else 1

    with TemporaryDirectory() as scratch:
        selector = ShotSelector(
            sample,
            embedder=_Memoised(find_embedder(embedder)),
            folder=Path(scratch, "indexes"),
            progress=lambda _, total: progress("Trying an embedder on a sample", total),
        )
        plan = selector.plan("similarity", {})

        def share(row: Example, retrieval: Retrieval) -> float:
            options = SelectionOptions(retrieval=retrieval)
            neighbours = selector.select(
                row.text, plan, k=_NEIGHBOURS, seed=0, leave_out=row.text, options=options
            )
            agreeing = [overlap(neighbour, row) for neighbour in neighbours]
            return float(weights[: len(agreeing)] @ agreeing / weights.sum())

        return {
            retrieval: np.array([share(row, retrieval) for row in sample.examples])
            for retrieval in retrievals
        }


def _beats(rival: NDArray[np.float64], usual: NDArray[np.float64], level: float) -> bool:
    """Tell whether `rival` is higher, by a one-sided paired z-test."""
    gains = rival - usual
    return bool(gains.mean() > NormalDist().inv_cdf(1 - level) * gains.std() / len(gains) ** 0.5)


class _Memoised:
    """An embedder that works out each text once, though it is both a row and a query."""

    instant = False

    def __init__(self, embedder: Embedder) -> None:
        self.identity = embedder.identity
        self._embedder = embedder
        self._vectors: dict[str, Vectors] = {}

    def load(self) -> None:
        self._embedder.load()

    def unread_share(self, text: str) -> float:
        return self._embedder.unread_share(text)

    def embed(self, texts: Sequence[str]) -> Vectors:
        if new := [text for text in texts if text not in self._vectors]:
            self._vectors.update(zip(new, self._embedder.embed(new), strict=True))
        return np.array([self._vectors[text] for text in texts])
