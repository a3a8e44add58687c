"""Exporting a T5 checkpoint: the encoder for CTranslate2, and the decoder for ONNX Runtime.

The decoder is written as ONNX graphs because CTranslate2's cannot be given an encoder's output.
The graph `prompt` turns that output into the keys and values that each layer attends to. The graph
`step` runs the decoder on some tokens. Which earlier tokens each one sees is an input, so they can
form a tree. Both come in two kinds, on the same int8 weights: `cpu` multiplies in integers, and
`cuda` in float32.
"""

import json
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from ctranslate2.specs import Activation, TransformerEncoderModelSpec, TransformerEncoderSpec
from onnx import TensorProto
from tokenizers import Tokenizer

from fairshot_core.errors import ModelError
from fairshot_core.graphs import Graph, Tensors, stored
from fairshot_core.pretrained import model_file
from fairshot_core.progress import Progress

_Matrix: TypeAlias = Callable[[str], tuple[TensorProto, TensorProto]]

# Both factors are unsigned: with a signed one, x86 processors without VNNI saturate their sums.
_ZERO = np.uint8(128)
_HIDDEN = -1e30


# By `feed_forward_proj`. For historical reasons, the gated GELU alone is the tanh approximation.
_ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "gelu_new": "GELUTanh",
    "silu": "SWISH",
    "gated-relu": "RELU",
    "gated-gelu": "GELUTanh",
    "gated-gelu_new": "GELUTanh",
    "gated-silu": "SWISH",
}


class T5Checkpoint:
    """A model in Hugging Face's layout, on the hub or in a folder, read without torch."""

    def __init__(self, name: str) -> None:
        self.name = name

    def file(self, filename: str) -> Path:
        folder = Path(self.name)
        if not folder.is_dir():
            return model_file(self.name, filename)
        if not (folder / filename).is_file():
            raise ModelError(
                f"The model folder {folder} has no {filename}. "
                "Save both the model and its tokenizer there with `save_pretrained`."
            )
        return folder / filename

    def read_json(self, filename: str) -> Any:
        return json.loads(self.file(filename).read_text(encoding="utf-8"))

    def weight_files(self) -> list[Path]:
        try:
            return [self.file("model.safetensors")]
        except ModelError as no_single_file:
            try:
                index = self.read_json("model.safetensors.index.json")
            except ModelError:
                raise no_single_file from no_single_file.__cause__
        return [self.file(shard) for shard in sorted(set(index["weight_map"].values()))]


def write_t5(checkpoint: T5Checkpoint, folder: Path, progress: Progress) -> None:
    """Write the converted model and its tokenizer into `folder`."""
    config = _read_config(checkpoint)
    tokenizer_file = checkpoint.file("tokenizer.json")
    if Tokenizer.from_file(str(tokenizer_file)).get_vocab_size() > config["vocab_size"]:
        raise ValueError(f"its tokenizer has more than the model's {config['vocab_size']} tokens")
    tensors = Tensors(checkpoint.weight_files())
    layers = config["num_layers"] + config["num_decoder_layers"]
    with progress(f"Converting {checkpoint.name} (first use only)", layers + 1) as advance:
        write_encoder(tensors, config, folder, advance)
        write_decoder(tensors, config, folder, advance)
        shutil.copyfile(tokenizer_file, folder / "tokenizer.json")
        advance(1)


def write_encoder(
    tensors: Tensors, config: dict[str, Any], folder: Path, advance: Callable[[int], None]
) -> None:
    """Write the encoder as CTranslate2 lays it out."""
    encoder = TransformerEncoderSpec(
        config["num_layers"],
        config["num_heads"],
        activation=Activation[config["activation"]],
        ffn_glu=config["gated"],
        rms_norm=True,
        relative_attention_bias=True,
    )
    encoder.scale_embeddings = False
    _set_int8(encoder.embeddings[0], tensors, "shared.weight")
    for number, layer in enumerate(encoder.layer):
        _fill_attention(layer.self_attention, tensors, config, f"encoder.block.{number}.layer.0")
        _fill_feed_forward(layer.ffn, tensors, config, f"encoder.block.{number}.layer.1")
        advance(1)
    encoder.layer_norm.gamma = tensors["encoder.final_layer_norm.weight"]
    spec = TransformerEncoderModelSpec(encoder)
    spec.config.layer_norm_epsilon = config["layer_norm_epsilon"]
    # The format wants a vocabulary, but the encoder is only ever given ids.
    spec.register_vocabulary([str(id_) for id_ in range(config["vocab_size"])])
    spec.validate()
    spec.optimize()
    spec.save(str(folder))


def write_decoder(
    tensors: Tensors, config: dict[str, Any], folder: Path, advance: Callable[[int], None]
) -> None:
    """Write the decoder's graphs, and the one file of weights that they share."""

    @cache
    def matrix(name: str) -> tuple[TensorProto, TensorProto]:
        weights, scales = tensors.int8(name)
        path = folder / "decoder.bin"
        return stored(weights.T.view(np.uint8) ^ _ZERO, path), stored(1 / scales, path)

    for device in ("cpu", "cuda"):
        _Network(tensors, config, matrix, device).prompt().save(folder / f"prompt.{device}.onnx")
        _Network(tensors, config, matrix, device).step().save(
            folder / f"step.{device}.onnx", {"start_token": str(config["decoder_start_token_id"])}
        )
    advance(config["num_decoder_layers"])


class _Network:
    """T5's decoder layers, as nodes of a `Graph`."""

    def __init__(
        self, tensors: Tensors, config: dict[str, Any], matrix: _Matrix, device: str
    ) -> None:
        self._tensors = tensors
        self._config = config
        self._matrix = matrix
        self._in_integers = device == "cpu"
        self._graph = Graph()
        self._op = self._graph.apply
        self._blocks = [f"decoder.block.{n}.layer" for n in range(config["num_decoder_layers"])]
        self._quantised = cache(self._quantise)

    def prompt(self) -> Graph:
        encoded = self._graph.input("encoded", ["batch", "length", self._config["d_model"]])
        for block in self._blocks:
            for kind in "kv":
                name = f"{block}.1.EncDecAttention.{kind}"
                self._graph.output(name, self._heads(encoded, name))
        return self._graph

    def step(self) -> Graph:
        tokens = self._graph.input("tokens", ["batch", "new"], TensorProto.INT64)
        distances = self._graph.input("distances", ["new", "seen"], TensorProto.INT64)
        padding = self._graph.input("padding", ["batch", 1, 1, "length"])
        positions = self._position_bias(distances)
        x = self._embed(tokens)
        for block in self._blocks:
            x = self._op("Add", x, self._self_attention(x, f"{block}.0", positions))
            x = self._op("Add", x, self._cross_attention(x, f"{block}.1", padding))
            x = self._op("Add", x, self._feed_forward(x, f"{block}.2"))
        x = self._norm(x, "decoder.final_layer_norm")
        if self._config["scale_decoder_outputs"]:
            x = self._op("Mul", x, np.float32(self._config["d_model"] ** -0.5))
        # transformers 5 calls every model tied, even as it saves a separate output layer.
        tied = self._config["tie_word_embeddings"] and "lm_head.weight" not in self._tensors
        logits = self._linear(x, "shared" if tied else "lm_head")
        self._graph.output("log_probabilities", self._op("LogSoftmax", logits))
        return self._graph

    def _embed(self, tokens: str) -> str:
        weights, steps = self._matrix("shared.weight")
        columns = self._floats(self._op("Gather", weights, tokens, axis=1))
        scaled = self._op("Mul", columns, self._op("Gather", steps, tokens))
        return self._op("Transpose", scaled, perm=[1, 2, 0])

    def _position_bias(self, distances: str) -> str:
        """By how far back a token is. Half of the buckets are exact, and the others logarithmic."""
        learnt = self._tensors[f"{self._blocks[0]}.0.SelfAttention.relative_attention_bias.weight"]
        farthest, exact = self._config["relative_attention_max_distance"], len(learnt) // 2
        back = np.arange(farthest + 1)
        share = np.log(np.maximum(back, exact) / exact) / np.log(farthest / exact)
        far = np.minimum(exact + (share * (len(learnt) - exact)).astype(int), len(learnt) - 1)
        # A distance of -1 picks the last column, which hides the token.
        table = np.pad(
            learnt[np.where(back < exact, back, far)].T, [(0, 0), (0, 1)], constant_values=_HIDDEN
        )
        return self._op("Gather", table, self._op("Min", distances, np.int64(farthest)), axis=1)

    def _self_attention(self, x: str, part: str, positions: str) -> str:
        x, name = self._norm(x, f"{part}.layer_norm"), f"{part}.SelfAttention"
        seen = []
        for kind in "kv":
            past = self._heads_input(f"past.{name}.{kind}", "past")
            seen.append(self._op("Concat", past, self._heads(x, f"{name}.{kind}"), axis=2))
            self._graph.output(f"seen.{name}.{kind}", seen[-1])
        return self._attend(x, name, seen, positions)

    def _cross_attention(self, x: str, part: str, padding: str) -> str:
        x, name = self._norm(x, f"{part}.layer_norm"), f"{part}.EncDecAttention"
        seen = [self._heads_input(f"{name}.{kind}", "length") for kind in "kv"]
        return self._attend(x, name, seen, padding)

    def _attend(self, x: str, name: str, seen: list[str], bias: str) -> str:
        keys, values = seen
        keys = self._op("Transpose", keys, perm=[0, 1, 3, 2])
        scores = self._op("Add", self._op("MatMul", self._heads(x, f"{name}.q"), keys), bias)
        heads = self._op("MatMul", self._op("Softmax", scores), values)
        merged = self._op("Reshape", self._op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self._linear(merged, f"{name}.o")

    def _heads(self, x: str, name: str) -> str:
        split = self._op("Reshape", self._linear(x, name), [0, 0, self._config["num_heads"], -1])
        return self._op("Transpose", split, perm=[0, 2, 1, 3])

    def _heads_input(self, name: str, length: str) -> str:
        shape = ["batch", self._config["num_heads"], length, self._config["d_kv"]]
        return self._graph.input(name, shape)

    def _feed_forward(self, x: str, part: str) -> str:
        x, name = self._norm(x, f"{part}.layer_norm"), f"{part}.DenseReluDense"
        if self._config["gated"]:
            gate = self._activate(self._linear(x, f"{name}.wi_0"))
            inner = self._op("Mul", gate, self._linear(x, f"{name}.wi_1"))
        else:
            inner = self._activate(self._linear(x, f"{name}.wi"))
        return self._linear(inner, f"{name}.wo")

    def _activate(self, x: str) -> str:
        match self._config["activation"]:
            case "RELU":
                return self._op("Relu", x)
            case "SWISH":
                return self._op("Mul", x, self._op("Sigmoid", x))
            case gelu:
                return self._op("Gelu", x, approximate="tanh" if gelu == "GELUTanh" else "none")

    def _norm(self, x: str, name: str) -> str:
        gains, epsilon = self._tensors[f"{name}.weight"], self._config["layer_norm_epsilon"]
        return self._op("SimplifiedLayerNormalization", x, gains, epsilon=float(epsilon))

    def _linear(self, x: str, name: str) -> str:
        weights, steps = self._matrix(f"{name}.weight")
        if not self._in_integers:
            return self._op("Mul", self._op("MatMul", x, self._floats(weights)), steps)
        levels, step = self._quantised(x)
        sums = self._op("MatMulInteger", levels, weights, _ZERO, _ZERO)
        product = self._op("Mul", self._op("Cast", sums, to=TensorProto.FLOAT), step)
        return self._op("Mul", product, steps)

    def _quantise(self, x: str) -> tuple[str, str]:
        """Each token has its own scale. One for the whole batch would let its prompts interfere."""
        largest = self._op("ReduceMax", self._op("Abs", x), [-1])
        step = self._op("Div", self._op("Max", largest, np.float32(1e-30)), np.float32(127))
        return self._op("QuantizeLinear", self._op("Div", x, step), np.float32(1), _ZERO), step

    def _floats(self, levels: str | TensorProto) -> str:
        return self._op("Sub", self._op("Cast", levels, to=TensorProto.FLOAT), np.float32(_ZERO))


def _fill_attention(spec: Any, tensors: Tensors, config: dict[str, Any], part: str) -> None:
    spec.layer_norm.gamma = tensors[f"{part}.layer_norm.weight"]
    # T5 does not divide attention scores by the root of the head's size.
    spec.queries_scale = 1.0
    for linear, letters in zip(spec.linear, ["qkv", "o"], strict=True):
        _set_int8(linear, tensors, *(f"{part}.SelfAttention.{one}.weight" for one in letters))
    # Only the first block stores the position bias, which all of them use.
    spec.relative_attention_bias = tensors[
        "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    ]
    spec.relative_attention_max_distance = np.int32(config["relative_attention_max_distance"])


def _fill_feed_forward(spec: Any, tensors: Tensors, config: dict[str, Any], part: str) -> None:
    spec.layer_norm.gamma = tensors[f"{part}.layer_norm.weight"]
    gated = {"linear_0": "wi_0", "linear_0_noact": "wi_1"}
    inputs = gated if config["gated"] else {"linear_0": "wi"}
    for linear, name in (inputs | {"linear_1": "wo"}).items():
        _set_int8(getattr(spec, linear), tensors, f"{part}.DenseReluDense.{name}.weight")


def _set_int8(spec: Any, tensors: Tensors, *stacked: str) -> None:
    """Give `spec` int8 weights. The library would first hold the whole model in float32."""
    weights, scales = zip(*map(tensors.int8, stacked), strict=True)
    spec.weight, spec.weight_scale = np.concatenate(weights), np.concatenate(scales)


def _read_config(checkpoint: T5Checkpoint) -> dict[str, Any]:
    """config.json, with transformers' defaults for what older files leave out."""
    given = checkpoint.read_json("config.json")
    kind = given.get("model_type")
    if kind not in ("t5", "mt5") or given.get("feed_forward_proj", "relu") not in _ACTIVATIONS:
        raise ModelError(
            f"The embedded backend runs T5 models, such as google/flan-t5-base, and cannot run "
            f"{checkpoint.name!r} (of type {kind!r}). Serve that model with llama.cpp, Ollama or "
            "vLLM, and set the backend's `base_url`."
        )
    defaults = {
        "num_decoder_layers": given["num_layers"],
        "feed_forward_proj": "relu" if kind == "t5" else "gated-gelu",
        "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6,
        "decoder_start_token_id": 0,
        "tie_word_embeddings": True,
        # Before transformers 5, which writes this key, tying stood for scaling too.
        "scale_decoder_outputs": kind == "t5" and given.get("tie_word_embeddings", True),
    }
    config = defaults | {key: value for key, value in given.items() if value is not None}
    feed_forward = config["feed_forward_proj"]
    return config | {"activation": _ACTIVATIONS[feed_forward], "gated": "gated" in feed_forward}
