"""The exact likelihood of each of many answers to prompts that were encoded once.

The answers form a tree, with a node for each distinct beginning. The decoder takes all the nodes at
once, and each of them sees only its own ancestors, as it would if its answer were scored alone.
"""

import math
from collections.abc import Sequence

import numpy as np

from fairshot_proxy.backends.embedded.decoder import UNSEEN, Context, Decoder
from fairshot_proxy.backends.embedded.vocabulary import TokenIds, Vocabulary

# Each node's output is as long as the vocabulary, so more answers than this make several trees.
_MOST_NODES = 256


class _Tree:
    def __init__(self, decoder: Decoder, answers: Sequence[TokenIds]) -> None:
        self._decoder = decoder
        beginnings = sorted({it for answer in answers for it in _beginnings(answer)})
        node_of = {beginning: node for node, beginning in enumerate(beginnings)}
        self.tokens = np.array([(decoder.start_token, *it)[-1] for it in beginnings], np.int64)
        self._distances = np.full((len(beginnings),) * 2, UNSEEN, dtype=np.int64)
        self._paths = {answer: [node_of[it] for it in _beginnings(answer)] for answer in answers}
        for path in self._paths.values():
            for depth, node in enumerate(path):
                self._distances[node, path[: depth + 1]] = range(depth, -1, -1)

    def log_likelihoods(self, context: Context) -> dict[TokenIds, list[float]]:
        """Of each answer, under each prompt."""
        tokens = np.tile(self.tokens, (len(context), 1))
        found, _ = self._decoder.step(context, tokens, self._distances)
        return {
            answer: [math.fsum(steps) for steps in found[:, path, answer].tolist()]
            for answer, path in self._paths.items()
        }


class Answers:
    """A closed set of answers. Each is scored with its `</s>`, so one may begin with another."""

    def __init__(self, vocabulary: Vocabulary, decoder: Decoder, texts: Sequence[str]) -> None:
        self._answers = [vocabulary.encode(text) for text in texts]
        # Sorted, so that the order in which the answers were given changes nothing.
        self._trees = [_Tree(decoder, part) for part in _split(sorted(set(self._answers)))]
        self.nodes = max(len(tree.tokens) for tree in self._trees)

    def probabilities(self, context: Context) -> list[list[float]]:
        """For each prompt, each answer's share of the answers' likelihood."""
        scores: dict[TokenIds, list[float]] = {}
        for tree in self._trees:
            scores |= tree.log_likelihoods(context)
        return [_shares(row) for row in zip(*(scores[it] for it in self._answers), strict=True)]


def _beginnings(answer: TokenIds) -> list[TokenIds]:
    return [answer[:length] for length in range(len(answer))]


def _split(answers: Sequence[TokenIds]) -> list[list[TokenIds]]:
    parts: list[list[TokenIds]] = [[]]
    nodes: set[TokenIds] = set()
    for answer in answers:
        nodes.update(_beginnings(answer))
        if len(nodes) > _MOST_NODES and parts[-1]:
            parts.append([])
            nodes = set(_beginnings(answer))
        parts[-1].append(answer)
    return parts


def _shares(log_likelihoods: Sequence[float]) -> list[float]:
    best = max(log_likelihoods)
    weights = [math.exp(it - best) for it in log_likelihoods]
    total = math.fsum(weights)
    return [weight / total for weight in weights]
