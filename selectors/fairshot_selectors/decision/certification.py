"""The rows that certify a cascade, how they fare with a pool, and their file.

The file lies beside the rule's, so that the promise can be checked again after a pool edit. Unlike
the rule's, it holds texts. It has no checksum, because taking a row out leaves it valid.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from fairshot_core.duplicates import duplicate_families
from fairshot_core.errors import ConfigError
from fairshot_core.label_sets import split_set
from fairshot_core.records import Example, Groups
from fairshot_core.stats.counts import strays_among
from fairshot_core.storage import atomic_write
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.promise import GroupName, GroupSample, group_samples
from fairshot_selectors.decision.rule import BackendAnswer, Rule, RuleSettings
from fairshot_selectors.digests import digest
from fairshot_selectors.questions import NO_LABEL, LabelNumbers, Mask, Numbers, Questions
from fairshot_selectors.selector import ShotSelector

ShotsFor: TypeAlias = Callable[[str, Groups, str | None], Sequence[Example]]
"""Gives the shots for a text and its groups, without the pool's text that comes third."""

_VERSION, _VERSION_FOR_SETS = 1, 2
_FEWEST_FOR_A_GROUP = 10


class CertifyingRow(BaseModel):
    """A randomly drawn row, and the backend's answer if that is known."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    reply: str = ""
    """The id of the live reply that it came from, if any. Erasing that removes it."""
    text: str
    label: str
    groups: dict[str, str] = {}
    judge: int = 0
    """The place among the `judges` of a rule that was fitted without this row."""
    answer: BackendAnswer | None = None
    """None if the backend was not asked, failed, refused or was filtered."""
    shots: str = ""
    """The `shots_digest` of the prompt that got the answer."""
    was_right: bool = False
    """Whether the full set-up gave its label at the time. A pool edit can ruin that too."""
    missed: tuple[str, ...] = ()
    """On a multi-label task, the labels that the full set-up got wrong at the time."""
    near_copy: bool = False
    """Whether it nearly repeats a row that the pool had at the time, and so proves nothing."""


class Certification(BaseModel):
    """All that it takes to check a cascade's promise with no backend call."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1, 2] = 1
    rule: str
    """The fingerprint of the rule that it belongs to."""
    labelled_by: Literal["person", "model"] = "person"
    """Whose labels the rows have. A model's certify agreement with it, and nothing else."""
    judges: tuple[RuleSettings, ...]
    """The rule as it is served, and then as it was fitted without each fold."""
    rows: tuple[CertifyingRow, ...]

    @model_validator(mode="after")
    def _every_row_has_a_judge(self) -> Self:
        rules = [judge.as_rule() for judge in self.judges]
        for row in self.rows:
            known = 0 <= row.judge < len(rules) and rules[row.judge].pool_alone
            if not known or rules[row.judge].questions.numbers([row.label])[0] == NO_LABEL:
                raise ValueError("A row has no judge.")
        return self


def certification_path(rule_path: Path) -> Path:
    """Return where the rows of a rule's cascade are kept."""
    return rule_path.with_suffix(".rows")


def write_certification(path: Path, certification: Certification) -> None:
    """Write the file, whole or not at all, and for its owner's eyes only."""
    several = any(judge.multi_label for judge in certification.judges)
    content = {"version": _VERSION_FOR_SETS if several else _VERSION}
    content |= certification.model_dump(exclude_defaults=True)
    with atomic_write(path) as scratch:
        scratch.write_text(json.dumps(content) + "\n", encoding="ascii")


def read_certification(path: Path) -> Certification:
    """Read the file. Raises ConfigError, whose message has no remedy, if that cannot be done."""
    try:
        content = json.loads(path.read_bytes())
        if content["version"] > _VERSION_FOR_SETS:
            raise ConfigError(f"{path.name} is from a later release")
        return Certification.model_validate(content)
    except FileNotFoundError:
        raise ConfigError(f"{path.name} is missing") from None
    except OSError as error:
        raise ConfigError(f"{path.name} cannot be read ({error.strerror})") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ConfigError(f"{path.name} is damaged") from None


def shots_digest(shots: Sequence[Example]) -> str:
    """Hash what a prompt can show of some shots. Their ids may change with any edit."""
    shown = [asdict(replace(shot, id="")) for shot in shots]
    return digest(json.dumps(shown, sort_keys=True)).hex()


def relatives(texts: Sequence[str], selector: ShotSelector) -> tuple[list[int], list[str | None]]:
    """Return each text's family of near copies, and a text of that family in the pool, if any.

    For a text that the pool holds, that is the text itself.
    """
    selector = selector.training
    pooled = [example.text for example in selector.pool.examples]
    numbers = duplicate_families([*texts, *pooled]).numbers
    families, in_pool = numbers[: len(texts)], dict(zip(numbers[len(texts) :], pooled, strict=True))
    pairs = zip(texts, families, strict=True)
    return families, [text if selector.holds(text) else in_pool.get(own) for text, own in pairs]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Trial:
    """How the pool alone answers some rows, each by a rule that was fitted without it."""

    model: PoolModel
    judges: Sequence[Rule]
    leave_outs: Sequence[str | None]
    gold: LabelNumbers
    predicted: LabelNumbers
    confidence: Numbers
    samples: Sequence[GroupSample]

    @classmethod
    def of(
        cls,
        rows: Sequence[CertifyingRow],
        leave_outs: Sequence[str | None],
        judges: Sequence[Rule],
        model: PoolModel,
    ) -> Self:
        """Have the pool answer each row, without the pool's text in `leave_outs`."""
        questions = judges[0].questions
        gold = questions.numbers(row.label for row in rows)
        logits = model.logits([row.text for row in rows], leave_outs)
        predicted, confidence = np.zeros_like(gold), np.zeros(len(rows))
        for place, judge in enumerate(judges):
            if own := [at for at, row in enumerate(rows) if row.judge == place]:
                assert judge.pool_alone is not None
                scores = judge.pool_alone.probe_scores(logits[own])
                predicted[own] = best = questions.best(scores)
                confidence[own] = judge.pool_alone.confidence(scores, questions.table(best))
        labelled = questions.table(gold) if judges[0].multi_label else gold
        groups = [row.groups for row in rows]
        expected = _expected(groups, model.selector)
        families = np.array(duplicate_families([row.text for row in rows]).numbers, dtype=np.intp)
        families[[row.near_copy for row in rows]] = -1
        return cls(
            model=model,
            judges=judges,
            leave_outs=leave_outs,
            gold=gold,
            predicted=predicted,
            confidence=confidence,
            samples=group_samples(labelled, groups, len(questions.labels), expected, families),
        )

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.predicted != self.gold)

    @property
    def questions(self) -> Questions:
        return self.judges[0].questions

    def loses(self, at: int, in_full: int) -> bool:
        """Tell whether the pool loses a row, given the full set-up's answer."""
        return bool(self.questions.loses(self.predicted[at], np.asarray(in_full), self.gold[at]))

    def was_lost(self, at: int, row: CertifyingRow) -> bool:
        """Tell whether a row that the pool gets wrong is lost to the full set-up of its day."""
        if row.was_right or not self.judges[0].multi_label:
            return row.was_right
        wrong = split_set(self.questions.cell(self.predicted[at] ^ self.gold[at]))
        return not set(row.missed).issuperset(wrong)

    def answered(self, at: int, row: CertifyingRow, answer: BackendAnswer) -> CertifyingRow:
        """Return a row with the backend's answer, and with how the full set-up then fares."""
        row = row.model_copy(update={"answer": answer})
        in_full, gold = self.in_full(at, row)[0], int(self.gold[at])
        missed = (
            split_set(self.questions.cell(in_full ^ gold)) if self.judges[0].multi_label else ()
        )
        return row.model_copy(update={"was_right": in_full == gold, "missed": missed})

    def in_full(self, at: int, row: CertifyingRow) -> tuple[int, float]:
        """Return the full set-up's label and confidence for a row that has the backend's answer."""
        judge, answer = self.judges[row.judge], row.answer
        assert answer is not None
        evidence = self.model.evidence(row.text, self.leave_outs[at])
        best = int(self.questions.best(judge.scores(judge.inputs([answer], [evidence])))[0])
        probabilities = judge.probabilities(answer, evidence) or {}
        return best, judge.confidence(answer, probabilities, self.questions.cell(best))


def _expected(groups: Sequence[Groups], selector: ShotSelector) -> Iterator[GroupName]:
    """Yield the pool's groups, of the attributes that the rows have. The promise covers them."""
    examples = selector.training.pool.examples
    for attribute in {attribute for own in groups for attribute in own}:
        sizes = Counter(row.groups[attribute] for row in examples if attribute in row.groups)
        strays = set(strays_among(sizes, _FEWEST_FOR_A_GROUP))
        yield from ((attribute, group) for group in sizes if group not in strays)
