"""The decision rule, which weighs the backend's answer against the pool model, and its file.

Each label gets an offset plus a weighted sum of the backend's answer, the vote and the probe. On
disk a rule is safetensors, with the probe as tensors and all else as JSON. It holds no text.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fairshot_core.errors import ConfigError
from fairshot_core.storage import atomic_write
from fairshot_selectors.decision.pool_model import Numbers, Probe

LabelNumbers: TypeAlias = NDArray[np.intp]
"""For each row, the place of a label among the pool's, or NO_LABEL."""
Mask: TypeAlias = NDArray[np.bool_]
NO_LABEL = -1
FORMAT_VERSION = "1"
REMEDY = "Fit it again with `fairshot tune TASK FILE --refit --write`, or remove the task's `rule`."

# Below this a model's probabilities are mostly rounding, and some providers do not report them.
_LEAST_PROBABILITY = 1e-3
_UNBEATABLE = 100.0


class Weights(BaseModel):
    """A label's score is its offset plus the weighted sum of what each source says of it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backend: float
    vote: float
    probe: float
    offsets: tuple[float, ...]

    def scores(self, backend: Numbers, vote: Numbers, probe: Numbers) -> Numbers:
        """Score one text or many. The last axis of each array is the labels'."""
        return self.backend * backend + self.vote * vote + self.probe * probe + self.offsets


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleInputs:
    """What the backend and the pool model said of some rows. The tables are rows × labels."""

    answer: LabelNumbers
    log_probabilities: Numbers
    has_probabilities: Mask
    """The rows for which the backend gave probabilities, and so `log_probabilities` holds."""
    vote: Numbers
    probe: Numbers

    @classmethod
    def of(
        cls,
        labels: Sequence[str],
        answers: Sequence[str | None],
        probabilities: Sequence[Mapping[str, float] | None],
        vote: Numbers,
        probe: Numbers,
    ) -> Self:
        """Put each row's answer and probabilities, where the backend gave any, into arrays."""
        logarithms = [
            [math.log((given or {}).get(label, 0) + _LEAST_PROBABILITY) for label in labels]
            for given in probabilities
        ]
        return cls(
            answer=np.array([labels.index(answer) if answer else NO_LABEL for answer in answers]),
            log_probabilities=np.array(logarithms),
            has_probabilities=np.array([given is not None for given in probabilities]),
            vote=vote,
            probe=probe,
        )

    @property
    def answered(self) -> Mask:
        return np.asarray(self.answer != NO_LABEL)

    @property
    def one_hot_answers(self) -> Numbers:
        return np.asarray(self.answer[:, None] == np.arange(self.vote.shape[1]), dtype=np.float64)

    @property
    def backend_scores(self) -> Numbers:
        """Scores without a rule: highest for the answer, even one sampled against the odds."""
        agrees = self.has_probabilities & (self.log_probabilities.argmax(axis=1) == self.answer)
        return np.where(agrees[:, None], self.log_probabilities, self.one_hot_answers)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """How much the backend, the vote and the probe each count."""

    setup: str = ""
    """The hash of the set-up whose answers it was fitted on. It is valid for no other."""
    labels: tuple[str, ...]
    for_answers: Weights
    """The weights for an answer that comes without probabilities."""
    for_probabilities: Weights | None
    """The weights for one that has them. None if the backend gave too few to fit on."""
    probe: Probe | None = None
    unjudged: tuple[int, ...] = ()
    """The places in `labels` of those that no development row had. As answers, they stand."""

    def scores(self, inputs: RuleInputs) -> Numbers:
        """Score each label of each row. Serving, fitting and tuning all decide by this."""
        answers = inputs.one_hot_answers
        scores = self.for_answers.scores(answers, inputs.vote, inputs.probe)
        if weights := self.for_probabilities:
            finer = weights.scores(inputs.log_probabilities, inputs.vote, inputs.probe)
            scores = np.where(inputs.has_probabilities[:, None], finer, scores)
        for label in self.unjudged:
            scores[:, label] += _UNBEATABLE * answers[:, label]
        return scores

    def probabilities(
        self, answer: str, given: Mapping[str, float] | None, evidence: Sequence[Sequence[float]]
    ) -> dict[str, float]:
        """Return each label's probability for one text.

        `answer` and the probabilities `given` are the backend's, and `evidence` is what
        `pool_says`.
        """
        vote, probe = np.array(evidence)[:, None]
        scores = self.scores(RuleInputs.of(self.labels, [answer], [given], vote, probe))[0]
        odds = np.exp(scores - scores.max())
        return dict(zip(self.labels, (odds / odds.sum()).tolist(), strict=True))

    def with_offsets(self, extra: Numbers) -> Self:
        """Return the rule with `extra` added to the score of each label."""

        def shift(weights: Weights) -> Weights:
            return weights.model_copy(update={"offsets": tuple((weights.offsets + extra).tolist())})

        finer = self.for_probabilities and shift(self.for_probabilities)
        return replace(self, for_answers=shift(self.for_answers), for_probabilities=finer)

    def for_setup(self, setup: str, probe: Probe) -> Self:
        """Make a fitted rule ready to be served. It keeps the `probe` only if that has a weight."""
        used = any(
            weights and weights.probe for weights in (self.for_answers, self.for_probabilities)
        )
        return replace(self, setup=setup, probe=probe if used else None)


def fingerprint(rule: Rule) -> str:
    """Return a hash that differs between rules which may decide differently."""
    return _checksum(*_serialise(rule))


def write_rule(path: Path, rule: Rule) -> None:
    """Write the rule's file, whole or not at all."""
    settings, tensors = _serialise(rule)
    metadata = {
        "version": FORMAT_VERSION,
        "rule": settings,
        "checksum": _checksum(settings, tensors),
    }
    with atomic_write(path, private=False) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read_rule(path: Path) -> Rule:
    """Read a rule's file. Raises ConfigError if it is missing, damaged or of a later release."""
    damaged = ConfigError(f"rule: {path} is damaged, or is no decision rule. {REMEDY}")
    if not path.is_file():
        raise ConfigError(f"rule: there is no file {path}. {REMEDY}")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise ConfigError(f"rule: cannot read {path}: {error.strerror or error}.") from error
    except SafetensorError:
        raise damaged from None
    if "rule" in metadata and metadata.get("version") != FORMAT_VERSION:
        raise ConfigError(f"rule: {path} is from a later release. Upgrade Fairshot.")
    if metadata.get("checksum") != _checksum(metadata.get("rule", ""), tensors):
        raise damaged
    try:
        settings = _RuleMetadata.model_validate_json(metadata["rule"])
        return Rule(**dict(settings), probe=Probe(**tensors) if tensors else None)
    except (ValidationError, KeyError, TypeError):
        raise damaged from None


class _RuleMetadata(BaseModel):
    """The part of a rule that its file holds as JSON."""

    setup: str
    labels: tuple[str, ...]
    for_answers: Weights
    for_probabilities: Weights | None
    unjudged: tuple[int, ...]


def _serialise(rule: Rule) -> tuple[str, dict[str, np.ndarray]]:
    settings = _RuleMetadata.model_validate(rule, from_attributes=True).model_dump_json()
    tensors = asdict(rule.probe) if rule.probe else {}
    return settings, {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def _checksum(settings: str, tensors: dict[str, np.ndarray]) -> str:
    hashed = sha256(settings.encode())
    for name in sorted(tensors):
        hashed.update(tensors[name].tobytes())
    return hashed.hexdigest()
