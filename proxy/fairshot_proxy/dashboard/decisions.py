"""One decision as the review pages show it: why it was decided so, and the shots that it had."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from heapq import nlargest
from pathlib import Path

from fairshot_core.api import Json
from fairshot_core.config import TaskConfig, validate
from fairshot_core.datasets import read_task_file
from fairshot_core.errors import FairshotError
from fairshot_core.history import TaskHistory, Version
from fairshot_core.label_sets import LabelSpace
from fairshot_core.records import Dataset, Example
from fairshot_core.tables.reading import suppress_warnings
from fairshot_proxy.ledger import writes
from fairshot_proxy.ledger.records import LedgerRow, Prediction, TaskSpec
from fairshot_proxy.ledger.store import Ledger

_LIKELIEST = 5
_POOL_FILES = ("pool", "learned")
_UNREADABLE_SET = "The backend’s answer could not be read as a list of labels"
_NO_LABEL = {
    "unparsed": "The backend’s answer named none of the labels",
    "filtered": "A content filter blocked the text",
    "error": "The backend gave no answer",
    "refused": "Fairshot did not send the text to the backend",
}


@dataclass(frozen=True, slots=True)
class KnownPool:
    """A pool in which a decision's shots may be found."""

    examples: Sequence[Example]
    same_ids: bool
    """Whether it is known to be the very pool that the decision was made with."""


def shown_cell(stored: str | None, spec: TaskSpec) -> str | None:
    """A cell for the pages. Labels that the task no longer has stay in sight."""
    found = None if stored is None else spec.label_space.find(stored)
    return stored if found is None else found


def summary(row: LedgerRow | Prediction, spec: TaskSpec) -> Json:
    """What was decided."""
    return {
        "label": shown_cell(row.label, spec),
        "confidence": row.confidence,
        "source": row.source or (row.status and "backend"),
        "status": row.status or "failed",
    }


def likeliest(row: LedgerRow | Prediction) -> list[tuple[str, float]]:
    scores = row.scores or {}
    return [(label, scores[label]) for label in nlargest(_LIKELIEST, scores, scores.__getitem__)]


def suggestions(row: LedgerRow, spec: TaskSpec) -> list[str]:
    """The labels that are most likely to be right."""
    cells = map(spec.cell, (row.label, row.backend_label, row.checked_label, *dict(likeliest(row))))
    named = (label for cell in cells if cell for label in spec.label_space.split(cell))
    return list(dict.fromkeys(named))[:_LIKELIEST]


def reasons(row: LedgerRow | Prediction, space: LabelSpace) -> list[str]:
    """Why the decision is what it is, in plain sentences."""
    said = [_who_decided(row, space)]
    if row.confidence is not None:
        right = "right on every label" if space.multi_label else "right"
        said.append(
            f"Of decisions as sure as this one, {_share(row.confidence)} should be {right}."
        )
    if row.status == "unsure":
        said.append("It did not reach the task’s unsure_below, so it was marked for a person.")
    if row.checked_label == row.label is not None:
        said.append("A spot check with the backend agreed.")
    elif row.checked_label is not None:
        checked = _quoted(row.checked_label, space)
        said.append(f"A spot check with the backend gave {checked} instead.")
    if row.cache == "hit":
        said.append("The backend’s answer came from the cache.")
    return said


def find_shots(
    row: LedgerRow, pools: Iterator[KnownPool], mark: Callable[[Example], str]
) -> list[Example | None]:
    """The row's shots, with None for each that cannot be found for certain.

    An id may have come to mean another example, so a shot is known by its mark if the row has
    those. Later `pools` are read only while any is missing.
    """
    found: list[Example | None] = [None] * len(row.shots)
    while None in found and (pool := next(pools, None)):
        by_id = {example.id: example for example in pool.examples}
        named = [by_id.get(shot) for shot in row.shots]
        if row.shot_marks:
            by_mark = {mark(example): example for example in named if example}
            if not by_mark.keys() >= set(row.shot_marks):
                by_mark = {mark(example): example for example in pool.examples} | by_mark
            named = [by_mark.get(wanted) for wanted in row.shot_marks]
        elif not pool.same_ids:
            continue
        found = [known or new for known, new in zip(found, named, strict=True)]
    return found


def earlier_pools(
    ledger: Ledger, history: TaskHistory, versions: Sequence[Version], row: LedgerRow
) -> Iterator[KnownPool]:
    """The history's copies of the pool that the row's set-up had, or may have had."""
    own = [version for version in versions if version.setup == row.setup]
    at_the_time = [version for version in versions if version.time.timestamp() <= row.time]
    for version in own[-1:] or at_the_time[-1:]:
        copies = {
            key: history.copies / Path(version.files[key]).name
            for key in _POOL_FILES
            if key in version.files
        }
        try:
            pool = _read_pool(version, copies, history.copies)
            # A copy is named by its content, unless an erasure has taken rows out of it.
            intact = all(
                sha256(path.read_bytes()).hexdigest().startswith(path.name.partition(".")[0])
                for path in copies.values()
            )
        except (FairshotError, OSError):
            continue
        replies = {**pool.replies}
        erased = {replies[reply] for reply in writes.erased(ledger, replies)}
        examples = [example for example in pool.examples if example.id not in erased]
        yield KnownPool(examples, same_ids=bool(own) and intact)


def _read_pool(version: Version, copies: dict[str, Path], folder: Path) -> Dataset:
    settings = {key: value for key, value in version.settings.items() if key not in version.files}
    settings |= {key: str(path) for key, path in copies.items()}
    with suppress_warnings():
        return read_task_file(validate(TaskConfig, settings, source="history", folder=folder))


def _who_decided(row: LedgerRow | Prediction, space: LabelSpace) -> str:
    causes = _NO_LABEL | ({"unparsed": _UNREADABLE_SET} if space.multi_label else {})
    if row.label is None:
        result = "nothing was decided" if space.multi_label else "there is no label"
        return f"{causes.get(row.outcome, causes['unparsed'])}, so {result}."
    label = _quoted(row.label, space)
    if not row.asked:
        return f"The pool model chose {label} by itself, and the backend was not asked."
    if row.source == "pool":
        return f"{causes.get(row.outcome, causes['error'])}, so the pool model chose {label}."
    if row.source == "combined" and row.backend_label not in (None, row.label):
        said = _quoted(row.backend_label or "", space)
        return (
            f"The backend said {said}, but the pool’s examples spoke "
            f"more strongly for {label}, so the rule changed it."
        )
    if row.source == "combined":
        return (
            f"The rule weighed the backend’s answer against the pool’s examples, and chose {label}."
        )
    shots = {0: "no examples", 1: "1 example"}.get(len(row.shots), f"{len(row.shots)} examples")
    return f"The backend was shown {shots}, and said {label}."


def _quoted(cell: str, space: LabelSpace) -> str:
    # Isolated, so that a right-to-left label turns nothing round.
    names = [f"“\u2068{label}\u2069”" for label in space.split(cell) if label]
    return " and ".join(names) or "none of the labels"


def _share(confidence: float) -> str:
    return "over 99%" if confidence > 0.99 else f"about {confidence:.0%}"
