"""A fitted rule: how much the backend, the neighbours and the probe each count."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fairshot_core.errors import ConfigError
from fairshot_core.storage import replacing
from fairshot_selectors.decision.pool_model import Probe, log_vote
from fairshot_selectors.digests import sameness_key
from fairshot_selectors.selector import Selector

Numbers = NDArray[np.float64]

# Below this a model's probabilities are mostly rounding, and some providers do not report them.
_LEAST_PROBABILITY = 1e-3
UNBEATABLE = 100.0


class Weights(BaseModel):
    """A label's score is its offset plus the weighted sum of what each source says of it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backend: float
    vote: float
    probe: float
    offsets: tuple[float, ...]

    def scores(self, backend: Numbers, vote: Numbers, probe: Numbers) -> Numbers:
        """For one text or many. The last axis is the labels'."""
        return self.backend * backend + self.vote * vote + self.probe * probe + self.offsets


def backend_says(
    labels: Sequence[str], answer: str, probabilities: Mapping[str, float] | None
) -> Numbers:
    """Log-probabilities, or without them 1 for the answer and 0 for the other labels."""
    if probabilities is None:
        return np.array([float(label == answer) for label in labels])
    return np.array([math.log(probabilities.get(it, 0) + _LEAST_PROBABILITY) for it in labels])


def pool_says(
    selector: Selector, probe: Probe | None, text: str, leave_out: str | None
) -> tuple[Numbers, Numbers]:
    """The vote and the probe's logits. No group goes in: they depend on the text alone."""
    vote = log_vote(selector, text, leave_out)
    left_out = sameness_key(leave_out) if leave_out else None
    return vote, probe.logits(selector, text, left_out) if probe else np.zeros_like(vote)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    setup: str
    """The hash of the set-up whose answers it was fitted on. It is valid for no other."""
    labels: tuple[str, ...]
    for_answers: Weights
    for_probabilities: Weights | None
    """None if the backend gave none while the rule was fitted."""
    probe: Probe | None
    unjudged: tuple[int, ...] = ()
    """The places in `labels` of those that no development row had. As answers, they stand."""

    def probabilities(
        self, answer: str, given: Mapping[str, float] | None, evidence: Sequence[Sequence[float]]
    ) -> dict[str, float]:
        """`answer` and `given` are the backend's, and `evidence` is what `pool_says`."""
        weights = self.for_probabilities if given is not None else None
        backend = backend_says(self.labels, answer, given if weights else None)
        vote, probe = np.array(evidence)
        scores = (weights or self.for_answers).scores(backend, vote, probe)
        if (said := self.labels.index(answer)) in self.unjudged:
            scores[said] += UNBEATABLE
        odds = np.exp(scores - scores.max())
        return dict(zip(self.labels, (odds / odds.sum()).tolist(), strict=True))


FORMAT_VERSION = "1"
REMEDY = "Fit it again with `fairshot tune TASK FILE --refit --write`, or remove the task's `rule`."


class _Described(BaseModel):
    setup: str
    labels: tuple[str, ...]
    for_answers: Weights
    for_probabilities: Weights | None
    unjudged: tuple[int, ...]


def fingerprint(rule: Rule) -> str:
    """Differs between rules that may decide differently."""
    return _checksum(*_parts(rule))


def write_rule(path: Path, rule: Rule) -> None:
    described, tensors = _parts(rule)
    metadata = {
        "version": FORMAT_VERSION,
        "rule": described,
        "checksum": _checksum(described, tensors),
    }
    with replacing(path, private=False) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read_rule(path: Path) -> Rule:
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
        described = _Described.model_validate_json(metadata["rule"])
        return Rule(**dict(described), probe=Probe(**tensors) if tensors else None)
    except (ValidationError, KeyError, TypeError):
        raise damaged from None


def _parts(rule: Rule) -> tuple[str, dict[str, np.ndarray]]:
    described = _Described.model_validate(rule, from_attributes=True).model_dump_json()
    tensors = asdict(rule.probe) if rule.probe else {}
    return described, {name: np.ascontiguousarray(it) for name, it in tensors.items()}


def _checksum(described: str, tensors: dict[str, np.ndarray]) -> str:
    hashed = sha256(described.encode())
    for name in sorted(tensors):
        hashed.update(tensors[name].tobytes())
    return hashed.hexdigest()


Integers: TypeAlias = NDArray[np.intp]


NO_LABEL = -1
