"""A tiny BERT with random weights, and labelled rows that a group's dialect makes misleading."""

import random

from fairshot_core.records import Dataset, Example

FILLERS = [f"w{number}" for number in range(12)]
WORDS = ["[PAD]", "[UNK]", "rude", "kind", "north", "south", *FILLERS]


def write_encoder(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(folder)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
    )
    BertModel(config).save_pretrained(folder)
    return str(folder)


def biased_rows(count, seed):
    """Most northern rows are toxic and most southern ones fine. Half of all rows have no cue.

    Guessing those from the dialect is the most accurate rule, and leaves a gap of 0.5.
    """
    chance = random.Random(seed)
    examples = []
    for number in range(count):
        group = chance.choice(["north", "south"])
        toxic = chance.random() < (0.75 if group == "north" else 0.25)
        cue = ["rude" if toxic else "kind"] * (chance.random() < 0.5)
        text = " ".join([group, *cue, *chance.choices(FILLERS, k=5), f"u{seed}x{number}"])
        label = "toxic" if toxic else "fine"
        examples.append(Example(id=str(number), text=text, label=label, groups={"group": group}))
    return Dataset(
        source=f"rows-{seed}.csv",
        examples=tuple(examples),
        labels=("fine", "toxic"),
        attributes=("group",),
    )
