"""The last stages: reading the backend's answers, and deciding. They run on a cache hit too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairshot_core.api import CacheResult, Choice, ClassifyRequest, Decision, Scores, Status
from fairshot_proxy.engine.lookup import cache_key
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, FilteredError, RefusedError
from fairshot_proxy.payloads import as_count
from fairshot_proxy.prompts.rewrite import LabelChange, new_answer
from fairshot_proxy.wire import WIRES
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.decision.rule import BackendAnswer
from fairshot_selectors.strategies import ZERO_SHOT

_MAX_CHOICES = 128  # As at OpenAI.


@dataclass(slots=True)
class Reading:
    """One of the backend's answers, with the label and the scores that were read from it."""

    answer: Answer
    label: str | None
    scores: Scores | None
    mentions: Sequence[str]


def read(setup: Setup, request: ClassifyRequest, result: Result) -> list[Reading]:
    """Read each choice of the response. A result that is an error has none."""
    if isinstance(response := result.outcome, ApiError):
        return []
    readings = []
    for answer in WIRES[request.route].answers(response.body):
        label = setup.read_label(answer, request.shape)
        scores = response.scores or (None if label is None else setup.reader.scores(answer, label))
        mentions = setup.reader.mentions(answer) if setup.rule or request.replay else ()
        readings.append(Reading(answer, label, scores, mentions))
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
    if any(scores and choice.source == "backend" for choice, scores in weighed):
        warnings.add("rule_skipped")
    if setup.rule_is_stale:
        warnings.add("rule_stale")

    reading, (choice, rule_scores) = readings[0], weighed[0]
    by_rule = choice.source != "backend"
    unread: Status = "filtered" if reading.answer.filtered else "unparsed"
    return Decision(
        status=unread if reading.label is None else "ok",
        labels=None if choice.label is None else (choice.label,),
        scores=rule_scores if by_rule else reading.scores,
        source=choice.source,
        by_rule=by_rule,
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


def falls_to_pool(setup: Setup, request: ClassifyRequest, decision: Decision) -> bool:
    """Whether the task's `on_error` has the pool model answer in the backend's place.

    An error that the caller or the operator must put right, such as a bad key, is not hidden. Nor
    is a replay's failed call, since a measurement must not mix in an outage.
    """
    if setup.task.on_error != "pool" or decision.label is not None:
        return False
    if isinstance(error := decision.error, ApiError):
        return isinstance(error, FilteredError) or (error.transient and not request.replay)
    return decision.choices[0].filtered or decision.choices[0].refused


def decide_by_pool(
    setup: Setup, request: ClassifyRequest, decision: Decision, scores: Scores | None
) -> Decision:
    """`decision` with the pool model's label, if an answer with it can be written."""
    first, *others = decision.choices or [Choice("", False, None)]
    if scores is None or (choice := _filled_in(setup, request, first, scores)) is None:
        return decision
    failed = decision.failed
    if decision.response is None:  # The caller still gets as many choices as it asked for.
        others = [choice] * (min(as_count(request.body.get("n")), _MAX_CHOICES) - 1)
    return replace(
        decision,
        status="ok" if failed else decision.status,
        labels=(choice.label,) if choice.label else None,
        scores=scores,
        source="pool",
        warnings=decision.warnings | {"backend_failed"} if failed else decision.warnings,
        choices=[choice, *others],
        error=None,
    )


def _apply_rule(
    setup: Setup,
    request: ClassifyRequest,
    reading: Reading,
    evidence: Sequence[Sequence[float]] | None,
) -> tuple[Choice, Scores | None]:
    """One choice as the rule leaves it, and the rule's scores if it applies.

    The choice stays the backend's if the rule's label cannot be written into the answer: whatever
    is sent must read as the label that is reported. A block or a refusal is never filled in, since
    the likeliest label of such a text is not to be taken for a verdict that it is safe.
    """
    answer, label, shape = reading.answer, reading.label, request.shape
    choice = Choice(
        answer.text,
        answer.tool_call,
        label,
        mentions=reading.mentions,
        refused=answer.refused,
        filtered=answer.filtered,
    )
    if request.replay and label is None:
        even = dict.fromkeys(setup.vocabulary.labels, 0.5)
        choice = replace(choice, fillable=_filled_in(setup, request, choice, even) is not None)
    if setup.rule is None or not evidence or answer.refused or answer.filtered:
        return choice, None
    said = BackendAnswer(label, reading.scores, reading.mentions)
    if (scores := setup.rule.probabilities(said, evidence)) is None:
        return choice, None
    if label is None:
        return _filled_in(setup, request, choice, scores) or choice, scores

    best = max([label, *_allowed(request, scores)], key=scores.__getitem__)
    if best == label:
        return replace(choice, source="combined"), scores
    change = LabelChange(setup.vocabulary, shape, request.text, label, best, scores)
    for text in change.rewrites(answer.text):
        if setup.read_label(replace(answer, text=text, cut_off=False, repeats=()), shape) == best:
            return replace(choice, label=best, source="combined", replacement=text), scores
    return choice, scores


def _filled_in(
    setup: Setup, request: ClassifyRequest, choice: Choice, scores: Scores
) -> Choice | None:
    """`choice` with a new answer for the likeliest label, or None if none can be written."""
    shape, allowed = request.shape, _allowed(request, scores)
    calls_tool = bool(shape and shape.tool)
    if not allowed or (choice.is_tool_call and not calls_tool):  # The application awaits that call.
        return None
    best = max(allowed, key=scores.__getitem__)
    text = new_answer(setup.vocabulary, shape, best, scores[best])
    if text is None or setup.read_label(Answer(text, calls_tool), shape) != best:
        return None
    return replace(choice, is_tool_call=calls_tool, label=best, source="pool", replacement=text)


def _allowed(request: ClassifyRequest, scores: Scores) -> list[str]:
    return [label for label in scores if request.shape is None or request.shape.allows(label)]
