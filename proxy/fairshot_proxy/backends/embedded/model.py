"""A T5 model in int8, which scores answers or generates them, for a batch of prompts at a time.

A request never waits for others to arrive: only work that piles up while the model is busy is
batched. Padding can move an int8 score by 0.1 or more, so a prompt is padded by its own length,
alone or not. Neither half of the model uses float16, in which T5 overflows.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fairshot_core.errors import FairshotError, ModelError
from fairshot_core.pretrained import on_best_device
from fairshot_core.progress import Progress, no_progress
from fairshot_proxy.backends.embedded.conversion import converted_model
from fairshot_proxy.backends.embedded.decoding import (
    AnswerScorer,
    Generation,
    GenerationRequest,
    Sampling,
    generate,
)
from fairshot_proxy.backends.embedded.network import (
    Decoder,
    EncodedPrompts,
    Encoder,
    T5Tokenizer,
    TokenIds,
    has_cuda,
    padded_length,
    share_out_cpus,
)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


# Counted over the padded prompts and their answers.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 4096}
_PROMPTS_A_WORKER = 16

_models: dict[str, tuple[object, "EmbeddedModel"]] = {}
_loading = threading.Lock()


class EmbeddedModel:
    """A converted T5 model, loaded and ready to run.

    Safe from any thread. Each prompt is encoded once, and is never cut.

    Prompts share a batch only if their arrays have the same shapes as they would have alone, so a
    result depends on its own prompt and on nothing else.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self._vocabulary = T5Tokenizer(folder / "tokenizer.json")
            self._encoder = on_best_device(
                partial(self._load_encoder, folder),
                "The embedded model's encoder",
                has_cuda=has_cuda,
            )
            self._decoder = on_best_device(
                partial(self._load_decoder, folder),
                "The embedded model's decoder",
                has_cuda=has_cuda,
            )
        except FairshotError:
            raise
        # The tokenizers library raises plain Exception.
        except Exception as error:
            raise ModelError(f"Cannot load the converted model in {folder}: {error}") from error
        self._answers = lru_cache(maxsize=64)(
            partial(AnswerScorer, self._vocabulary, self._decoder)
        )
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
                _models[name] = stamp, cls(converted_model(name, progress=progress))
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

        def run(asked: Sequence[tuple[TokenIds, GenerationRequest]]) -> list[list[Generation]]:
            prompts, orders = zip(*asked, strict=True)
            return generate(self._decoder, self._vocabulary, self._read(prompts), orders)

        length, most = padded_length(prompt), sampling.max_tokens
        # A batch ends with its longest answer, which a request for a short one should not wait for.
        kind = ("generate", length, most, len(sampling.seeds))
        order = GenerationRequest(sampling)
        future = self._batcher.submit(run, (prompt, order), kind=kind, size=length + most)
        future.add_done_callback(lambda _: order.closed.set())
        return future

    def indistinguishable(self, answers: Sequence[str]) -> list[str]:
        """The answers that the model reads as the very same tokens as another of them."""
        encoded = [self.encode(answer) for answer in answers]
        counts = Counter(encoded)
        return [answer for answer, ids in zip(answers, encoded, strict=True) if counts[ids] > 1]

    def _read(self, prompts: Sequence[TokenIds]) -> EncodedPrompts:
        return self._decoder.begin(
            self._encoder.encode(prompts), [len(prompt) for prompt in prompts]
        )

    def _load_encoder(self, folder: Path, device: str) -> Encoder:
        encoder = Encoder(folder, device)
        if not np.isfinite(encoder.encode([self.encode("")])).all():
            raise ArithmeticError("it computed a value that is not finite")
        return encoder

    def _load_decoder(self, folder: Path, device: str) -> Decoder:
        decoder, empty = Decoder(folder, device), self.encode("")
        context = decoder.begin(self._encoder.encode([empty]), [len(empty)])
        AnswerScorer(self._vocabulary, decoder, [""]).probabilities(context)
        return decoder


def prompts_at_once() -> int:
    """How many requests are enough to fill every worker's batches."""
    return share_out_cpus()[0] * _PROMPTS_A_WORKER


@dataclass(frozen=True, slots=True)
class _QueuedCall:
    """One item that waits for its batch."""

    run: Callable[[Sequence[Any]], Sequence[Any]]
    item: object
    kind: Hashable
    size: int
    future: Future[Any]


class Batcher:
    """Runs waiting jobs together, in threads.

    The oldest job always goes next, and takes along others of its kind, up to a total size.
    """

    def __init__(self, *, workers: int, largest: int) -> None:
        self._workers = workers
        self._largest = largest
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="fairshot-model")
        self._waiting: dict[Future[Any], _QueuedCall] = {}
        self._lock = threading.Lock()

    def submit(
        self,
        run: Callable[[Sequence[_Item]], Sequence[_Result]],
        item: _Item,
        *,
        kind: Hashable,
        size: int,
    ) -> Future[_Result]:
        """Queue `item`, and return the future of its result.

        `run` gives a result for each item of a batch, and must suit every job of this `kind`.

        The future can be cancelled until it has its result. A job that still waits is never run.
        """
        future: Future[_Result] = Future()
        future.add_done_callback(self._forget)
        with self._lock:
            self._waiting[future] = _QueuedCall(run, item, kind, size, future)
        # A turn for every job, so none is left behind. A turn may find nothing more to do.
        self._threads.submit(self._take_turn)
        return future

    def _forget(self, future: Future[Any]) -> None:
        with self._lock:
            self._waiting.pop(future, None)

    def _take_turn(self) -> None:
        _run(self._next_batch())

    def _next_batch(self) -> list[_QueuedCall]:
        with self._lock:
            if not self._waiting:
                return []
            first = next(iter(self._waiting.values()))
            # More than its share would leave the other workers idle.
            share = math.ceil(len(self._waiting) / self._workers)
            most = max(1, min(share, self._largest // first.size))
            alike = [job for job in self._waiting.values() if job.kind == first.kind]
            return [self._waiting.pop(job.future) for job in alike[:most]]


def _run(jobs: Sequence[_QueuedCall]) -> None:
    batch = [job for job in jobs if not job.future.cancelled()]
    if not batch:
        return
    try:
        done = list(zip(batch, batch[0].run([job.item for job in batch]), strict=True))
    # A panic in a Rust library is no Exception, and its callers must not wait for ever.
    except BaseException as error:
        if len(batch) == 1:
            if batch[0].future.set_running_or_notify_cancel():
                batch[0].future.set_exception(error)
            return
    else:
        for job, result in done:
            if job.future.set_running_or_notify_cancel():
                job.future.set_result(result)
        return
    # Alone, only the job that is at fault fails.
    for job in batch:
        _run([job])
