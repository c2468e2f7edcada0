"""The feature-based approach (§5.3): some layers of a frozen encoder feed a two-layer BiLSTM.

§5.1 puts the same BiLSTM on a left-to-right encoder's last layer, and trains both.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from .config import BertConfig
from .errors import ModelError
from .layers import Block, Dropout, next_seed
from .lstm import read_both_ways
from .padding import Layout, Tensor


@dataclasses.dataclass(frozen=True)
class FeatureBased:
    layers: Sequence[int]  # of `hidden_states`: 0 is the embeddings, and 1 the first layer
    weighted: bool = False  # take a learned weighted sum of the layers instead of concatenating
    lstm_size: int = 768  # in each direction
    trains_encoder: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))


class FeatureReader(Block):
    def __init__(self, config: BertConfig, choice: FeatureBased, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        count, depth = len(choice.layers), config.num_hidden_layers
        if not count or not all(-depth - 1 <= index <= depth for index in choice.layers):
            raise ModelError(f"The layers must be from 0 to {depth}, not {list(choice.layers)}.")
        self.choice = choice
        self.mix = self.add_weight((count,), "zeros", name="mix") if choice.weighted else None
        self.lstms = []
        for width in (config.hidden_size * (1 if choice.weighted else count), 2 * choice.lstm_size):
            how = {"return_sequences": True, **self.inherited()}
            forward, backward = (
                keras.layers.LSTM(
                    choice.lstm_size,
                    kernel_initializer=keras.initializers.GlorotUniform(seed=next_seed()),
                    recurrent_initializer=keras.initializers.Orthogonal(seed=next_seed()),
                    seed=0,  # for the LSTM's built-in dropout, which is off
                    go_backwards=back,
                    **how,
                )
                for back in (False, True)
            )
            both = keras.layers.Bidirectional(forward, backward_layer=backward, **self.inherited())
            both.build((None, None, width))
            self.lstms.append(both)

    def call(
        self, states: Sequence[Tensor], input_mask: Tensor, *, layout: Layout, dropout: Dropout
    ) -> Tensor:
        """The encoder's `hidden_states` → [batch, length, 2 × lstm_size]."""
        chosen = [layout.crop(states[index]) for index in self.choice.layers]
        if self.mix is None:
            x = ops.concatenate(chosen, -1)
        else:
            shares = ops.cast(ops.softmax(self.mix), chosen[0].dtype)
            x = sum(state * shares[index] for index, state in enumerate(chosen))
        for both in self.lstms:
            tokens = dropout(layout.pack(x), self.config.hidden_dropout_prob)
            x = read_both_ways(both, tokens, input_mask, layout)
        return ops.pad(x, ((0, 0), (0, ops.shape(input_mask)[1] - layout.length), (0, 0)))

    def named_variables(self) -> Iterator[tuple[str, Any]]:
        if self.mix is not None:
            yield "features.mix", self.mix
        for index, both in enumerate(self.lstms):
            for way in ("forward", "backward"):
                cell, name = getattr(both, f"{way}_layer").cell, f"features.lstm.{index}.{way}"
                yield f"{name}.input", cell.kernel
                yield f"{name}.recurrent", cell.recurrent_kernel
                yield f"{name}.bias", cell.bias
