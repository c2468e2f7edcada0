"""Standard Keras layers, configured for BERT's arithmetic where Keras's defaults differ."""

import contextlib
import contextvars
import random
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from .activations import ACTIVATIONS as ACTIVATIONS  # also public under this name
from .config import BertConfig
from .derivatives import written_out
from .fusing import fusable
from .padding import Tensor

_seeds = contextvars.ContextVar[random.Random | None]("seeds", default=None)
_is_loading = contextvars.ContextVar("is_loading", default=False)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the initializers of the weights that this thread creates inside the context."""
    token = _seeds.set(random.Random(seed))
    try:
        yield
    finally:
        _seeds.reset(token)


@contextlib.contextmanager
def loading(is_loading: bool = True) -> Iterator[None]:
    """Skips the random initialization of weights that every checkpoint has (4 s for BASE)."""
    token = _is_loading.set(is_loading)
    try:
        yield
    finally:
        _is_loading.reset(token)


def next_seed() -> int:
    """Returns a seed for an initializer.

    Outside `seeded`, it is drawn as Keras would draw it: from Python's `random`, which threads
    share.
    """
    return (_seeds.get() or random).randint(1, 10**9)


class LayerNormalization(keras.layers.LayerNormalization):
    """Keras's layer with a custom gradient, which takes fewer passes and less memory."""

    def call(self, inputs: Tensor) -> Tensor:
        given = (inputs, self.gamma, self.beta) if self.center else (inputs, self.gamma)
        floats = (ops.cast(ops.convert_to_tensor(x), "float32") for x in given)
        return ops.cast(normalize(self.epsilon, *floats), self.compute_dtype)


@fusable
def normalize(epsilon: float, *tensors: Tensor) -> Tensor:
    """Applies LayerNorm. The tensors are x, gamma and, optionally, beta."""

    @written_out
    def function(x: Tensor, gamma: Tensor, *beta: Tensor) -> tuple[Tensor, Any]:
        x = x - _mean(x)
        scale = ops.rsqrt(_mean(ops.square(x)) + epsilon)
        unit = x * scale

        def back(upstream: Tensor) -> tuple[Tensor, ...]:
            slope = upstream * gamma
            slope = (slope - _mean(slope) - unit * _mean(slope * unit)) * scale
            return slope, *_sums_of_rows(upstream * unit, *(upstream for _ in beta))

        return ops.add(unit * gamma, *beta) if beta else unit * gamma, back

    return function(*tensors)


class WideDense(keras.layers.Dense):
    """A dense layer that subtracts the negated bias, to prevent kernel fusion.

    TensorFlow fuses a matmul with the addition after it. At BASE's feed-forward width, the fused
    kernel takes up to twice as long on some CPUs. A subtraction is never fused.
    """

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return _subtract(ops.matmul(inputs, self.kernel), ops.multiply(self.bias, -1.0))


@written_out
def _subtract(x: Tensor, row: Tensor) -> tuple[Tensor, Any]:
    return x - row, lambda upstream: (upstream, -_sums_of_rows(upstream)[0])


def _mean(x: Tensor) -> Tensor:
    return ops.mean(x, -1, keepdims=True)


def _sums_of_rows(*tensors: Tensor) -> list[Tensor]:
    """For tensors of one shape. On a CPU, a matmul sums rows faster than a reduction does."""
    rows = [x if len(x.shape) == 2 else ops.reshape(x, (-1, x.shape[-1])) for x in tensors]
    ones = ops.ones((1, ops.shape(rows[0])[0]), rows[0].dtype)
    return [ops.reshape(ops.matmul(ones, x), (-1,)) for x in rows]


class Block(keras.layers.Layer):
    """A layer that creates its weights in its constructor, since the config fixes their shapes."""

    is_in_every_checkpoint = False

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.built = True

    @classmethod
    def is_stock(cls) -> bool:
        """Returns whether this class is built in.

        A custom subclass may have layers that no checkpoint has, even in its encoder.
        """
        return cls.__module__.startswith("bertkit.modeling")

    def inherited(self) -> dict[str, Any]:
        """Returns the arguments that Keras does not pass on to layers created in a constructor."""
        return {"dtype": self.dtype_policy, "trainable": self.trainable}

    def initializer(self) -> keras.Initializer:
        """Returns a new initializer. A reused one would give every weight the same values."""
        drawn = keras.initializers.TruncatedNormal(0.0, self.config.initializer_range, next_seed())
        is_loaded = self.is_in_every_checkpoint and _is_loading.get()
        return keras.initializers.Zeros() if is_loaded else drawn

    def make_dense(
        self, name: str, inputs: int, outputs: int, has_bias: bool = True
    ) -> keras.layers.Dense:
        layer = (WideDense if has_bias and 3072 in (inputs, outputs) else keras.layers.Dense)(
            outputs,
            use_bias=has_bias,
            kernel_initializer=self.initializer(),
            name=name,
            **self.inherited(),
        )
        layer.build((None, inputs))
        return layer

    def make_norm(
        self, name: str, size: int | None = None, has_bias: bool = True
    ) -> LayerNormalization:
        layer = LayerNormalization(
            epsilon=self.config.layer_norm_eps, center=has_bias, name=name, **self.inherited()
        )
        layer.build((None, size or self.config.hidden_size))
        return layer


class Dropout(keras.random.SeedGenerator):
    """The dropout of one forward pass. With no seed it is off.

    Each mask depends only on the pass's seed (two integers) and on how many were drawn before it,
    so a resumed run draws the same masks, and replicas with their own seeds draw different ones.
    """

    def __init__(self, seed: Tensor | None) -> None:
        # Keras accepts a tensor seed only from a SeedGenerator. This subclass has no variable.
        self.seed: Tensor = seed
        self.drawn = 0

    def next(self, ordered: bool = True) -> Tensor:
        self.drawn += 1
        return self.seed + self.drawn

    def drops(self, rate: float) -> bool:
        return self.seed is not None and rate > 0

    def random_bits(self, count: int) -> Tensor:
        """Returns [count, 1] numbers of 32 bits."""
        return keras.random.randint((count, 1), -(2**31), 2**31 - 1, seed=self)

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        if not self.drops(rate):
            return x
        # Drawing random numbers is the slow part, so each 32-bit number serves two elements.
        size, dropped = ops.size(x), min(round(rate * 2**16), 2**16 - 1)
        bits = self.random_bits((size + 1) // 2)
        noise = ops.reshape(ops.reshape(ops.view(bits, "int16"), (-1,))[:size], ops.shape(x))
        return x * (ops.cast(noise >= dropped - 2**15, x.dtype) * (1 / (1 - rate)))
