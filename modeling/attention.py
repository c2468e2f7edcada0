"""Multi-head attention, as in "Attention Is All You Need" (§3.2 there)."""

from typing import Any

import keras
from keras import ops

from .config import BertConfig
from .layers import Block, Dropout
from .padding import Layout, LinesLayout, SharedLines, Tensor

FUSING_BACKENDS = ("jax", "torch")  # TensorFlow has no fused kernel for attention


class Visibility:
    """Which tokens attend (`queries`), and what they may attend to (`keys`, less the padding).

    For a left-to-right model, `up_to` [batch, queries] is the last position that each may see.
    """

    def __init__(
        self, queries: Layout, keys: Layout, input_mask: Tensor, up_to: Tensor | None = None
    ) -> None:
        self.queries = queries
        self.keys = keys
        unseen = (input_mask == 0)[:, None, :]
        if up_to is not None:
            later = ops.arange(keys.length, dtype="int32") > ops.cast(up_to, "int32")[:, :, None]
            unseen = ops.logical_or(unseen, later)
        # [batch, 1, 1 or queries, length]. After the softmax, -10000 is a weight of exactly 0.
        self.bias = ops.cast(unseen, "float32")[:, None] * -10000.0

    @classmethod
    def among(cls, layout: Layout, input_mask: Tensor, causal: bool) -> "Visibility":
        """Every token attends. Where rows share a line, each sees only its own part of it."""
        shared = layout.real_tokens
        if isinstance(shared, SharedLines):
            input_mask = ops.take(layout.pack(input_mask), shared.lines.rows, axis=0)
            layout = LinesLayout(input_mask, shared.lines)
        sees = cls(layout, layout, input_mask, ops.arange(layout.length)[None] if causal else None)
        if isinstance(shared, SharedLines):
            is_other = shared.owners[:, None, :, None] != shared.owners[:, None, None, :]
            sees.bias = ops.where(is_other, -20000.0, sees.bias)
        return sees


class Attention(Block):
    is_in_every_checkpoint = True

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden = config.hidden_size
        self.query = self.make_dense("query", hidden, hidden)
        self.key = self.make_dense("key", hidden, hidden)
        self.value = self.make_dense("value", hidden, hidden)
        self.merge = self.make_dense("merge", hidden, hidden)

    def call(
        self, queries: Tensor, tokens: Tensor, *, sees: Visibility, dropout: Dropout
    ) -> Tensor:
        """Lets each row of `queries` attend to the `tokens` of its own sequence."""
        heads, rate = self.config.num_attention_heads, self.config.attention_probs_dropout_prob
        q, k = self._queries_and_keys(queries, tokens, sees)
        v = sees.keys.spread_heads(self.value(tokens), heads)

        if keras.backend.backend() in FUSING_BACKENDS and not dropout.drops(rate):
            context = _fused_attention(q, k, v, sees.bias)
        else:
            weights = ops.cast(_probabilities(q, k, sees.bias), v.dtype)
            context = ops.matmul(dropout(weights, rate), v)
        return self.merge(sees.queries.pack_heads(context, heads, self.config.hidden_size // heads))

    def probabilities(self, queries: Tensor, tokens: Tensor, sees: Visibility) -> Tensor:
        """How much each query attends to each token, before dropout."""
        return _probabilities(*self._queries_and_keys(queries, tokens, sees), sees.bias)

    def _queries_and_keys(
        self, queries: Tensor, tokens: Tensor, sees: Visibility
    ) -> tuple[Tensor, Tensor]:
        """Each is [batch, heads, length, width], as the values are."""
        heads = self.config.num_attention_heads
        width = self.config.hidden_size // heads
        q = sees.queries.spread_heads(self.query(queries) * width**-0.5, heads)
        return q, sees.keys.spread_heads(self.key(tokens), heads)


def _probabilities(q: Tensor, k: Tensor, bias: Tensor) -> Tensor:
    """softmax(Q·Kᵀ / √width), [batch, heads, length, length], in float32."""
    return ops.softmax(ops.cast(ops.matmul(q, ops.swapaxes(k, 2, 3)), "float32") + bias)


def _fused_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """The same in one kernel, which on a GPU can be flash attention. It has no dropout."""
    bias = ops.cast(bias, q.dtype) + ops.zeros_like(q[:, :1, :, :1])  # a row for each query
    q, k, v = (ops.swapaxes(x, 1, 2) for x in (q, k, v))
    return ops.swapaxes(ops.dot_product_attention(q, k, v, bias, scale=1.0), 1, 2)
