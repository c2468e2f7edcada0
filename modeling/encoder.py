"""The encoder (§3): embeddings, a stack of Transformer layers, and the pooler."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from .activations import ACTIVATIONS
from .attention import Attention
from .base import Bert
from .config import BertConfig
from .embeddings import LookUp
from .errors import ModelError
from .layers import Block, Dropout
from .padding import Layout, RealTokens, SharedLines, Tensor
from .visibility import Places, Visibility

# An optional input: the precomputed output of the frozen layers, [batch, length, hidden].
FROZEN_OUTPUT = "frozen_output"


class EncoderLayer(Block):
    """Attention, then a feed-forward network. Each is followed by a residual and LayerNorm."""

    is_in_every_checkpoint = True
    attention_class: type[Attention] = Attention

    def __init__(self, config: BertConfig, index: int = 0, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.attention = self.attention_class(config, name="attention", **self.inherited())
        self.attention_norm = self.make_norm("attention_norm")
        self.expand = self.make_dense("expand", config.hidden_size, config.intermediate_size)
        self.contract = self.make_dense("contract", config.intermediate_size, config.hidden_size)
        self.output_norm = self.make_norm("output_norm")

    def call(
        self, queries: Tensor, tokens: Tensor, *, sees: Visibility, dropout: Dropout
    ) -> Tensor:
        """Returns the new values of `queries`, which are all of `tokens` or a subset of them."""
        rate = self.config.hidden_dropout_prob
        attended = self.attention(queries, tokens, sees=sees, dropout=dropout)
        x = self.attention_norm(queries + dropout(attended, rate))
        transformed = self.contract(ACTIVATIONS[self.config.hidden_act](self.expand(x)))
        return self.output_norm(x + dropout(transformed, rate))

    def probabilities(self, tokens: Tensor, sees: Visibility) -> Tensor:
        return self.attention.probabilities(tokens, sees)


@keras.saving.register_keras_serializable("bertkit")
class BertModel(Bert):
    """The encoder without a head. Use it directly, or as a layer of another Keras model.

    The input is a dict of [batch, length] integers: `input_ids` and, optionally, `input_mask` and
    `segment_ids`. The output is a dict of:

        sequence_output   [batch, length, hidden], the paper's T; zero at padding
        pooled_output     [batch, hidden], the paper's C, if the model has a pooler
        hidden_states     with `all_layers=True`, the embeddings' output and then each layer's
        attentions        with `attentions=True`, each layer's probabilities, [batch, heads, length
                          (from), length (to)]; zero at padding
    """

    architecture = "BertModel"
    frozen_layers = 0

    def __init__(self, config: BertConfig, pooler: bool = True, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden, family = config.hidden_size, config.traits
        self.embeddings = family.embeddings(config, name="embeddings", **self.inherited())
        self.stack = [
            family.layer(config, index, name=f"layer_{index}", **self.inherited())
            for index in range(config.num_hidden_layers)
        ]
        pooler = pooler and family.has_pooler
        self.pooler = self.make_dense("pooler", hidden, hidden) if pooler else None

    def freeze_lower_layers(self, count: int) -> None:
        """Disables training and dropout in the embeddings and the first `count` layers."""
        self.frozen_layers = count
        for layer in (self.embeddings, *self.stack[:count]):
            layer.trainable = False

    def call(
        self,
        inputs: Mapping[str, Tensor],
        training: bool | None = False,
        *,
        dropout: Dropout | None = None,
        real_tokens: RealTokens | SharedLines | None = None,
        positions: Tensor | None = None,
        look_up: LookUp | None = None,
        all_layers: bool = False,
        attentions: bool = False,
        depth: int | None = None,
    ) -> dict[str, Any]:
        """Encodes a batch.

        Args:
            dropout: the source of dropout masks, for a caller that chooses its own seeds.
            real_tokens: the result of `find_real_tokens` or `share_lines`. If given, computation on
                padding is skipped.
            positions: the token positions to compute, with shape [batch, chosen]. The first must be
                the position that the pooler reads (`pooled_position`). The last layer then computes
                only these, and `sequence_output` is [batch, chosen, hidden].
            look_up: a function from token ids to word embeddings, for a trainer that holds only
                part of the embedding table.
            depth: how many layers to compute. By default, all of them.
        """
        dropout = dropout or self.make_dropout(training)
        ids, mask, segments = self._unpack(inputs)
        layout = Layout(ids, real_tokens, ids.shape[1] or self.config.max_position_embeddings)
        visible = layout.crop(mask)

        def to_grid(tokens: Tensor) -> Tensor:
            tokens = ops.cast(tokens, self.compute_dtype)
            grid = layout.spread(tokens) * ops.cast(visible != 0, tokens.dtype)[:, :, None]
            if real_tokens is None:
                return grid
            return ops.pad(grid, ((0, 0), (0, ops.shape(ids)[1] - layout.length), (0, 0)))

        def dropout_at(index: int) -> Dropout:
            return Dropout(None) if index < self.frozen_layers else dropout

        if FROZEN_OUTPUT in inputs:
            first, states = self.frozen_layers, [layout.pack(layout.crop(inputs[FROZEN_OUTPUT]))]
        else:
            grids = layout.crop(ids), layout.crop(segments)
            embedded = self.embeddings(
                *grids, layout=layout, dropout=dropout_at(0), look_up=look_up
            )
            first, states = 0, [embedded]
        causal = self.config.left_to_right
        sees = self.embeddings.relate(Visibility.among(layout, visible, causal))

        def seen_from(queries: Places) -> Visibility:
            return self.embeddings.relate(
                Visibility(queries, Places.whole(layout, visible), causal)
            )

        for index, layer in enumerate(self.stack[first:depth], first):
            queries = states[-1]
            if positions is not None and layer is self.stack[-1]:
                queries = layout.select(queries, positions)
                sees = seen_from(Places.chosen(positions))
            states.append(layer(queries, states[-1], sees=sees, dropout=dropout_at(index)))

        if positions is None:
            last = to_grid(states[-1])
        else:
            last = sees.queries.layout.spread(ops.cast(states[-1], self.compute_dtype))
        outputs: dict[str, Any] = {"sequence_output": last}
        if self.pooler is not None:
            summary = last[:, 0]
            if causal and positions is None:
                summary = layout.select(states[-1], self.pooled_position(inputs))
            outputs["pooled_output"] = ops.tanh(self.pooler(summary))
        if all_layers:
            outputs["hidden_states"] = [*map(to_grid, states[:-1]), last]
        if attentions:  # recomputed here, so that other calls do not have to keep them
            real, cropped = ops.cast(visible != 0, "float32"), ops.shape(ids)[1] - layout.length
            sees_all = seen_from(Places.whole(layout, visible))
            outputs["attentions"] = [
                ops.pad(
                    layer.probabilities(x, sees_all) * real[:, None, :, None],
                    ((0, 0), (0, 0), (0, cropped), (0, cropped)),
                )
                for layer, x in zip(self.stack, states, strict=False)
            ]
        return outputs

    def pooled_position(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns the position of C, [batch, 1].

        That is [CLS] or, in a left-to-right model, the last token, which alone has seen all the
        text.
        """
        ids, mask, _ = self._unpack(inputs)
        if not self.config.left_to_right:
            return ops.zeros_like(ids[:, :1])
        places = ops.arange(ops.shape(ids)[1], dtype="int32")
        return ops.max(ops.where(mask != 0, places, 0), axis=1, keepdims=True)

    def _unpack(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        ids = ops.cast(inputs["input_ids"], "int32")
        length, limit = ids.shape[-1], self.config.max_position_embeddings
        if isinstance(length, int) and length > limit:
            raise ModelError(f"These rows have {length} positions; the model has only {limit}.")
        mask = ops.cast(inputs.get("input_mask", ops.ones_like(ids)), "int32")
        return ids, mask, ops.cast(inputs.get("segment_ids", ops.zeros_like(ids)), "int32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pooler": self.pooler is not None}
