"""How likely each of many answers is, in few passes of the encoder.

The encoder is nearly all of the cost, and CTranslate2's `score_batch` runs it once per answer.
Here one beam search scores the likely answers together, and usually leaves so little likelihood
unaccounted for that the rest cannot matter. Otherwise they are settled by branch and bound:
following one answer token by token also shows how likely every turning off its path is, and the
answers that begin alike are together no likelier than that beginning.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fairshot_proxy.backends.embedded.vocabulary import Vocabulary

TokenIds: TypeAlias = tuple[int, ...]

# Answers go unscored only if together they have less than this share of the best one's likelihood.
TOLERANCE = 0.01
_BEAM_SIZE = 16
_ROUNDING = 1e-6


class Likelihoods:
    """The log-likelihoods of answers to one prompt. Each answer ends in `</s>`."""

    def __init__(self, translator: Any, vocabulary: Vocabulary, prompt: Sequence[int]) -> None:
        self._translator = translator
        self._vocabulary = vocabulary
        self._source = vocabulary.tokens(prompt)

    def of(self, answers: Sequence[TokenIds]) -> list[float]:
        """Exact for every answer that has a chance. The others get a small estimate."""
        # Sorted, so that the order in which the answers were given changes nothing.
        distinct = sorted(set(answers))
        found = self._beam_search(max(map(len, distinct)))
        spelled = {answer: tuple(self._vocabulary.tokens(answer)) for answer in distinct}
        known = {answer: found[tokens] for answer, tokens in spelled.items() if tokens in found}
        # No two of the beam's findings overlap, so all else shares what they leave.
        known[()] = math.log(max(1 - math.fsum(map(math.exp, found.values())), _ROUNDING))
        while True:
            branches = _unscored_by_beginning(distinct, known)
            best = max(known.get(answer, -math.inf) for answer in distinct)
            unscored = np.logaddexp.reduce([known[beginning] for beginning in branches])
            if not branches or min(unscored, known[()]) < best + math.log(TOLERANCE):
                break
            path = branches[max(branches, key=known.__getitem__)][0]
            known = _beginnings_seen(path, self._follow(path), distinct) | known
        for beginning, branch in branches.items():
            even_share = min(known[beginning], known[()]) - math.log(len(branch))
            known |= dict.fromkeys(branch, min(even_share, *found.values()))
        return [known[answer] for answer in answers]

    def _beam_search(self, length: int) -> dict[tuple[str, ...], float]:
        result = self._translate(
            beam_size=_BEAM_SIZE,
            num_hypotheses=_BEAM_SIZE,
            max_decoding_length=length,
            length_penalty=0,
            return_scores=True,
            return_end_token=True,
        )
        return dict(zip(map(tuple, result.hypotheses), result.scores, strict=True))

    def _follow(self, path: TokenIds) -> np.ndarray:
        """The log-probability of every token of the vocabulary, at each step of `path`."""
        result = self._translate(
            target_prefix=[self._vocabulary.tokens(path[:-1])],
            beam_size=1,
            max_decoding_length=len(path),
            return_logits_vocab=True,
        )
        logits = np.array([np.asarray(step) for step in result.logits[0]], dtype=np.float64)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits

    def _translate(self, **options: Any) -> Any:
        [result] = self._translator.translate_batch(
            [self._source], max_input_length=0, min_decoding_length=0, **options
        )
        return result


def _unscored_by_beginning(
    answers: Sequence[TokenIds], known: dict[TokenIds, float]
) -> dict[TokenIds, list[TokenIds]]:
    """The answers without a score, each under its longest beginning that has one."""
    branches = defaultdict(list)
    for answer in answers:
        if answer not in known:
            length = max(length for length in range(len(answer)) if answer[:length] in known)
            branches[answer[:length]].append(answer)
    return branches


def _beginnings_seen(
    path: TokenIds, steps: np.ndarray, answers: Sequence[TokenIds]
) -> dict[TokenIds, float]:
    """The log-likelihood of each answer's beginnings, up to its first token that is off `path`."""
    seen = {}
    for answer in answers:
        total = 0.0
        for position, (token, followed) in enumerate(zip(answer, path, strict=False)):
            total += float(steps[position, token])
            seen[answer[: position + 1]] = total
            if token != followed:
                break
    return seen
