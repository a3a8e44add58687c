"""The last stages: reading the backend's answers, and deciding. They run on a cache hit too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fairshot_core.api import CacheResult, Choice, ClassifyRequest, Decision, Outcome, Scores
from fairshot_proxy.engine.lookup import cache_key
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, FilteredError, RefusedError
from fairshot_proxy.prompts.rewrite import LabelChange, SetChange, new_answer
from fairshot_proxy.prompts.sets import SetReader
from fairshot_proxy.prompts.shapes import SetShape
from fairshot_proxy.wire import WIRES
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.decision.rule import BackendAnswer
from fairshot_selectors.strategies import ZERO_SHOT


@dataclass(slots=True)
class Reading:
    """One of the backend's answers, with the label and the scores that were read from it."""

    answer: Answer
    label: str | None
    scores: Scores | None
    mentions: Sequence[str]


class _Weighed(NamedTuple):
    """A choice, with the rule's scores and its confidence in the choice's label, if it applies."""

    choice: Choice
    scores: Scores | None = None
    confidence: float | None = None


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
    warnings = {*response.warnings, *result.warnings, *setup.warnings}
    if any(each.scores and each.choice.source == "backend" for each in weighed):
        warnings.add("rule_skipped")

    reading, (choice, rule_scores, confidence) = readings[0], weighed[0]
    by_rule = choice.source != "backend"
    unread: Outcome = "filtered" if reading.answer.filtered else "unparsed"
    return Decision(
        outcome=unread if reading.label is None else "ok",
        labels=setup.labels_in(choice.label),
        multi_label=setup.task.multi_label,
        scores=rule_scores if by_rule else reading.scores,
        confidence=confidence,
        unsure=is_unsure(setup, choice.label, confidence),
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
        choices=[each.choice for each in weighed],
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
    outcome: Outcome = "refused" if isinstance(error, RefusedError) else "error"
    strategy = setup.plan(request.groups).strategy
    if isinstance(error, FilteredError):
        outcome, strategy = "filtered", ZERO_SHOT  # The last attempt was without shots.
    return Decision(
        outcome=outcome,
        multi_label=setup.task.multi_label,
        setup=setup.hash,
        backend=setup.backends[0].name,
        strategy=strategy,
        cache=cache,
        cache_key=cache_key(setup, request),
        usage=meter.usage,
        seconds=meter.seconds(),
        error=error,
    )


def is_unsure(setup: Setup, label: str | None, confidence: float | None) -> bool:
    """Whether a person should look. A label that has no confidence is not known to be sure."""
    least = setup.task.unsure_below
    return label is not None and bool(least and (confidence is None or confidence < least))


def filled_in(
    setup: Setup, request: ClassifyRequest, choice: Choice, label: str, confidence: float
) -> Choice | None:
    """`choice` with a new answer for `label`, or None if none can be written."""
    if request.label_only:
        return replace(choice, label=label, source="pool")
    shape = request.shape
    calls_tool = bool(shape and shape.tool)
    if choice.is_tool_call and not calls_tool:  # The application awaits that call.
        return None
    text = new_answer(setup.vocabulary, shape, label, confidence)
    if text is None or setup.read_label(Answer(text, calls_tool), shape) != label:
        return None
    return replace(choice, is_tool_call=calls_tool, label=label, source="pool", replacement=text)


def likeliest(
    setup: Setup, request: ClassifyRequest, scores: Scores, first: str | None = None
) -> str | None:
    """The likeliest label that the request's shape allows. `first` wins a tie.

    On a multi-label task it is the cell of the labels that reach one half.
    """
    shape = request.shape
    if setup.task.multi_label:
        wanted = filter(shape.has_place_for, scores) if isinstance(shape, SetShape) else scores
        cell = setup.vocabulary.space.join(label for label in wanted if scores[label] >= 0.5)
        return cell if shape is None or shape.allows(cell) else None
    allowed = [label for label in scores if shape is None or shape.allows(label)]
    return max([first, *allowed] if first else allowed, key=scores.__getitem__, default=None)


def _apply_rule(
    setup: Setup,
    request: ClassifyRequest,
    reading: Reading,
    evidence: Sequence[Sequence[float]] | None,
) -> _Weighed:
    """One choice as the rule leaves it.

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
        some = likeliest(setup, request, dict.fromkeys(setup.vocabulary.labels, 0))
        fillable = some is not None and bool(filled_in(setup, request, choice, some, 1))
        choice = replace(choice, fillable=fillable)
    rule, said = setup.rule, BackendAnswer(label, reading.scores, reading.mentions)
    if rule is None or not evidence or answer.refused or answer.filtered:
        return _Weighed(choice)
    scores = rule.probabilities(said, evidence)
    if scores is None or (best := likeliest(setup, request, scores, label)) is None:
        return _Weighed(choice)

    confidence = rule.confidence(said, scores, best)
    if label is None:
        filled = filled_in(setup, request, choice, best, confidence)
        return _Weighed(filled, scores, confidence) if filled else _Weighed(choice, scores)
    if best == label or request.label_only:
        return _Weighed(replace(choice, label=best, source="combined"), scores, confidence)
    terms = setup.vocabulary, shape, request.text, label, best, scores
    change = LabelChange(*terms)
    if isinstance(setup.reader, SetReader):
        change = SetChange(*terms, setup.reader, confidence)
    for text in change.rewrites(answer.text):
        if setup.read_label(replace(answer, text=text, cut_off=False, repeats=()), shape) == best:
            changed = replace(choice, label=best, source="combined", replacement=text)
            return _Weighed(changed, scores, confidence)
    return _Weighed(choice, scores, rule.confidence(said, scores, label))
