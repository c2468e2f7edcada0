"""The input representation (§3, Figure 2): word piece + segment + position."""

from collections.abc import Callable
from typing import Any

from keras import ops

from .config import BertConfig
from .layers import Block, Dropout
from .padding import Layout, Tensor

LookUp = Callable[[Tensor], Tensor]  # [tokens] ids → [tokens, hidden]


class Embeddings(Block):
    is_in_every_checkpoint = True

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)

        def table(name: str, rows: int) -> Tensor:
            # In float32 at any precision: a cast would be of the whole table, for a few rows.
            shape = (rows, config.hidden_size)
            return self.add_weight(shape, self.initializer(), autocast=False, name=name)

        self.words = table("words", config.vocab_size)
        self.segments = (
            table("segments", config.type_vocab_size) if config.type_vocab_size else None
        )
        self.positions = table("positions", config.position_offset + config.max_position_embeddings)
        self.norm = self.make_norm("norm")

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
        places = ops.arange(layout.length, dtype="int32") + self.config.position_offset
        ids = layout.pack(input_ids)
        summed = look_up(ids) if look_up else ops.take(self.words, ids, axis=0)
        if self.config.type_vocab_size > 1:
            summed += ops.take(self.segments, layout.pack(segment_ids), axis=0)
        elif self.segments is not None:  # every token is in the one segment
            summed += self.segments
        summed += ops.take(self.positions, layout.pack(ops.zeros_like(input_ids) + places), axis=0)
        return dropout(self.norm(summed), self.config.hidden_dropout_prob)
