"""The decision rule, which weighs the backend's answer against the pool model, and its file.

Each label gets an offset plus a weighted sum of what the backend, the vote and the probes say of
it. A calibration then says how likely the winner is to be right. A file of format 2 holds those
numbers and nothing of the pool, so it outlives edits to the pool. One of format 1 has no
calibration, and holds the probe that it was fitted with. Format 3 is format 2 for a multi-label
task. None holds any text.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from scipy.special import expit, log_softmax, softmax

from fairshot_core.errors import ConfigError
from fairshot_core.label_sets import LabelSpace
from fairshot_core.progress import Progress, no_progress
from fairshot_selectors.decision.files import DamagedFileError, ModelFile, OtherVersionError
from fairshot_selectors.decision.pool_model import Evidence, PoolModel
from fairshot_selectors.decision.probe import Probe
from fairshot_selectors.decision.promise import Cascade
from fairshot_selectors.decision.yes_no import whole_log_odds
from fairshot_selectors.questions import (
    NO_LABEL,
    LabelNumbers,
    Mask,
    Numbers,
    Questions,
    questions_of,
)
from fairshot_selectors.selector import ShotSelector

Confusions: TypeAlias = tuple[tuple[int, int, int], ...]
"""The place of an answer, that of another label, and for how many rows it stood for that label."""
REMEDY = "Fit it again with `fairshot tune TASK FILE --refit --write`, or remove the task's `rule`."

_KIND = "rule"
# Below this a model's probabilities are mostly rounding, and some providers do not report them.
_LEAST_PROBABILITY = 1e-3
_UNBEATABLE, _NARROW_LEAD = 100.0, 0.01
_LEAST_LOG_PROBABILITY = -30.0


@dataclass(frozen=True, slots=True)
class BackendAnswer:
    """All that the backend said of one text."""

    label: str | None
    """None for silence: an answer that names no single label. On a multi-label task, a cell."""
    probabilities: Mapping[str, float] | None = None
    mentions: Sequence[str] = ()
    """The labels that the answer mentions, in order of first appearance."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleInputs:
    """What the backend and the pool model said of some rows. The tables are rows × labels."""

    questions: Questions
    multi_label: bool
    answer: LabelNumbers
    log_probabilities: Numbers
    """On a multi-label task, log-odds."""
    has_probabilities: Mask
    """The rows for which the backend gave probabilities, and so `log_probabilities` holds."""
    mentioned: Numbers
    """1 shared among the labels that an answer mentions: a long list says little for each."""
    first_mention: LabelNumbers
    vote: Numbers
    probe: Numbers
    embedding_probe: Numbers

    @classmethod
    def of(
        cls,
        labels: Sequence[str],
        answers: Sequence[BackendAnswer],
        evidence: Sequence[Evidence],
        *,
        multi_label: bool = False,
    ) -> Self:
        """Put each row's answer and evidence into arrays."""
        places = {label: place for place, label in enumerate(labels)}
        logarithms = np.full((len(answers), len(labels)), math.log(_LEAST_PROBABILITY))
        mentioned, first = np.zeros_like(logarithms), np.full(len(answers), NO_LABEL)
        for row, answer in enumerate(answers):
            for label, probability in (answer.probabilities or {}).items():
                if label in places:
                    logarithms[row, places[label]] = math.log(probability + _LEAST_PROBABILITY)
                    if multi_label:
                        logarithms[row, places[label]] -= math.log1p(
                            _LEAST_PROBABILITY - probability
                        )
            named = answer.mentions or ([answer.label] if answer.label else [])
            if mentions := [places[label] for label in named if label in places]:
                mentioned[row, mentions], first[row] = 1 / len(mentions), mentions[0]
        vote, probe, *more = np.array(evidence, dtype=np.float64).swapaxes(0, 1)
        questions = questions_of(LabelSpace(tuple(labels), multi_label))
        return cls(
            questions=questions,
            multi_label=multi_label,
            answer=questions.numbers(answer.label for answer in answers),
            log_probabilities=logarithms,
            has_probabilities=np.array([answer.probabilities is not None for answer in answers]),
            mentioned=mentioned,
            first_mention=first,
            vote=vote,
            probe=probe,
            embedding_probe=more[0] if more else np.zeros_like(probe),
        )

    @property
    def answered(self) -> Mask:
        return np.asarray(self.answer != NO_LABEL)

    @property
    def one_hot_answers(self) -> Numbers:
        return self.questions.table(self.answer).astype(np.float64)

    @property
    def backend_scores(self) -> Numbers:
        """Scores without a rule: highest for the answer, even one sampled against the odds."""
        agrees = self.has_probabilities & (
            self.questions.best(self.log_probabilities) == self.answer
        )
        plain = self.one_hot_answers - self.multi_label / 2
        return np.where(agrees[:, None], self.log_probabilities, plain)

    def sources(self, backend: Numbers, confusion_counts: Numbers) -> dict[str, Numbers]:
        """Return what each source says, under the name of its weight."""
        return {
            "backend": backend,
            "vote": self.vote,
            "probe": self.probe,
            "embedding_probe": self.embedding_probe,
            "mentioned": self.mentioned,
            "first_mention": self._one_hot(self.first_mention),
            "confused": np.log1p(confusion_counts),
        }

    def confusion_counts(self, confusions: Confusions) -> Numbers:
        """Return how often each row's answer has been seen to stand for each other label."""
        counts = np.zeros_like(self.vote)
        answers = set(self.answer.tolist())
        for answer, label, rows in confusions:
            if answer in answers:
                counts[self.answer == answer, label] = rows
        return counts

    def _one_hot(self, places: LabelNumbers) -> Numbers:
        return np.asarray(places[:, None] == np.arange(self.vote.shape[1]), dtype=np.float64)


class Calibration(BaseModel):
    """Turns a decision's scores into each label's probability of being right, as requests come.

    The scores are fitted as if every label were equally common, so they are not that themselves.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    slope: float
    offsets: tuple[float, ...]
    whole: tuple[float, float] | None = None
    """On a multi-label task, the slope and the offset for the chance that all labels are right."""

    def log_odds(self, scores: Numbers) -> Numbers:
        """Return each label's log-odds of applying, on a multi-label task."""
        return np.asarray(self.slope * scores + np.array(self.offsets))

    def probabilities(self, scores: Numbers) -> Numbers:
        logits = self.slope * log_probabilities(scores) + np.array(self.offsets)
        return np.asarray(softmax(logits, axis=-1))


def log_probabilities(scores: Numbers) -> Numbers:
    """Return the logarithms of the probabilities that some scores stand for."""
    return np.asarray(log_softmax(scores, axis=-1)).clip(min=_LEAST_LOG_PROBABILITY)


class Weights(BaseModel):
    """A label's score is its offset plus the weighted sum of what each source says of it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backend: float
    vote: float
    probe: float
    """Of the probe that reads n-grams. In format 1 it reads the embedding too."""
    offsets: tuple[float, ...]
    embedding_probe: float = 0
    mentioned: float = 0
    first_mention: float = 0
    confused: float = 0
    """Of how often the backend has given this answer for texts of the label."""
    backend_by_label: tuple[float, ...] = ()
    """On a multi-label task, what is added to `backend` for each label."""
    calibration: Calibration | None = None

    def scores(self, sources: Mapping[str, Numbers]) -> Numbers:
        """Score each label of each row."""
        weighed = sum(getattr(self, name) * said for name, said in sources.items())
        if self.backend_by_label:
            weighed = weighed + np.array(self.backend_by_label) * sources["backend"]
        return np.asarray(weighed + np.array(self.offsets))

    def probe_scores(self, logits: Numbers) -> Numbers:
        """Score each label of each row by `PoolModel.logits` alone."""
        return self.scores(
            dict(zip(("probe", "embedding_probe"), logits.swapaxes(0, 1), strict=False))
        )

    def calibrated(self, scores: Numbers) -> Numbers:
        """Return each label's probability of being right, given the scores of these weights."""
        if self.calibration is None:
            return np.asarray(softmax(scores, axis=-1))
        return self.calibration.probabilities(scores)

    def confidence(self, scores: Numbers, given: Mask) -> Numbers:
        """Return the probability that each row's answer, which has the `given` labels, is right."""
        if self.calibration and self.calibration.whole:
            slope, offset = self.calibration.whole
            alone = whole_log_odds(self.calibration.log_odds(scores), given)
            return np.asarray(expit(slope * alone + offset))
        return np.asarray((self.calibrated(scores) * given).sum(axis=-1))

    def shifted(self, extra: Numbers) -> Self:
        """Return the weights with `extra` added to the score of each label."""
        return self.model_copy(update={"offsets": tuple((self.offsets + extra).tolist())})


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """How much the backend, the vote and the probes each count."""

    prompt: str = ""
    """Format 2: the hash of the model and the prompt that it was fitted under, without the pool."""
    setup: str = ""
    """Format 1: the hash of the set-up that it was fitted under, with the pool."""
    embedder: str = ""
    """The identity of the embedder. With the labels, it is all that `pool_alone` depends on."""
    labels: tuple[str, ...]
    multi_label: bool = False
    for_answers: Weights
    """The weights for an answer that comes without probabilities."""
    for_probabilities: Weights | None = None
    """The weights for one that has them. None if the backend gave too few to fit on."""
    for_silence: Weights | None = None
    """The weights for one that names no single label. Format 1 has none, and fills in nothing."""
    pool_alone: Weights | None = None
    """The weights for when no backend is asked. They read only the probes, so need no search."""
    cascade: Cascade | None = None
    overrules: bool = True
    """False for a rule that lets every answer stand, and is there to carry a cascade."""
    confusions: Confusions = ()
    reweigh: bool = True
    """Whether its pool model reweighs the groups."""
    unjudged: tuple[int, ...] = ()
    """The places in `labels` of those that no development row had. As answers, they stand."""
    probe: Probe | None = None
    """Format 1: the probe that it was fitted with, if that has a weight."""

    @property
    def questions(self) -> Questions:
        return questions_of(LabelSpace(self.labels, self.multi_label))

    def inputs(self, answers: Sequence[BackendAnswer], evidence: Sequence[Evidence]) -> RuleInputs:
        return RuleInputs.of(self.labels, answers, evidence, multi_label=self.multi_label)

    def pool_model(
        self, selector: ShotSelector, *, same_pool: bool, progress: Progress = no_progress
    ) -> PoolModel:
        """Return the pool model that it weighs. `same_pool` tells that `setup` still holds."""
        if self.probe and same_pool:
            return PoolModel.of(selector, [self.probe], reweigh=True)
        joint = bool(self.setup)
        return PoolModel.load(selector, reweigh=self.reweigh, joint=joint, progress=progress)

    def scores(self, inputs: RuleInputs) -> Numbers:
        """Score each label of each row. Serving, fitting and tuning all decide by this."""
        answers, confused = inputs.one_hot_answers, inputs.confusion_counts(self.confusions)
        sources = inputs.sources(answers, confused)
        scores = self.for_answers.scores(sources)
        if weights := self.for_probabilities:
            finer = weights.scores(inputs.sources(inputs.log_probabilities, confused))
            scores = np.where(inputs.has_probabilities[:, None], finer, scores)
        if weights := self.for_silence:
            scores = np.where(inputs.answered[:, None], scores, weights.scores(sources))
        if self.multi_label:
            return self._with_standing_sets(scores, inputs)
        if not self.overrules:
            rival = np.where(answers, -np.inf, scores).max(axis=1, keepdims=True)
            scores = np.where(answers, np.maximum(scores, rival + _NARROW_LEAD), scores)
        for label in self.unjudged:
            scores[:, label] += _UNBEATABLE * answers[:, label]
        return scores

    def _with_standing_sets(self, scores: Numbers, inputs: RuleInputs) -> Numbers:
        """Move the scores just past their thresholds, wherever the backend's answer must stand."""
        said = inputs.questions.table(inputs.answer)
        stands = said & np.isin(np.arange(len(self.labels)), self.unjudged)
        stands |= inputs.answered[:, None] & (not self.overrules)
        agreeing = np.where(said, scores.clip(min=_NARROW_LEAD), scores.clip(max=-_NARROW_LEAD))
        return np.where(stands, agreeing, scores)

    def label_for(self, probabilities: Mapping[str, float]) -> str:
        """Return the label, or the cell of labels, that follows from what `probabilities` gave."""
        return self.questions.cell(self.questions.best(self._scores_from(probabilities))[0])

    def _scores_from(self, probabilities: Mapping[str, float]) -> Numbers:
        return self.questions.scores(np.array([[probabilities[each] for each in self.labels]]))

    def probabilities(self, answer: BackendAnswer, evidence: Evidence) -> dict[str, float] | None:
        """Return each label's probability for one text, or None if the rule has nothing to say."""
        if answer.label is None and self.for_silence is None:
            return None
        shares = self.questions.shares(self.scores(self.inputs([answer], [evidence]))[0])
        return dict(zip(self.labels, shares.tolist(), strict=True))

    def confidence(
        self, answer: BackendAnswer, probabilities: Mapping[str, float], label: str
    ) -> float:
        """Return the probability that `label` is right, given what `probabilities` returned."""
        if not self.multi_label and answer.label in [self.labels[at] for at in self.unjudged]:
            # No row showed how often this answer is right, so only the backend can say.
            return (answer.probabilities or {}).get(label, 0.5)
        weights = self.for_silence if answer.label is None else None
        if answer.label is not None and answer.probabilities is not None:
            weights = self.for_probabilities
        given = self.questions.table(self.questions.numbers([label]))
        scores = self._scores_from(probabilities)
        return float((weights or self.for_answers).confidence(scores, given)[0])

    def with_offsets(self, extra: Numbers) -> Self:
        """Return the rule with `extra` added to the score of each label, beside any answer."""
        return replace(
            self,
            for_answers=self.for_answers.shifted(extra),
            for_probabilities=self.for_probabilities and self.for_probabilities.shifted(extra),
            for_silence=self.for_silence and self.for_silence.shifted(extra),
        )


def fingerprint(rule: Rule) -> str:
    """Return a hash that differs between rules which may decide differently."""
    return _as_file(rule).checksum


def write_rule(path: Path, rule: Rule) -> None:
    """Write the rule's file, whole or not at all."""
    _as_file(rule).write(path, _KIND, private=False)


def read_rule(path: Path) -> Rule:
    """Read a rule's file. Raises ConfigError if it is missing, damaged or of a later release."""
    if not path.is_file():
        raise ConfigError(f"rule: there is no file {path}. {REMEDY}")
    try:
        file = ModelFile.read(path, _KIND, *_FORMATS)
        settings = _FORMATS[file.version].model_validate_json(file.settings)
        return Rule(**dict(settings), probe=Probe(**file.tensors) if file.tensors else None)
    except OSError as error:
        raise ConfigError(f"rule: cannot read {path}: {error.strerror or error}.") from error
    except OtherVersionError:
        raise ConfigError(f"rule: {path} is from a later release. Upgrade Fairshot.") from None
    except (DamagedFileError, ValidationError, TypeError):
        raise ConfigError(f"rule: {path} is damaged, or is no decision rule. {REMEDY}") from None


class _Format1(BaseModel):
    setup: str
    labels: tuple[str, ...]
    for_answers: Weights
    for_probabilities: Weights | None
    unjudged: tuple[int, ...]


class RuleSettings(BaseModel):
    """A rule of format 2 or 3, as files hold it."""

    prompt: str
    labels: tuple[str, ...]
    for_answers: Weights
    for_probabilities: Weights | None
    for_silence: Weights | None
    confusions: Confusions
    reweigh: bool
    unjudged: tuple[int, ...]
    embedder: str = ""
    pool_alone: Weights | None = None
    cascade: Cascade | None = None
    overrules: bool = True
    multi_label: bool = False

    @classmethod
    def of(cls, rule: Rule) -> Self:
        return cls.model_validate(rule, from_attributes=True)

    def as_rule(self) -> Rule:
        return Rule(**dict(self))


_FORMATS: dict[str, type[BaseModel]] = {"1": _Format1, "2": RuleSettings, "3": RuleSettings}


def _as_file(rule: Rule) -> ModelFile:
    version = "1" if rule.setup else "3" if rule.multi_label else "2"
    settings = _FORMATS[version].model_validate(rule, from_attributes=True)
    # Without the weights that came later, a rule of format 1 keeps its fingerprint.
    described = settings.model_dump_json(exclude_defaults=True)
    return ModelFile(version, described, asdict(rule.probe) if rule.probe else {})
