"""The input representation (§3, Figure 2): word piece + segment + position."""

from collections.abc import Callable
from typing import Any

from keras import ops

from .config import BertConfig
from .layers import Block, Dropout
from .padding import Layout, Tensor
from .visibility import Visibility

LookUp = Callable[[Tensor], Tensor]  # [tokens] ids → [tokens, hidden]


class Embeddings(Block):
    is_in_every_checkpoint = True
    has_positions = has_biases = True

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        size, segments = config.embedding_size, config.type_vocab_size
        positions = config.position_offset + config.max_position_embeddings
        self.words = self.make_table("words", config.vocab_size, size)
        self.segments = self.make_table("segments", segments, size) if segments else None
        if self.has_positions:
            self.positions = self.make_table("positions", positions, size)
        self.norm = self.make_norm("norm", size, self.has_biases)

    def make_table(self, name: str, rows: int, size: int) -> Tensor:
        """Adds an embedding table.

        It stays float32 at any precision, because reading a few rows would cast the whole table.
        """
        return self.add_weight((rows, size), self.initializer(), autocast=False, name=name)

    def call(
        self,
        input_ids: Tensor,
        segment_ids: Tensor,
        *,
        layout: Layout,
        dropout: Dropout,
        look_up: LookUp | None = None,
    ) -> Tensor:
        """Two [batch, length] grids of ids → [tokens, hidden]."""
        ids = layout.pack(input_ids)
        summed = look_up(ids) if look_up else ops.take(self.words, ids, axis=0)
        if self.config.type_vocab_size > 1:
            summed += ops.take(self.segments, layout.pack(segment_ids), axis=0)
        elif self.segments is not None:  # there is only one segment
            summed += self.segments
        if self.has_positions:
            places = ops.arange(layout.length, dtype="int32") + self.config.position_offset
            places = layout.pack(ops.zeros_like(input_ids) + places)
            summed += ops.take(self.positions, places, axis=0)
        return dropout(self.norm(summed), self.dropout_rate)

    @property
    def dropout_rate(self) -> float:
        return self.config.hidden_dropout_prob

    def relate(self, sees: Visibility) -> Visibility:
        """Adds relative positions to `sees`. BERT needs none: positions are in its input."""
        return sees
