"""Multi-head attention, as in "Attention Is All You Need" (§3.2 there)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from .config import BertConfig
from .derivatives import is_predicting
from .fusing import fusable
from .layers import Block, Dropout
from .padding import Tensor
from .visibility import Visibility

LONG = 1024  # keys. At 8,192 keys, the scores of twelve heads would take 3 GB per row.
Drop = Callable[[Tensor], Tensor]


class Attention(Block):
    is_in_every_checkpoint = True

    def __init__(self, config: BertConfig, has_biases: bool = True, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden, self.heads = config.hidden_size, config.num_attention_heads
        self.scale = (hidden // self.heads) ** -0.5
        self.query = self.make_dense("query", hidden, hidden, has_biases)
        self.key = self.make_dense("key", hidden, hidden, has_biases)
        self.value = self.make_dense("value", hidden, hidden, has_biases)
        self.merge = self.make_dense("merge", hidden, hidden, has_biases)

    def call(
        self, queries: Tensor, tokens: Tensor, *, sees: Visibility, dropout: Dropout
    ) -> Tensor:
        """Lets each row of `queries` attend to the `tokens` of its own sequence."""
        rate = self.config.attention_probs_dropout_prob
        drop = (lambda weights: dropout(weights, rate)) if dropout.drops(rate) else None
        q, k, sees = self.queries_and_keys(queries, tokens, sees, dropout)
        return self.merge(attend(q, k, self.value(tokens), sees, self.heads, self.scale, drop))

    def queries_and_keys(
        self, queries: Tensor, tokens: Tensor, sees: Visibility, dropout: Dropout
    ) -> tuple[Tensor, Tensor, Visibility]:
        """Returns the queries and keys, each [tokens, hidden], and the visibility to use."""
        return self.query(queries), self.key(tokens), sees

    def probabilities(self, tokens: Tensor, sees: Visibility) -> Tensor:
        """Returns the attention probabilities, before dropout."""
        q, k, sees = self.queries_and_keys(tokens, tokens, sees, Dropout(None))
        q = sees.queries.layout.spread_heads(q * self.scale, self.heads)
        return _probabilities(q, sees.keys.layout.spread_heads(k, self.heads), sees.bias)


@fusable
def attend(
    q: Tensor, k: Tensor, v: Tensor, sees: Visibility, heads: int, scale: float, drop: Drop | None
) -> Tensor:
    """Computes softmax(Q·Kᵀ / √width)·V. Inputs and output are [tokens, hidden]."""
    queries, keys, width = sees.queries.layout, sees.keys.layout, q.shape[-1] // heads
    q = queries.spread_heads(q * scale, heads)  # [batch, heads, length, width]
    k, v = keys.spread_heads(k, heads), keys.spread_heads(v, heads)

    def at_once() -> Tensor:
        weights = ops.cast(_probabilities(q, k, sees.bias), v.dtype)
        return ops.matmul(drop(weights) if drop else weights, v)

    if not drop and _has_fused_kernel(q, k):
        context = _in_one_kernel(q, k, v, sees.bias)
    elif is_predicting() and keys.at_most > LONG:
        context = ops.cond(keys.length > LONG, lambda: _head_by_head(q, k, v, sees.bias), at_once)
    else:
        context = at_once()
    return queries.pack_heads(context, heads, width)


def _probabilities(q: Tensor, k: Tensor, bias: Tensor) -> Tensor:
    """Returns […, queries, keys], in float32."""
    return ops.softmax(ops.cast(ops.matmul(q, ops.swapaxes(k, -2, -1)), "float32") + bias)


def _has_fused_kernel(q: Tensor, k: Tensor) -> bool:
    """TensorFlow has none. On a TPU, Keras's kernel for JAX would ignore the bias."""
    if keras.backend.backend() != "jax":
        return bool(keras.backend.backend() == "torch")
    suits_cudnn = q.dtype != "float32" and q.shape[2] % 2 == k.shape[2] % 2 == 0
    return bool(suits_cudnn and keras.distribution.list_devices()[0].startswith("gpu"))


def _in_one_kernel(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Uses the backend's fused kernel, which may be flash attention. It has no dropout."""
    bias = ops.cast(bias, q.dtype) + ops.zeros_like(q[:, :1, :, :1])  # a row for each query
    q, k, v = (ops.swapaxes(x, 1, 2) for x in (q, k, v))
    return ops.swapaxes(ops.dot_product_attention(q, k, v, bias, scale=1.0), 1, 2)


def _head_by_head(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Computes attention with only one head's scores, for one row, in memory at a time."""
    batch, heads = ops.shape(q)[:2]

    def of_head(_: Tensor, number: Tensor) -> tuple[Tensor, Tensor]:
        row, head = number // heads, number % heads
        head_bias = bias[row, head % ops.shape(bias)[1]]
        weights = _probabilities(q[row, head], k[row, head], head_bias)
        context = ops.matmul(ops.cast(weights, v.dtype), v[row, head])
        return context, context

    contexts = ops.scan(of_head, q[0, 0], ops.arange(batch * heads, dtype="int32"))[1]
    return ops.reshape(contexts, ops.shape(q))
