"""Stock Keras parts, set to BERT's arithmetic where Keras's defaults differ."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from .activations import ACTIVATIONS as ACTIVATIONS  # also public under this name
from .config import BertConfig
from .padding import Tensor


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Decides the weights that are made within it. Keras's initializers take their seeds from
    Python's `random`, whose state is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


class LayerNormalization(keras.layers.LayerNormalization):
    """Keras's, with fewer passes over the tokens, and less kept for the gradient."""

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, "float32")
        x = x - ops.mean(x, -1, keepdims=True)
        x = x * ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + self.epsilon)
        return ops.cast(ops.add(x * self.gamma, self.beta), self.compute_dtype)


class Block(keras.layers.Layer):
    """A layer that makes its weights at once: the config fixes their shapes."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.built = True

    def inherited(self) -> dict[str, Any]:
        """What Keras does not pass down to the layers that are made inside a constructor."""
        return {"dtype": self.dtype_policy, "trainable": self.trainable}

    def initializer(self) -> keras.Initializer:
        """A new one for each weight: a Keras initializer gives the same values at every call."""
        return keras.initializers.TruncatedNormal(stddev=self.config.initializer_range)

    def make_dense(self, name: str, inputs: int, outputs: int) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            outputs, kernel_initializer=self.initializer(), name=name, **self.inherited()
        )
        layer.build((None, inputs))
        return layer

    def make_norm(self, name: str) -> LayerNormalization:
        layer = LayerNormalization(
            epsilon=self.config.layer_norm_eps, name=name, **self.inherited()
        )
        layer.build((None, self.config.hidden_size))
        return layer


class Dropout(keras.random.SeedGenerator):
    """The dropout of one forward pass. With no seed it is off.

    Each mask depends only on the pass's seed (two integers) and on how many were drawn before it,
    so a resumed run draws the same masks, and replicas with their own seeds draw different ones.
    """

    def __init__(self, seed: Tensor | None) -> None:
        # Keras takes a tensor as a seed only from a SeedGenerator. This one has no variable.
        self.seed: Tensor = seed
        self.drawn = 0

    def next(self, ordered: bool = True) -> Tensor:
        self.drawn += 1
        return self.seed + self.drawn

    def drops(self, rate: float) -> bool:
        return self.seed is not None and rate > 0

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        if not self.drops(rate):
            return x
        # Drawn in float32, or the mask would change with the precision. It is 1 where the noise
        # reaches the rate: on a CPU, floor is faster than a comparison and a cast.
        noise = keras.random.uniform(ops.shape(x), seed=self, dtype="float32")
        return x * (ops.cast(ops.floor(noise + (1 - rate)), x.dtype) * (1 / (1 - rate)))
