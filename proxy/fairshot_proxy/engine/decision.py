"""The last two stages: reading the backend's answers, and deciding. Both run on a cache hit too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairshot_core.api import CacheResult, Choice, ClassifyRequest, Decision, Scores, Status
from fairshot_proxy.engine.lookup import cache_key
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, FilteredError, RefusedError
from fairshot_proxy.prompts.rewrite import LabelChange
from fairshot_proxy.wire import WIRES
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.strategies import ZERO_SHOT


@dataclass(slots=True)
class Reading:
    """One of the backend's answers, with the label and the scores that were read from it."""

    answer: Answer
    label: str | None
    scores: Scores | None


def read(setup: Setup, request: ClassifyRequest, result: Result) -> list[Reading]:
    """Read each choice of the response. A result that is an error has none."""
    if isinstance(response := result.outcome, ApiError):
        return []
    readings = []
    for answer in WIRES[request.route].answers(response.body):
        label = setup.read_label(answer, request.shape)
        scores = response.scores or (None if label is None else setup.reader.scores(answer, label))
        readings.append(Reading(answer, label, scores))
    return readings


def decide(
    setup: Setup,
    request: ClassifyRequest,
    result: Result,
    readings: Sequence[Reading],
    meter: Meter,
) -> Decision:
    """The backend's label stands, unless the task's rule has the evidence to weigh it against."""
    if isinstance(response := result.outcome, ApiError):
        decision = undecided(setup, request, response, meter, result.cache)
        return replace(decision, warnings=frozenset(result.warnings))

    evidence = response.evidence.get(setup.hash)
    weighed = [_apply_rule(setup, request, reading, evidence) for reading in readings]
    warnings = {*response.warnings, *result.warnings}
    if evidence and any(choice.label and not scores for choice, scores in weighed):
        warnings.add("rule_skipped")

    reading, (choice, rule_scores) = readings[0], weighed[0]
    unlabelled: Status = "filtered" if reading.answer.filtered else "unparsed"
    return Decision(
        status=unlabelled if choice.label is None else "ok",
        labels=None if choice.label is None else (choice.label,),
        scores=rule_scores or reading.scores,
        source="combined" if rule_scores else "backend",
        backend_label=reading.label,
        backend_scores=reading.scores,
        setup=setup.hash_with(response.backend),
        backend=response.backend,
        strategy=response.strategy,
        shots=response.shots,
        warnings=frozenset(warnings),
        cache=result.cache,
        cache_key=result.cache_key,
        usage=meter.usage,
        seconds=meter.seconds(),
        response=response,
        choices=[choice for choice, _ in weighed],
        backend_headers=result.headers,
    )


def undecided(
    setup: Setup,
    request: ClassifyRequest,
    error: BaseException,
    meter: Meter,
    cache: CacheResult,
) -> Decision:
    """The decision for a request that got no response, or whose caller did not wait for one."""
    status: Status = "refused" if isinstance(error, RefusedError) else "error"
    strategy = setup.plan(request.groups).strategy
    if isinstance(error, FilteredError):
        status, strategy = "filtered", ZERO_SHOT  # The last attempt was without shots.
    return Decision(
        status=status,
        setup=setup.hash,
        backend=setup.backends[0].name,
        strategy=strategy,
        cache=cache,
        cache_key=cache_key(setup, request),
        usage=meter.usage,
        seconds=meter.seconds(),
        error=error,
    )


def _apply_rule(
    setup: Setup,
    request: ClassifyRequest,
    reading: Reading,
    evidence: Sequence[Sequence[float]] | None,
) -> tuple[Choice, Scores | None]:
    """One choice as the rule leaves it, and the rule's scores.

    There are no scores if the rule does not apply, or if its label cannot be written into the
    answer. Whatever is sent must read as the label that is reported.
    """
    answer, label, shape = reading.answer, reading.label, request.shape
    unchanged = Choice(answer.text, answer.tool_call, label)
    if setup.rule is None or not evidence or label is None:
        return unchanged, None
    scores = setup.rule.probabilities(label, reading.scores, evidence)
    allowed = [other for other in scores if shape is None or shape.allows(other)]
    best = max([label, *allowed], key=scores.__getitem__)
    if best == label:
        return unchanged, scores
    change = LabelChange(setup.vocabulary, shape, request.text, label, best, scores)
    for text in change.rewrites(answer.text):
        if setup.read_label(replace(answer, text=text, cut_off=False, repeats=()), shape) == best:
            return Choice(answer.text, answer.tool_call, best, text), scores
    return unchanged, None
