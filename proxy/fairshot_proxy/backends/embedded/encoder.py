"""T5's encoder, on CTranslate2. It reads the prompt, which is most of a request's cost."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fairshot_proxy.backends.embedded.hardware import share_out_cpus
from fairshot_proxy.backends.embedded.vocabulary import TokenIds

_LENGTH_STEP = 32


def padded_length(prompt: TokenIds) -> int:
    """It depends on the prompt alone, and only prompts that have the same one share a batch.

    Padding changes the order of sums, and rounding to int8 magnifies that into other scores.
    """
    return len(prompt) + -len(prompt) % _LENGTH_STEP


class Encoder:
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
