"""Between text and the token ids that the model reads and writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from tokenizers import Tokenizer

TokenIds: TypeAlias = tuple[int, ...]


class Vocabulary:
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
