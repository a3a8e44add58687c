"""A pretrained encoder with mean pooling and a linear layer."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from fairshot_core.errors import ConfigError, ModelError
from fairshot_core.pretrained import model_revision
from fairshot_evaluator.baselines.options import Training
from fairshot_selectors.embedders.base import tokenizable

Tokens: TypeAlias = list[int]

# RoBERTa's table of positions has two entries that no token can use.
_RESERVED_POSITIONS = 2


def chosen_device(asked: str) -> str:
    if asked == "cuda" and not torch.cuda.is_available():
        raise ConfigError(
            "torch finds no CUDA device. Install a CUDA build of torch, or use --device cpu."
        )
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"


class EncoderClassifier:
    def __init__(self, training: Training, labels: Sequence[str]) -> None:
        self.device = chosen_device(training.device)
        self._labels = labels
        self._batch_size = training.batch_size
        self._bf16 = training.bf16
        self._tokenizer, self._encoder = _load(training.encoder)
        config = self._encoder.config
        positions = getattr(config, "max_position_embeddings", 0) - _RESERVED_POSITIONS
        limits = [training.max_tokens, self._tokenizer.model_max_length, positions]
        self._max_tokens = min(limit for limit in limits if limit > 0)
        self._head = torch.nn.Linear(config.hidden_size, len(labels))
        self.modules = torch.nn.ModuleList([self._encoder, self._head]).to(self.device)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        safe = [tokenizable(text, self._max_tokens) for text in texts]
        encoded = self._tokenizer(safe, truncation=True, max_length=self._max_tokens)
        return [ids or [self._padding] for ids in encoded["input_ids"]]

    def logits(self, batch: Sequence[Tokens]) -> torch.Tensor:
        texts = [torch.tensor(tokens) for tokens in batch]
        ids = pad_sequence(texts, batch_first=True, padding_value=self._padding).to(self.device)
        mask = pad_sequence([torch.ones_like(it) for it in texts], batch_first=True).to(self.device)
        with torch.autocast(self.device, torch.bfloat16, enabled=self._bf16):
            vectors = self._encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        sums = (vectors.float() * mask[..., None]).sum(dim=1)
        return self._head(sums / mask.sum(dim=1, keepdim=True))

    def predict(self, texts: Sequence[Tokens]) -> list[str]:
        self.modules.eval()
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        numbers: list[int] = []
        with torch.no_grad():
            for start in range(0, len(texts), self._batch_size):
                batch = [texts[row] for row in by_length[start : start + self._batch_size]]
                numbers += self.logits(batch).argmax(dim=1).tolist()
        return [self._labels[number] for _, number in sorted(zip(by_length, numbers, strict=True))]

    @property
    def _padding(self) -> int:
        return self._tokenizer.pad_token_id or 0


def _load(name: str) -> tuple[Any, Any]:
    options = {"trust_remote_code": False, "revision": model_revision(name)}
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        # Weights saved in half precision are too coarse to train.
        encoder = AutoModel.from_pretrained(name, **options).float()
    # The hub client, transformers and torch each raise errors of their own.
    except Exception as error:
        raise ModelError(
            f"Cannot load the encoder {name!r} ({type(error).__name__}). Give --encoder a model's "
            "name on huggingface.co, or its folder, and check the connection."
        ) from error
    if encoder.config.is_encoder_decoder:
        raise ModelError(
            f"{name!r} is an encoder-decoder model. Give --encoder one like BERT or RoBERTa."
        )
    return tokenizer, encoder
