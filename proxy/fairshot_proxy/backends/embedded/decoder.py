"""T5's decoder, on ONNX Runtime. It can return to an encoded prompt as often as need be."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairshot_core.pretrained import open_session
from fairshot_proxy.backends.embedded.hardware import share_out_cpus

UNSEEN = -1
"""The distance to a token that another may not attend to."""


@dataclass(frozen=True, slots=True)
class Context:
    """What the decoder attends to: prompts and the tokens so far, with a row for each prompt."""

    arrays: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.arrays["padding"])

    def only(self, rows: Sequence[int]) -> "Context":
        if len(rows) == len(self):
            return self
        return Context({name: array[rows] for name, array in self.arrays.items()})


class Decoder:
    """Runs the graphs that `conversion.decoder` describes."""

    def __init__(self, folder: Path, device: str) -> None:
        _, threads = share_out_cpus()
        self._prompt = open_session(folder / f"prompt.{device}.onnx", device, threads=threads)
        self._step = open_session(folder / f"step.{device}.onnx", device, threads=threads)
        self.start_token = int(self._step.get_modelmeta().custom_metadata_map["start_token"])
        self._past = {it.name: it.shape for it in self._step.get_inputs() if "past" in it.shape}

    def begin(self, encoded: np.ndarray, lengths: Sequence[int]) -> Context:
        is_padding = np.arange(encoded.shape[1]) >= np.reshape(lengths, (-1, 1, 1, 1))
        arrays = _run(self._prompt, {"encoded": encoded})
        arrays["padding"] = np.where(is_padding, np.float32(-1e30), np.float32(0))
        for name, (_, heads, _, size) in self._past.items():
            arrays[name] = np.zeros((len(lengths), heads, 0, size), dtype=np.float32)
        return Context(arrays)

    def step(
        self, context: Context, tokens: np.ndarray, distances: np.ndarray
    ) -> tuple[np.ndarray, Context]:
        """For each prompt and each of its `tokens`, the log-probabilities of the next one.

        `distances[i, j]` is how far token `j` lies before the new token `i`. It counts through the
        context's tokens, and then through the new ones. The context that is returned holds both.
        """
        found = _run(self._step, context.arrays | {"tokens": tokens, "distances": distances})
        log_probabilities = found["log_probabilities"]
        if not np.isfinite(log_probabilities).all():
            raise ArithmeticError("The embedded model computed a value that is not finite.")
        seen = {name: found[name.replace("past", "seen", 1)] for name in self._past}
        return log_probabilities, Context(context.arrays | seen)


def _run(session: Any, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))
