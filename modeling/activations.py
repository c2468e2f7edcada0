"""Activation functions. GELU is x·Φ(x), where Φ is the normal CDF or Google's approximation of it.

GELU's input is the widest tensor of a layer. Autodiff would keep up to five tensors of that size
for the backward pass. With a custom gradient, only one is kept.
"""

import math
from collections.abc import Callable

from keras import ops

from .derivatives import written_out
from .fusing import fusable
from .padding import Tensor

A, B = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715


def _gelu(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The tanh form. (1 + tanh u) / 2 is sigmoid(2u)."""
    # Avoids float16 overflow; Φ is 0 or 1 well before this.
    square = ops.minimum(ops.square(x), 1e4)
    cdf = ops.sigmoid(x * (A + B * square))
    y = x * cdf
    return y, lambda upstream: (cdf + y * (1 - cdf) * (A + 3 * B * square)) * upstream


def _gelu_erf(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    cdf = 0.5 + 0.5 * ops.erf(x * 0.5**0.5)
    return (
        x * cdf,
        lambda upstream: (cdf + x * ops.exp(ops.square(x) * -0.5) * math.tau**-0.5) * upstream,
    )


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": fusable(written_out(_gelu, ops.gelu)),
    "gelu_erf": fusable(written_out(_gelu_erf, lambda x: ops.gelu(x, approximate=False))),
    "relu": ops.relu,
    "silu": ops.silu,
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
    "linear": lambda x: x,
}
