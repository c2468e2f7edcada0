"""Multi-head attention, as in "Attention Is All You Need" (§3.2 there)."""

from typing import Any

from keras import ops

from .config import BertConfig
from .layers import Block, Dropout
from .padding import Layout, Tensor


class Visibility:
    """Which tokens attend (`queries`), and what they may attend to (`keys`, less the padding)."""

    def __init__(self, queries: Layout, keys: Layout, input_mask: Tensor) -> None:
        self.queries = queries
        self.keys = keys
        # [batch, 1, 1, length]. After the softmax, -10000 is a weight of exactly 0.
        self.bias = ops.cast(input_mask == 0, "float32")[:, None, None, :] * -10000.0


class Attention(Block):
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
        heads = self.config.num_attention_heads
        width = self.config.hidden_size // heads

        def by_head(x: Tensor, layout: Layout, axes: tuple[int, ...]) -> Tensor:
            grid = ops.reshape(layout.spread(x), (layout.batch, layout.length, heads, width))
            return ops.transpose(grid, axes)

        # q and v are [batch, heads, length, width]; k is [batch, heads, width, length].
        q = by_head(self.query(queries) * width**-0.5, sees.queries, (0, 2, 1, 3))
        k = by_head(self.key(tokens), sees.keys, (0, 2, 3, 1))
        v = by_head(self.value(tokens), sees.keys, (0, 2, 1, 3))

        scores = ops.cast(ops.matmul(q, k), "float32") + sees.bias
        weights = ops.cast(ops.softmax(scores), v.dtype)  # [batch, heads, length, length]
        weights = dropout(weights, self.config.attention_probs_dropout_prob)

        context = ops.transpose(ops.matmul(weights, v), (0, 2, 1, 3))
        context = ops.reshape(context, (sees.queries.batch, sees.queries.length, heads * width))
        return self.merge(sees.queries.pack(context))
