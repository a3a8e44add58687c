"""A T5 model on CTranslate2: the likelihood of given answers, or free generation."""

import math
import os
import secrets
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairshot_core.errors import ModelError
from fairshot_core.progress import Progress, no_progress
from fairshot_proxy.backends.embedded.conversion import converted
from fairshot_proxy.backends.embedded.likelihood import Likelihoods
from fairshot_proxy.backends.embedded.vocabulary import Vocabulary

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

_models: dict[str, tuple[object, "EmbeddedModel"]] = {}
_loading = threading.Lock()
# CTranslate2 has one random seed for the whole process.
_sampling = threading.Lock()


@dataclass(frozen=True)
class Generation:
    text: str
    tokens: int
    """How many tokens were generated, the closing `</s>` included."""
    finished: bool
    """False when `max_tokens` cut the text short."""


class EmbeddedModel:
    """Every call blocks, and is safe from any thread.

    Prompts are never cut, and never batched together, so a result depends on its own prompt alone.
    """

    def __init__(self, folder: Path) -> None:
        import ctranslate2

        at_once, threads_each = _share_out(_usable_cpus())
        try:
            self._vocabulary = Vocabulary(folder / "tokenizer.json")
            self._translator = ctranslate2.Translator(
                str(folder), inter_threads=at_once, intra_threads=threads_each
            )
        # The tokenizers library raises plain Exception.
        except Exception as error:
            raise ModelError(
                f"Cannot load the model in {folder}: {error}. The folder must hold a T5 model "
                "in CTranslate2's format, and its tokenizer.json."
            ) from error

    @classmethod
    def load(
        cls, name: str, *, stamp: object = None, progress: Progress = no_progress
    ) -> "EmbeddedModel":
        """The process's one instance of a hub model or a folder, converted first if need be.

        It is loaded again when `stamp`, which describes a folder's files, is not the last one.
        """
        with _loading:
            if name not in _models or _models[name][0] != stamp:
                _models[name] = stamp, cls(converted(name, progress=progress))
            return _models[name][1]

    def count_tokens(self, text: str) -> int:
        """The length of `text` as the model reads it, the closing `</s>` included."""
        return len(self._vocabulary.encode(text))

    def probabilities(self, prompt: str, answers: Sequence[str]) -> list[float]:
        """Each answer's share of the answers' likelihood.

        Against scoring every answer in full, the likeliest answer is the same, and no probability
        is off by more than `likelihood.TOLERANCE`.
        """
        likelihoods = Likelihoods(
            self._translator, self._vocabulary, self._vocabulary.encode(prompt)
        )
        scores = likelihoods.of([tuple(self._vocabulary.encode(answer)) for answer in answers])
        best = max(scores)
        weights = [math.exp(score - best) for score in scores]
        total = math.fsum(weights)
        return [weight / total for weight in weights]

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int,
        temperature: float,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Generation:
        """Answer freely: greedily at temperature 0, and otherwise by sampling."""
        import ctranslate2

        # Logits divided by a vanishing temperature would overflow.
        if temperature < 1e-5 or top_p == 0:
            return self._generate(prompt, max_tokens)
        with _sampling:
            # The largest 32-bit seed stands for "none" there.
            ctranslate2.set_random_seed(
                (secrets.randbits(32) if seed is None else seed) % (2**32 - 1)
            )
            return self._generate(
                prompt,
                max_tokens,
                sampling_topk=0,
                sampling_topp=top_p,
                sampling_temperature=temperature,
            )

    def indistinguishable(self, answers: Sequence[str]) -> list[str]:
        """The answers that the model reads as the very same tokens as another of them."""
        encoded = [tuple(self._vocabulary.encode(answer)) for answer in answers]
        counts = Counter(encoded)
        return [answer for answer, ids in zip(answers, encoded, strict=True) if counts[ids] > 1]

    def _generate(self, prompt: str, max_tokens: int, **sampling: Any) -> Generation:
        source = self._vocabulary.tokens(self._vocabulary.encode(prompt))
        [result] = self._translator.translate_batch(
            [source],
            beam_size=1,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=max_tokens,
            return_end_token=True,
            **sampling,
        )
        [tokens] = result.hypotheses
        return Generation(self._vocabulary.decode(tokens), len(tokens), tokens[-1] == "</s>")


def prompts_at_once() -> int:
    return _share_out(_usable_cpus())[0]


def _usable_cpus() -> int:
    """The CPUs that this process may run on, or fewer if its container has a quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # The file is missing outside Linux, and says "max" where there is no quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus


def _share_out(cpus: int) -> tuple[int, int]:
    """How many prompts run at once, and on how many threads each.

    Prompts side by side scale better than threads within one, which wait for each other.
    """
    threads_each = max(1, min(4, cpus // 2))
    return cpus // threads_each, threads_each
