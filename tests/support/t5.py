"""Small T5 models, and what transformers makes of them."""

import string
from contextlib import contextmanager
from threading import Event, Semaphore

import ctranslate2
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from fairshot_core.pretrained import open_session
from fairshot_proxy.backends.embedded import model
from fairshot_proxy.backends.embedded import network as decoder
from fairshot_proxy.backends.embedded.decoding import Sampling
from fairshot_proxy.backends.embedded.network import Encoder


def save_tiny_t5(
    folder, *, kind="t5", activation="gated-gelu", tied=False, dtype="float32", shard="1GB", seed=0
):
    """A random T5 that reads letter by letter."""
    controls = ["<pad>", "</s>", "<unk>"]
    pieces = [*controls, "▁", *string.ascii_lowercase]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.add_special_tokens(controls)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    ).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        **{"vocab_size": 40, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 3},
        **{"num_layers": 2, "num_decoder_layers": 3, "decoder_start_token_id": 0},
        relative_attention_max_distance=20,
        feed_forward_proj=activation,
        tie_word_embeddings=tied,
    )
    torch.manual_seed(seed)
    network = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if not tied:
        network.lm_head.weight = torch.nn.Parameter(torch.randn(40, 32) / 4)
    for name, weight in network.named_parameters():
        if "layer_norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    return str(folder)


def labels(count):
    """Distinct, of several tokens, and some the beginning of others."""
    verbs = ["set", "cancel", "show", "change", "find", "share", "snooze", "move", "add", "play"]
    things = ["alarm", "alarms", "", "timer", "weather", "music", "book", "table", "bus", "map"]
    things += ["reminder", "alarm clock", "song", "train", "note"]
    return [f"{verb} {thing}".strip() for verb in verbs for thing in things][:count]


def scores(embedded, prompt, answers):
    return embedded.probabilities(embedded.encode(prompt), answers).result()


def written(embedded, prompt, max_tokens, *, seed=None, **options):
    sampling = Sampling(max_tokens, seeds=[seed], **options)
    [generation] = embedded.generate(embedded.encode(prompt), sampling).result()
    return generation


def in_float32(folder):
    """The converted model without int8 arithmetic, whose rounding would hide a small mistake."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ctranslate2, "get_supported_compute_types", lambda _: {"float32"})
        patch.setattr(
            decoder, "open_session", lambda path, *_, **how: open_session(path, "cpu", **how)
        )
        patch.setattr(model, "Decoder", lambda folder, _: decoder.Decoder(folder, "cuda"))
        return model.EmbeddedModel(folder)


class Reference:
    """transformers, one answer at a time, on weights that are rounded to what int8 can hold."""

    def __init__(self, folder):
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.network = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype="float32")
        self.network.requires_grad_(False)
        for name, weight in self.network.named_parameters():
            if weight.ndim == 2 and "relative_attention_bias" not in name:
                scale = torch.tensor(127.0) / weight.abs().amax(dim=1, keepdim=True)
                weight.copy_((weight * scale).round() / scale)

    def ids(self, text):
        return torch.tensor([self.tokenizer.encode(text).ids])

    def log_shares(self, prompt, answers):
        encoded = self.network.encoder(self.ids(prompt))
        totals = [
            -self.network(encoder_outputs=encoded, labels=ids).loss.double() * ids.numel()
            for ids in map(self.ids, answers)
        ]
        return torch.stack(totals).log_softmax(0).numpy()


class Passes:
    """The batches that reach the encoder. While `held`, they stop there."""

    def __init__(self, monkeypatch):
        self.batches, self.arrived, self._free = [], Semaphore(0), Event()
        self._free.set()
        encode = Encoder.encode

        def watched(encoder, prompts):
            self.batches.append(list(prompts))
            self.arrived.release()
            assert self._free.wait(60)
            return encode(encoder, prompts)

        monkeypatch.setattr(Encoder, "encode", watched)

    @contextmanager
    def held(self):
        self.batches, self.arrived = [], Semaphore(0)
        self._free.clear()
        try:
            yield
        finally:
            self._free.set()
