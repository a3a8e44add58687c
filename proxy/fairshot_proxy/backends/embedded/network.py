"""The three parts of a converted T5 model: its tokenizer, its encoder and its decoder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from tokenizers import Tokenizer

from fairshot_core.pretrained import open_session, usable_cpus

TokenIds: TypeAlias = tuple[int, ...]


_LENGTH_STEP = 32


UNSEEN = -1
"""The distance to a token that another may not attend to."""


class T5Tokenizer:
    """A model's tokenizer, under which no text can spell a control token such as `</s>`."""

    def __init__(self, tokenizer_file: Path) -> None:
        description = tokenizer_file.read_text(encoding="utf-8")
        self._tokenizer = Tokenizer.from_str(description)
        self._text_reader = _without_control_tokens(description)
        self.end_token = self.encode("")[-1]

    def encode(self, text: str) -> TokenIds:
        """All of the text's token ids, and then that of `</s>`."""
        # JSON can carry a lone surrogate, which the tokenizer refuses.
        readable = text.encode("utf-8", "replace").decode("utf-8")
        # T5 was trained on stripped texts; a trailing space would become a token of its own.
        return tuple(self._text_reader.encode(readable.strip()).ids)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of generated tokens, without the control tokens."""
        return str(self._tokenizer.decode(ids)).strip()


class Encoder:
    """T5's encoder, on CTranslate2. It reads the prompt, which is most of a request's cost."""

    def __init__(self, folder: Path, device: str) -> None:
        import ctranslate2

        at_once, threads_each = share_out_cpus()
        # T5's activations overflow in float16, and bfloat16 is too coarse for its scores.
        has_int8 = "int8_float32" in ctranslate2.get_supported_compute_types(device)
        self.device = device
        self._encoder = ctranslate2.Encoder(
            str(folder),
            device=device,
            compute_type="int8_float32" if has_int8 else "float32",
            inter_threads=at_once if device == "cpu" else 1,
            intra_threads=threads_each,
        )

    def encode(self, prompts: Sequence[TokenIds]) -> np.ndarray:
        """A vector for each prompt and position, and zeros for the padding."""
        from ctranslate2 import Device, StorageView

        lengths = np.array([len(prompt) for prompt in prompts], dtype=np.int32)
        ids = np.zeros((len(prompts), max(map(padded_length, prompts))), dtype=np.int32)
        for row, prompt in zip(ids, prompts, strict=True):
            row[: len(prompt)] = prompt
        output = self._encoder.forward_batch(*map(StorageView.from_array, (ids, lengths)))
        encoded = np.array(output.last_hidden_state.to_device(Device.cpu))
        encoded[np.arange(ids.shape[1]) >= lengths[:, np.newaxis]] = 0
        return encoded


@dataclass(frozen=True, slots=True)
class EncodedPrompts:
    """What the decoder attends to: prompts and the tokens so far, with a row for each prompt."""

    arrays: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.arrays["padding"])

    def only(self, rows: Sequence[int]) -> "EncodedPrompts":
        if len(rows) == len(self):
            return self
        return EncodedPrompts({name: array[rows] for name, array in self.arrays.items()})


class Decoder:
    """T5's decoder, on ONNX Runtime. It can return to an encoded prompt as often as need be."""

    def __init__(self, folder: Path, device: str) -> None:
        _, threads = share_out_cpus()
        self._prompt = open_session(folder / f"prompt.{device}.onnx", device, threads=threads)
        self._step = open_session(folder / f"step.{device}.onnx", device, threads=threads)
        self.start_token = int(self._step.get_modelmeta().custom_metadata_map["start_token"])
        self._past = {
            node.name: node.shape for node in self._step.get_inputs() if "past" in node.shape
        }

    def begin(self, encoded: np.ndarray, lengths: Sequence[int]) -> EncodedPrompts:
        is_padding = np.arange(encoded.shape[1]) >= np.reshape(lengths, (-1, 1, 1, 1))
        arrays = _run(self._prompt, {"encoded": encoded})
        arrays["padding"] = np.where(is_padding, np.float32(-1e30), np.float32(0))
        for name, (_, heads, _, size) in self._past.items():
            arrays[name] = np.zeros((len(lengths), heads, 0, size), dtype=np.float32)
        return EncodedPrompts(arrays)

    def step(
        self, context: EncodedPrompts, tokens: np.ndarray, distances: np.ndarray
    ) -> tuple[np.ndarray, EncodedPrompts]:
        """For each prompt and each of its `tokens`, the log-probabilities of the next one.

        `distances[i, j]` is how far token `j` lies before the new token `i`. It counts through the
        context's tokens, and then through the new ones. The context that is returned holds both.
        """
        found = _run(self._step, context.arrays | {"tokens": tokens, "distances": distances})
        log_probabilities = found["log_probabilities"]
        if not np.isfinite(log_probabilities).all():
            raise ArithmeticError("The embedded model computed a value that is not finite.")
        seen = {name: found[name.replace("past", "seen", 1)] for name in self._past}
        return log_probabilities, EncodedPrompts(context.arrays | seen)


def has_cuda() -> bool:
    """Whether there is a GPU to try."""
    import ctranslate2

    return bool(ctranslate2.get_cuda_device_count())


def share_out_cpus() -> tuple[int, int]:
    """How many batches run at once, and on how many threads each.

    Batches side by side scale better than threads within one, which wait for each other.
    """
    cpus = usable_cpus()
    threads_each = max(1, min(4, cpus // 2))
    return cpus // threads_each, threads_each


def padded_length(prompt: TokenIds) -> int:
    """The length that `prompt` is padded to. Only prompts with the same one share a batch."""
    return len(prompt) + -len(prompt) % _LENGTH_STEP


def _without_control_tokens(description: str) -> Tokenizer:
    """The same tokenizer with the same ids, but with its control tokens out of a text's reach.

    `encode_special_tokens` alone is not enough, since T5's control tokens are also ordinary pieces
    of its Unigram model. No piece with a space in it can match: spaces have become `▁` by then.
    """
    parts = json.loads(description)
    controls = {token["content"] for token in parts["added_tokens"] if token["special"]}
    for token in parts["added_tokens"]:
        if token["special"]:
            token["content"] += " "
    parts["model"]["vocab"] = [
        [f"{piece} " if piece in controls else piece, score]
        for piece, score in parts["model"]["vocab"]
    ]
    tokenizer = Tokenizer.from_str(json.dumps(parts | {"truncation": None, "padding": None}))
    tokenizer.encode_special_tokens = True
    return tokenizer


def _run(session: Any, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))
