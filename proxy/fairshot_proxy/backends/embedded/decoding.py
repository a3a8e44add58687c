"""The two ways to get an answer from the decoder: score given answers, or generate freely.

To be scored, the answers form a tree, with a node for each distinct beginning. The decoder takes
all the nodes at once, and each sees only its own ancestors, as it would if its answer were scored
alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Event

import numpy as np

from fairshot_proxy.backends.embedded.network import (
    UNSEEN,
    Decoder,
    EncodedPrompts,
    T5Tokenizer,
    TokenIds,
)

# Each node's output is as long as the vocabulary, so more answers than this make several trees.
_MAX_NODES = 256


class _Tree:
    """Answers that are scored together in one step of the decoder."""

    def __init__(self, decoder: Decoder, answers: Sequence[TokenIds]) -> None:
        self._decoder = decoder
        beginnings = sorted({prefix for answer in answers for prefix in _beginnings(answer)})
        node_of = {beginning: node for node, beginning in enumerate(beginnings)}
        self.tokens = np.array(
            [(decoder.start_token, *beginning)[-1] for beginning in beginnings], np.int64
        )
        self._distances = np.full((len(beginnings),) * 2, UNSEEN, dtype=np.int64)
        self._paths = {
            answer: [node_of[prefix] for prefix in _beginnings(answer)] for answer in answers
        }
        for path in self._paths.values():
            for depth, node in enumerate(path):
                self._distances[node, path[: depth + 1]] = range(depth, -1, -1)

    def log_likelihoods(self, context: EncodedPrompts) -> dict[TokenIds, list[float]]:
        """The log-likelihood of each answer, under each prompt."""
        tokens = np.tile(self.tokens, (len(context), 1))
        found, _ = self._decoder.step(context, tokens, self._distances)
        return {
            answer: [math.fsum(steps) for steps in found[:, path, answer].tolist()]
            for answer, path in self._paths.items()
        }


class AnswerScorer:
    """A closed set of answers. Each is scored with its `</s>`, so one may begin with another."""

    def __init__(self, vocabulary: T5Tokenizer, decoder: Decoder, texts: Sequence[str]) -> None:
        self._answers = [vocabulary.encode(text) for text in texts]
        # Sorted, so that the order in which the answers were given changes nothing.
        self._trees = [_Tree(decoder, part) for part in _split(sorted(set(self._answers)))]
        self.nodes = max(len(tree.tokens) for tree in self._trees)

    def probabilities(self, context: EncodedPrompts) -> list[list[float]]:
        """For each prompt, each answer's share of the answers' likelihood."""
        scores: dict[TokenIds, list[float]] = {}
        for tree in self._trees:
            scores |= tree.log_likelihoods(context)
        return [
            _shares(row) for row in zip(*(scores[answer] for answer in self._answers), strict=True)
        ]


@dataclass(frozen=True, slots=True)
class Sampling:
    """How to generate: the length, the randomness and the number of answers."""

    max_tokens: int
    temperature: float = 0.0
    """At 0, the likeliest token is always taken."""
    top_p: float = 1.0
    seeds: Sequence[int | None] = (None,)
    """One for each answer that is wanted. With None, it is not repeatable."""
    stops: Sequence[str] = ()
    """An answer ends before the first of these."""


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    """One caller's answers, which can take minutes to write."""

    sampling: Sampling
    closed: Event = field(default_factory=Event)
    """Set once nobody waits for them."""


@dataclass(frozen=True, slots=True)
class Generation:
    """One generated answer."""

    text: str
    tokens: int
    """How many tokens were generated, the closing `</s>` included."""
    finished: bool
    """False when `max_tokens` cut the text short."""


class _PartialAnswer:
    """An answer that is being generated. It has its own random numbers."""

    def __init__(self, vocabulary: T5Tokenizer, order: GenerationRequest, seed: int | None) -> None:
        self.ids: list[int] = []
        self._vocabulary = vocabulary
        self._sampling, self._closed = order.sampling, order.closed
        self._random = np.random.default_rng(seed)

    def extend(self, log_probabilities: np.ndarray) -> None:
        temperature, top_p = self._sampling.temperature, self._sampling.top_p
        # Dividing by a vanishing temperature would overflow.
        if temperature < 1e-5:
            self.ids.append(int(log_probabilities.argmax()))
            return
        ids = np.argsort(-log_probabilities, kind="stable")
        ranked = log_probabilities[ids].astype(np.float64)
        running = np.exp((ranked - ranked[0]) / temperature).cumsum()
        nucleus = running[np.searchsorted(running, top_p * running[-1])]
        self.ids.append(int(ids[np.searchsorted(running, self._random.random() * nucleus)]))

    def so_far(self) -> Generation:
        text = self._vocabulary.decode(self.ids)
        stops = [text.index(stop) for stop in self._sampling.stops if stop in text]
        finished = bool(stops) or self.ids[-1] == self._vocabulary.end_token
        return Generation(text[: min(stops, default=None)], len(self.ids), finished)

    def goes_on(self) -> bool:
        has_room = len(self.ids) < self._sampling.max_tokens
        return has_room and not self._closed.is_set() and not self.so_far().finished


def generate(
    decoder: Decoder,
    vocabulary: T5Tokenizer,
    context: EncodedPrompts,
    orders: Sequence[GenerationRequest],
) -> list[list[Generation]]:
    """Each prompt's answers. All of the prompts must want equally many."""
    drafts = [
        [_PartialAnswer(vocabulary, order, seed) for seed in order.sampling.seeds]
        for order in orders
    ]
    for one_of_each in zip(*drafts, strict=True):
        _write(decoder, context, one_of_each)
    return [[draft.so_far() for draft in own] for own in drafts]


def _beginnings(answer: TokenIds) -> list[TokenIds]:
    return [answer[:length] for length in range(len(answer))]


def _split(answers: Sequence[TokenIds]) -> list[list[TokenIds]]:
    parts: list[list[TokenIds]] = [[]]
    nodes: set[TokenIds] = set()
    for answer in answers:
        nodes.update(_beginnings(answer))
        if len(nodes) > _MAX_NODES and parts[-1]:
            parts.append([])
            nodes = set(_beginnings(answer))
        parts[-1].append(answer)
    return parts


def _shares(log_likelihoods: Sequence[float]) -> list[float]:
    best = max(log_likelihoods)
    weights = [math.exp(likelihood - best) for likelihood in log_likelihoods]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def _write(decoder: Decoder, context: EncodedPrompts, drafts: Sequence[_PartialAnswer]) -> None:
    while drafts:
        latest = [[draft.ids[-1] if draft.ids else decoder.start_token] for draft in drafts]
        distances = np.arange(len(drafts[0].ids), -1, -1, dtype=np.int64)[np.newaxis]
        found, context = decoder.step(context, np.array(latest, dtype=np.int64), distances)
        for draft, [log_probabilities] in zip(drafts, found, strict=True):
            draft.extend(log_probabilities)
        going_on = [row for row, draft in enumerate(drafts) if draft.goes_on()]
        drafts, context = [drafts[row] for row in going_on], context.only(going_on)
