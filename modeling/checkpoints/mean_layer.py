"""An extra encoder layer that makes Transformers' standard classifier pool the mean of the tokens.

With zero queries and keys, attention computes the mean. The layer multiplies the mean by 2²³, so
that the residual is lost in rounding, and its output at [CLS] is the LayerNorm of the mean.

Neither that factor nor the product fits in float16. So the factor is split between the value and
output projections, and the preceding LayerNorm is scaled down until the product fits. All three
factors are powers of two, so the trained weights can be recovered exactly.

MPNet is the exception: Transformers must run its extra layer in float32. See `_weights`.
"""

import math
from collections.abc import Mapping

import numpy as np

from ..config import BertConfig
from .weight_files import Stored

SCALE = "bertkit_mean_scale"  # in config.json: the factor of the last trained LayerNorm
VALUE_FACTOR, OUTPUT_FACTOR = 2.0**11, 2.0**12
LARGEST_PRODUCT = 2.0**15  # half of float16's range


def _last_norm(config: BertConfig) -> list[str]:
    """Returns the names of the weight and bias of the last trained LayerNorm."""
    layer = f"bert.encoder.layer.{config.num_hidden_layers - 1}"
    return [f"{layer}.output.LayerNorm.weight", f"{layer}.output.LayerNorm.bias"]


def add(tensors: dict[str, np.ndarray], config: BertConfig) -> float:
    """Adds the layer to a model's weights, and scales its last LayerNorm. Returns that scale."""
    gamma, beta = (np.abs(tensors[name].astype(float)) for name in _last_norm(config))
    # No entry of a normalized vector exceeds the square root of its length.
    largest = np.max(gamma * math.sqrt(config.hidden_size) + beta)
    _, exponent = math.frexp(largest * VALUE_FACTOR * OUTPUT_FACTOR / LARGEST_PRODUCT)
    scale = 2.0**-exponent
    for name in _last_norm(config):
        tensors[name] = tensors[name].astype(np.float32) * np.float32(scale)
    prefix = f"bert.encoder.layer.{config.num_hidden_layers}."
    tensors |= {prefix + name: value for name, value in _weights(config).items()}
    return scale


def remove(weights: Mapping[str, Stored], config: BertConfig, scale: float) -> dict[str, Stored]:
    """The inverse of `add`: returns the weights as they were trained."""

    def unscaled(stored: Stored) -> Stored:
        return Stored(stored.shape, lambda: stored.read() / np.float32(scale))

    prefix, scaled = f"bert.encoder.layer.{config.num_hidden_layers}.", _last_norm(config)
    return {
        name: unscaled(stored) if name in scaled else stored
        for name, stored in weights.items()
        if not name.startswith(prefix)
    }


def _weights(config: BertConfig) -> dict[str, np.ndarray]:
    hidden, inner = config.hidden_size, config.intermediate_size
    matrices = {
        "attention.self.query": np.zeros((hidden, hidden)),
        "attention.self.key": np.zeros((hidden, hidden)),
        "attention.self.value": VALUE_FACTOR * np.eye(hidden),
        "attention.output.dense": OUTPUT_FACTOR * np.eye(hidden),
        "attention.output.LayerNorm": np.ones(hidden),
        "intermediate.dense": np.zeros((inner, hidden)),
        "output.dense": np.zeros((hidden, inner)),
        "output.LayerNorm": np.ones(hidden),
    }
    layer = {f"{name}.weight": weight for name, weight in matrices.items()}
    layer |= {f"{name}.bias": np.zeros(len(weight)) for name, weight in matrices.items()}
    if config.traits.has_position_bias:
        # All layers share the position bias, so it cannot be zeroed or scaled down for this one.
        # Instead, the scores are made equal and so large that adding the bias does not change them.
        # In float32 that takes scores over 2²⁴ times the bias, which overflow float16.
        for name in ("query", "key"):
            layer[f"attention.self.{name}.bias"] = np.full(hidden, 2.0**17)
    return layer
