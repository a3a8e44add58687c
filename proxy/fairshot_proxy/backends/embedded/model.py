"""A T5 model in int8: the likelihood of given answers, or free generation."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from fairshot_core.errors import FairshotError, ModelError
from fairshot_core.pretrained import on_best_device
from fairshot_core.progress import Progress, no_progress
from fairshot_proxy.backends.embedded.batching import Batcher
from fairshot_proxy.backends.embedded.conversion.store import converted
from fairshot_proxy.backends.embedded.decoder import Context, Decoder
from fairshot_proxy.backends.embedded.encoder import Encoder, padded_length
from fairshot_proxy.backends.embedded.generation import Generation, Order, Sampling, generate
from fairshot_proxy.backends.embedded.hardware import has_cuda, share_out_cpus
from fairshot_proxy.backends.embedded.likelihood import Answers
from fairshot_proxy.backends.embedded.vocabulary import TokenIds, Vocabulary

# Counted over the padded prompts and their answers.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 4096}
_PROMPTS_A_WORKER = 16

_models: dict[str, tuple[object, "EmbeddedModel"]] = {}
_loading = threading.Lock()


class EmbeddedModel:
    """Safe from any thread. Each prompt is encoded once, and is never cut.

    Prompts share a batch only if their arrays have the same shapes as they would have alone, so a
    result depends on its own prompt and on nothing else.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self._vocabulary = Vocabulary(folder / "tokenizer.json")
            self._encoder = on_best_device(
                partial(self._tried_encoder, folder),
                "The embedded model's encoder",
                has_cuda=has_cuda,
            )
            self._decoder = on_best_device(
                partial(self._tried_decoder, folder),
                "The embedded model's decoder",
                has_cuda=has_cuda,
            )
        except FairshotError:
            raise
        # The tokenizers library raises plain Exception.
        except Exception as error:
            raise ModelError(f"Cannot load the converted model in {folder}: {error}") from error
        self._answers = lru_cache(maxsize=64)(partial(Answers, self._vocabulary, self._decoder))
        largest = _BATCH_TOKENS[self._encoder.device]
        self._batcher = Batcher(workers=share_out_cpus()[0], largest=largest)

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

    def encode(self, text: str) -> TokenIds:
        """`text` as the model reads it, the closing `</s>` included."""
        return self._vocabulary.encode(text)

    def probabilities(self, prompt: TokenIds, answers: Sequence[str]) -> Future[list[float]]:
        """Each answer's share of the answers' likelihood."""
        length, known = padded_length(prompt), self._answers(tuple(answers))

        def run(prompts: Sequence[TokenIds]) -> list[list[float]]:
            return known.probabilities(self._read(prompts))

        kind = ("probabilities", length, *answers)
        return self._batcher.submit(run, prompt, kind=kind, size=length + known.nodes)

    def generate(self, prompt: TokenIds, sampling: Sampling) -> Future[list[Generation]]:
        """A free answer for each of `sampling.seeds`. Cancelling the future ends the writing."""

        def run(asked: Sequence[tuple[TokenIds, Order]]) -> list[list[Generation]]:
            prompts, orders = zip(*asked, strict=True)
            return generate(self._decoder, self._vocabulary, self._read(prompts), orders)

        length, most = padded_length(prompt), sampling.max_tokens
        # A batch ends with its longest answer, which a request for a short one should not wait for.
        kind = ("generate", length, most, len(sampling.seeds))
        order = Order(sampling)
        future = self._batcher.submit(run, (prompt, order), kind=kind, size=length + most)
        future.add_done_callback(lambda _: order.closed.set())
        return future

    def indistinguishable(self, answers: Sequence[str]) -> list[str]:
        """The answers that the model reads as the very same tokens as another of them."""
        encoded = [self.encode(answer) for answer in answers]
        counts = Counter(encoded)
        return [answer for answer, ids in zip(answers, encoded, strict=True) if counts[ids] > 1]

    def _read(self, prompts: Sequence[TokenIds]) -> Context:
        return self._decoder.begin(self._encoder.encode(prompts), [len(it) for it in prompts])

    def _tried_encoder(self, folder: Path, device: str) -> Encoder:
        encoder = Encoder(folder, device)
        if not np.isfinite(encoder.encode([self.encode("")])).all():
            raise ArithmeticError("it computed a value that is not finite")
        return encoder

    def _tried_decoder(self, folder: Path, device: str) -> Decoder:
        decoder, empty = Decoder(folder, device), self.encode("")
        context = decoder.begin(self._encoder.encode([empty]), [len(empty)])
        Answers(self._vocabulary, decoder, [""]).probabilities(context)
        return decoder


def prompts_at_once() -> int:
    """How many requests are enough to fill every worker's batches."""
    return share_out_cpus()[0] * _PROMPTS_A_WORKER
