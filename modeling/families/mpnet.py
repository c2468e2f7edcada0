"""MPNet (Song et al. 2020): RoBERTa, with a learned bias for the distance from a query to a key.

All layers share the bias. As in T5, there is one bucket for each distance under 8, and then two for
each doubling, up to 128. Keys after the query have 16 separate buckets.
"""

from typing import Any

import numpy as np
from keras import ops

from ..config import BertConfig
from ..embeddings import Embeddings
from ..encoder import EncoderLayer
from ..family import CLASSES, Family
from ..visibility import Visibility
from .roberta import CLASSIFIER, LM_HEAD

BUCKETS, EXACT, FARTHEST = 32, 8, 128


def _buckets() -> np.ndarray:
    """Returns the bucket of each distance from -FARTHEST to FARTHEST."""
    distances = np.arange(-FARTHEST, FARTHEST + 1)
    size = np.abs(distances)
    coarse = EXACT + np.floor(2 * np.log2(np.maximum(size, EXACT) / EXACT))
    bucket = np.where(size < EXACT, size, np.minimum(coarse, BUCKETS // 2 - 1))
    return np.where(distances > 0, bucket + BUCKETS // 2, bucket).astype(np.int32)


class BiasedEmbeddings(Embeddings):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.by_bucket = self.make_table("by_bucket", BUCKETS, config.num_attention_heads)

    def relate(self, sees: Visibility) -> Visibility:
        by_distance = ops.take(self.by_bucket, _buckets(), axis=0)
        distances = ops.maximum(ops.minimum(sees.distances(), FARTHEST), -FARTHEST)
        bias = ops.take(by_distance, distances + FARTHEST, axis=0)  # [batch, queries, keys, heads]
        return sees.plus(ops.transpose(bias, (0, 3, 1, 2)))


MPNET = Family(
    "MPNet",
    BiasedEmbeddings,
    EncoderLayer,
    weights={
        "bert": "mpnet",
        "attention.self.query": "attention.attn.q",
        "attention.self.key": "attention.attn.k",
        "attention.self.value": "attention.attn.v",
        "attention.output.dense": "attention.attn.o",
        "attention.output.LayerNorm": "attention.LayerNorm",
        **LM_HEAD,
    },
    in_encoder={"encoder.relative_attention_bias.weight": "embeddings.by_bucket"},
    defaults={"pad_token_id": 1},
    fixed={"type_vocab_size": 0},
    # Transformers always uses these two values, whatever the config says.
    settings={"relative_attention_num_buckets": (BUCKETS,), "pad_token_id": (1,)},
    spelled_out={"relative_attention_num_buckets": BUCKETS},
    readouts={CLASSES: CLASSIFIER},
    counts_from_padding=True,
    has_position_bias=True,
    transform_activation="gelu_erf",
)
