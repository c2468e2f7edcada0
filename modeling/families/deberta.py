"""DeBERTa-v3 (He et al. 2021): positions enter every attention score instead of the input.

    score(i, j) = (qᵢ·kⱼ + qᵢ·key(r) + kⱼ·query(r)) / √(3 × width)

r is the vector of the distance i - j, in a table that all layers share. Far distances share a row.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from ..attention import Attention
from ..config import BertConfig
from ..embeddings import Embeddings
from ..encoder import EncoderLayer
from ..errors import ModelError
from ..family import CHOICES, CLASSES, HARMLESS, HONOURED, Family, Readout
from ..layers import Dropout
from ..padding import Tensor
from ..visibility import Visibility

SPARE = 8  # a line that several rows share can be this much longer than the longest row


def _reach(config: BertConfig) -> tuple[int, int]:
    """Returns the largest distance that is distinguished, and half the table's row count."""
    farthest, buckets = config.own["max_relative_positions"], config.own["position_buckets"]
    farthest = farthest if farthest > 0 else config.max_position_embeddings
    return farthest, buckets if buckets > 0 else farthest


def _rows(config: BertConfig, most: int) -> np.ndarray:
    """Returns the table row for each i - j from -most to most."""
    (farthest, half), distances = _reach(config), np.arange(-most, most + 1)
    if config.own["position_buckets"] > 0:
        exact, size = half // 2, np.abs(distances)
        doublings = np.log(np.maximum(size, exact) / exact) / np.log((farthest - 1) / exact)
        coarse = exact + np.ceil(doublings * (exact - 1))
        distances = np.where(size <= exact, distances, np.sign(distances) * coarse)
    return np.clip(distances + half, 0, 2 * half - 1).astype(np.int32)


class Distances(NamedTuple):
    vectors: Tensor  # [distances, hidden]: only the rows that a batch of this length can use
    for_queries: Tensor  # [batch, queries, keys]: an index into [query tokens × distances]
    for_keys: Tensor


class RelativeEmbeddings(Embeddings):
    has_positions = False

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.distances = self.make_table("distances", 2 * _reach(config)[1], config.hidden_size)
        self.distances_norm = self.make_norm("distances_norm")

    def relate(self, sees: Visibility) -> Visibility:
        most, length = self.config.max_position_embeddings + SPARE, sees.keys.layout.length
        rows = _rows(self.config, most)
        ends = rows if isinstance(length, int) else ops.convert_to_tensor(rows)
        first, end = ends[most - length + 1], ends[most + length - 1] + 1
        which = ops.take(rows, most - sees.distances(), axis=0) - first
        queries, keys = (side.layout.gathers().rows for side in (sees.queries, sees.keys))
        return sees.knowing(
            Distances(
                self.distances_norm(ops.convert_to_tensor(self.distances)[first:end]),
                queries[:, :, None] * (end - first) + which,
                keys[:, None, :] * (end - first) + which,
            )
        )


class DisentangledAttention(Attention):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.scale /= 3**0.5

    def queries_and_keys(
        self, queries: Tensor, tokens: Tensor, sees: Visibility, dropout: Dropout
    ) -> tuple[Tensor, Tensor, Visibility]:
        q, k, distances = self.query(queries), self.key(tokens), sees.relative
        vectors = dropout(distances.vectors, self.config.hidden_dropout_prob)
        scores = self._products(q, self.key(vectors) * self.scale, distances.for_queries)
        scores += self._products(k, self.query(vectors) * self.scale, distances.for_keys)
        return q, k, sees.plus(ops.transpose(scores, (0, 3, 1, 2)))

    def _products(self, tokens: Tensor, vectors: Tensor, places: Tensor) -> Tensor:
        """Multiplies each token by each distance, and gathers [batch, queries, keys, heads]."""
        shape = (-1, self.heads, tokens.shape[-1] // self.heads)
        tokens = ops.transpose(ops.reshape(tokens, shape), (1, 0, 2))
        vectors = ops.transpose(ops.reshape(vectors, shape), (1, 2, 0))
        products = ops.reshape(ops.matmul(tokens, vectors), (self.heads, -1))
        return ops.take(ops.transpose(products), places, axis=0)


class DisentangledLayer(EncoderLayer):
    attention_class = DisentangledAttention


def _read(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the keys that are supported only if they agree with `hidden_size`."""
    hidden = fields["hidden_size"]
    sizes = {
        "embedding_size": hidden,
        "pooler_hidden_size": hidden,
        "attention_head_size": hidden // fields["num_attention_heads"],
    }
    for name, size in sizes.items():
        if fields.get(name, size) != size:
            raise ModelError(f"its {name} is {fields[name]!r:.60}, not {size}")
    return {}


DEBERTA = Family(
    "DebertaV2",
    RelativeEmbeddings,
    DisentangledLayer,
    weights={
        "bert": "deberta",
        "self.query": "self.query_proj",
        "self.key": "self.key_proj",
        "self.value": "self.value_proj",
    },
    in_encoder={
        "encoder.rel_embeddings.weight": "embeddings.distances",
        "encoder.LayerNorm": "embeddings.distances_norm",
    },
    keys={"classifier_dropout": "cls_dropout"},
    defaults={
        "intermediate_size": 6144,
        "layer_norm_eps": 1e-7,
        "relative_attention": False,
        "position_biased_input": True,
        "share_att_key": False,
        "pos_att_type": None,
        "norm_rel_ebd": "none",
    },
    fixed={"type_vocab_size": 0},
    extras={"position_buckets": -1, "max_relative_positions": -1, "pooler_dropout": 0.0},
    settings={
        "relative_attention": (True,),
        "position_biased_input": (False,),
        "share_att_key": (True,),
        "pos_att_type": (["p2c", "c2p"], ["c2p", "p2c"], "p2c|c2p", "c2p|p2c"),
        "norm_rel_ebd": ("layer_norm",),
        "type_vocab_size": (0,),
        "pooler_hidden_act": ("gelu",),
        "legacy": (True,),  # selects the weight names of the masked-LM head
        "conv_kernel_size": (0,),  # DeBERTa-v2 has a convolution, and v3 has none
        **dict.fromkeys(["conv_act", "conv_groups"], HARMLESS),
        **dict.fromkeys(["embedding_size", "pooler_hidden_size", "attention_head_size"], HONOURED),
    },
    spelled_out={"type_vocab_size": 0},
    read=_read,
    readouts=dict.fromkeys(
        [CLASSES, CHOICES],
        Readout(
            "gelu_erf",
            weights={"pre_classifier": "pooler.dense"},
            dropout_before=lambda config: config.own["pooler_dropout"],
        ),
    ),
    has_pooler=False,
)
