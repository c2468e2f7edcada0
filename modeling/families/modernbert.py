"""ModernBERT (Warner et al. 2024): rotary positions, LayerNorm first, GeGLU, and no biases.

In two layers of three, a token sees only its neighbours. A long row's queries are then cut into
blocks, and each block is given only the keys around it, so the work is linear in the length:

    row       a b c d e f g h i j                  (each sees 2 to either side)
    queries   a b           c d           e f           g h           i j
    keys      a b c d e f   a b c d e f   c d e f g h   e f g h i j   e f g h i j
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from ..activations import ACTIVATIONS
from ..attention import Attention
from ..config import BertConfig
from ..embeddings import Embeddings
from ..errors import ModelError
from ..family import CHOICES, CLASSES, HARMLESS, HONOURED, MASKS, SPANS, TAGS, Family, Readout
from ..layers import Block, Dropout
from ..padding import Layout, RealTokens, Tensor
from ..visibility import Places, Visibility

GLOBAL, LOCAL = "full_attention", "sliding_attention"
THETAS = {GLOBAL: "global_rope_theta", LOCAL: "local_rope_theta"}
PERIOD = "global_attn_every_n_layers"
USUAL_HEAD = {"classifier_activation": "gelu", "classifier_bias": False, "decoder_bias": True}


class Rotation(NamedTuple):
    """Rotary positions: a head's dimensions i and i + width / 2 rotate together by position."""

    cos: Tensor  # [tokens, hidden]
    sin: Tensor  # negated for the first dimension of each pair
    half: int

    @classmethod
    def of(cls, places: Places, config: BertConfig, theta: float) -> "Rotation":
        heads, layout = config.num_attention_heads, places.layout
        half = config.hidden_size // heads // 2
        speeds = 1 / np.float32(theta) ** (np.arange(half, dtype=np.float32) / np.float32(half))
        positions = layout.pack(places.positions + ops.zeros((layout.batch, 1), "int32"))
        angles = ops.cast(positions, "float32")[:, None] * np.concatenate([-speeds, speeds])
        cos, sin = (ops.tile(function(angles), (1, heads)) for function in (ops.cos, ops.sin))
        return cls(cos, sin, half)

    def __call__(self, x: Tensor) -> Tensor:
        values = ops.cast(x, "float32")
        partners = ops.reshape(
            ops.flip(ops.reshape(values, (-1, 2, self.half)), 1), (-1, x.shape[-1])
        )
        return ops.cast(values * self.cos + partners * self.sin, x.dtype)


def nearby(sees: Visibility, radius: int) -> Visibility:
    """Restricts attention to the keys within `radius` of each query."""
    if sees.queries is sees.keys and sees.keys.layout.at_most > 3 * radius:
        sees = _in_blocks(sees, max(radius, 1))
    return sees.plus(ops.cast(ops.abs(sees.distances()) > radius, "float32")[:, None] * -20000.0)


def _in_blocks(sees: Visibility, radius: int) -> Visibility:
    """Makes each block a row of attention's grid. If all rows are short, each is one block."""
    places, length = sees.keys, sees.keys.layout.length
    indices, rows = places.layout.gathers()

    def unless_short(size: int) -> Tensor:
        is_short = length <= 3 * radius
        if isinstance(length, int):  # a shape must then be an int too
            return length if is_short else size
        return ops.where(is_short, length, size)

    size, span = unless_short(radius), unless_short(3 * radius)
    count = (length + size - 1) // size
    firsts = ops.arange(count, dtype="int32")[:, None] * size
    queries = ops.minimum(firsts + ops.arange(size, dtype="int32"), length - 1)  # [blocks, size]
    keys = ops.minimum(ops.maximum(firsts - radius, 0), length - span)
    keys = keys + ops.arange(span, dtype="int32")  # [blocks, span]
    indices = indices // length * (count * size) + indices % length

    def at(columns: Tensor, width: Tensor) -> Places:
        grids = rows, places.positions + ops.zeros_like(rows), places.input_mask, places.owners
        block_rows, *others = (
            grid if grid is None else ops.reshape(ops.take(grid, columns, axis=1), (-1, width))
            for grid in grids
        )
        return Places(Layout(block_rows, RealTokens(indices, block_rows), 3 * radius), *others)

    return Visibility(at(queries, size), at(keys, span), sees.causal)


class RotaryEmbeddings(Embeddings):
    has_positions = has_biases = False

    @property
    def dropout_rate(self) -> float:
        return float(self.config.own["embedding_dropout"])

    def relate(self, sees: Visibility) -> Visibility:
        """Adds a Visibility for each kind of layer, with the rotations of its queries and keys."""
        config = self.config
        kinds = {GLOBAL: sees, LOCAL: nearby(sees, config.own["local_attention"] // 2)}
        for kind in (GLOBAL, LOCAL):
            theta = config.own[THETAS[kind]]
            keys = Rotation.of(sees.keys, config, theta)
            queries = (
                keys if sees.queries is sees.keys else Rotation.of(sees.queries, config, theta)
            )
            kinds[kind] = kinds[kind].knowing((queries, keys))
        return sees.knowing(kinds)


class RotaryAttention(Attention):
    def queries_and_keys(
        self, queries: Tensor, tokens: Tensor, sees: Visibility, dropout: Dropout
    ) -> tuple[Tensor, Tensor, Visibility]:
        turn_queries, turn_keys = sees.relative
        return turn_queries(self.query(queries)), turn_keys(self.key(tokens)), sees


class ModernLayer(Block):
    """A pre-norm layer. The first layer skips its input norm, and the last adds a final norm."""

    is_in_every_checkpoint = True

    def __init__(self, config: BertConfig, index: int = 0, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden, inner = config.hidden_size, config.intermediate_size
        if hidden // config.num_attention_heads % 2:
            raise ModelError("Rotary positions need heads of an even width. Change hidden_size.")
        is_last = index == config.num_hidden_layers - 1
        self.kind = LOCAL if index % config.own[PERIOD] else GLOBAL
        self.input_norm = self.make_norm("input_norm", has_bias=False) if index else None
        self.attention = RotaryAttention(config, False, name="attention", **self.inherited())
        self.middle_norm = self.make_norm("middle_norm", has_bias=False)
        self.expand = self.make_dense("expand", hidden, inner, has_bias=False)
        self.gate = self.make_dense("gate", hidden, inner, has_bias=False)
        self.contract = self.make_dense("contract", inner, hidden, has_bias=False)
        self.final_norm = self.make_norm("final_norm", has_bias=False) if is_last else None

    def call(
        self, queries: Tensor, tokens: Tensor, *, sees: Visibility, dropout: Dropout
    ) -> Tensor:
        config, keys = self.config, self._normalized(tokens)
        inputs = keys if sees.queries is sees.keys else self._normalized(queries)
        attended = self.attention(inputs, keys, sees=sees.relative[self.kind], dropout=dropout)
        x = queries + dropout(attended, config.attention_probs_dropout_prob)

        normalized = self.middle_norm(x)
        inner = ACTIVATIONS[config.hidden_act](self.expand(normalized)) * self.gate(normalized)
        x = x + self.contract(dropout(inner, config.hidden_dropout_prob))
        return x if self.final_norm is None else self.final_norm(x)

    def probabilities(self, tokens: Tensor, sees: Visibility) -> Tensor:
        return self.attention.probabilities(self._normalized(tokens), sees.relative[self.kind])

    def _normalized(self, x: Tensor) -> Tensor:
        return x if self.input_norm is None else self.input_norm(x)


def _read(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Converts Transformers 5's keys for layer types and rotations to the older keys.

    Every release of Transformers reads the older keys. Raises for unsupported settings.
    """
    width = fields["hidden_size"] // fields["num_attention_heads"]
    if fields.get("head_dim") not in (None, width):
        raise ModelError(f"its head_dim is {fields['head_dim']!r:.60}, not {width}")
    # A bare encoder's config may describe a head that it lacks. A new head is the usual one.
    if fields.get("architectures") != ["ModernBertModel"]:
        for name, value in USUAL_HEAD.items():
            if fields.get(name, value) != value:
                raise ModelError(f"its {name} is {fields[name]!r:.60}, not {value!r}")
    return _read_period(fields) | _read_thetas(fields)


def _read_period(fields: Mapping[str, Any]) -> dict[str, Any]:
    kinds = fields.get("layer_types")
    if not kinds:
        return {}
    period = [*kinds, GLOBAL].index(GLOBAL, 1)
    if kinds != [LOCAL if i % period else GLOBAL for i in range(fields["num_hidden_layers"])]:
        raise ModelError(f"its layer_types do not have {GLOBAL} at regular intervals")
    return {PERIOD: period}


def _read_thetas(fields: Mapping[str, Any]) -> dict[str, Any]:
    thetas = {}
    if fields.get(THETAS[LOCAL], 0) is None:
        thetas[THETAS[LOCAL]] = fields.get(THETAS[GLOBAL], MODERNBERT.extras[THETAS[GLOBAL]])
    for kind, rope in (fields.get("rope_parameters") or {}).items():
        others = dict(rope or {}) if kind in THETAS else {kind: rope}
        if kind in THETAS and "rope_theta" in others:
            thetas[THETAS[kind]] = others.pop("rope_theta")
        if others not in ({}, {"rope_type": "default"}):
            raise ModelError(f"its rope_parameters have {others!r:.80}")
    return thetas


def _preset(hidden: int) -> dict[str, Any]:
    """Returns the settings of a new model of this width.

    The three feed-forward matrices have about as many weights as BERT's two. The initializer's
    range shrinks as the width grows (Nguyen and Salazar 2019): BERT's 0.02 is about right at 768,
    but at 128 it is so small that attention is slow to start learning.
    """
    return {
        "initializer_range": round((0.4 / hidden) ** 0.5, 3),
        "intermediate_size": 64 * round(8 * hidden / 3 / 64),
        "hidden_act": "gelu_erf",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "max_position_embeddings": 8192,
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-5,
    }


QUERY_KEY_VALUE = [f"attention.self.{name}" for name in ("query", "key", "value")]

MODERNBERT = Family(
    "ModernBert",
    RotaryEmbeddings,
    ModernLayer,
    weights={
        "bert": "model",
        "word_embeddings": "tok_embeddings",
        "embeddings.LayerNorm": "embeddings.norm",
        "encoder.layer": "layers",
        "attention.output.dense": "attn.Wo",
        "output.dense": "mlp.Wo",
        "encoder.final_norm": "final_norm",
        "pre_classifier": "head.dense",
        "pre_classifier_norm": "head.norm",
        "cls.predictions": "decoder",
    },
    weights_by_head={SPANS: {"qa_outputs": "classifier"}},
    joined={"attn.Wqkv": QUERY_KEY_VALUE, "mlp.Wi": ["intermediate.dense", "intermediate.gate"]},
    in_encoder={"encoder.final_norm": "stack.-1.final_norm"},
    in_layer={"attn_norm": "input_norm", "mlp_norm": "middle_norm", "intermediate.gate": "gate"},
    keys={
        "hidden_act": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
    },
    defaults={
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "norm_eps": 1e-5,
        **dict.fromkeys(["mlp_dropout", "attention_dropout", "classifier_dropout"], 0.0),
    },
    fixed={"type_vocab_size": 0},
    extras={
        "local_attention": 128,
        PERIOD: 3,
        THETAS[GLOBAL]: 160_000.0,
        THETAS[LOCAL]: 10_000.0,
        "embedding_dropout": 0.0,
        "classifier_pooling": "cls",
        # Unused, but written back: Transformers' defaults for these may lie outside the vocabulary.
        **{f"{role}_token_id": None for role in ("pad", "bos", "eos", "cls", "sep")},
    },
    settings={
        "classifier_pooling": ("cls", "mean"),
        **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias"], (False,)),
        "rope_scaling": (None,),
        **dict.fromkeys(["layer_types", "rope_parameters", "head_dim", *USUAL_HEAD], HONOURED),
        "position_embedding_type": HARMLESS,  # Transformers does not read it
        "initializer_cutoff_factor": HARMLESS,
        "deterministic_flash_attn": HARMLESS,
        "sparse_prediction": HARMLESS,
        "sparse_pred_ignore_index": HARMLESS,
    },
    spelled_out={
        "initializer_cutoff_factor": 2.0,
        "norm_bias": False,
        "attention_bias": False,
        "classifier_activation": USUAL_HEAD["classifier_activation"],
    },
    read=_read,
    preset=_preset,
    readouts=dict.fromkeys(
        [CLASSES, CHOICES, TAGS, SPANS, MASKS], Readout("gelu_erf", is_normalized=True)
    ),
    has_pooler=False,
)
