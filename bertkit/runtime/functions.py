"""Functions that convert logits to probabilities and scores, in float32."""

import math
from collections.abc import Callable

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # the predictor reports a NaN itself
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))


# The activations that a reranker may apply to its logit.
ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "linear": lambda x: x,
    "sigmoid": lambda x: float(sigmoid(np.array(x, np.float32))),
    "tanh": math.tanh,
    "relu": lambda x: max(x, 0.0),
    "gelu_erf": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}
