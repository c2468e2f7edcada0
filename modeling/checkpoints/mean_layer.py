"""The extra layer with which Transformers' plain classifier pools the mean of the tokens.

With no queries or keys, attention takes the mean. The layer multiplies it by 2²³, so that the
residual is lost in rounding, and its [CLS] is then the LayerNorm of the mean.

float16 holds neither that factor nor the product. So the factor is split between the values and the
attention's output, and the LayerNorm before the layer is scaled down until the product fits. All
three are powers of two, so the trained weights are recovered exactly.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .weight_files import Stored

SCALE = "bertkit_mean_scale"  # in config.json: the factor of the last trained LayerNorm
VALUE_FACTOR, OUTPUT_FACTOR = 2.0**11, 2.0**12
LARGEST_PRODUCT = 2.0**15  # half of float16's range


def _last_norm(config: Any) -> list[str]:
    """The names of its weight and bias."""
    layer = f"bert.encoder.layer.{config.num_hidden_layers - 1}"
    return [f"{layer}.output.LayerNorm.weight", f"{layer}.output.LayerNorm.bias"]


def add(tensors: dict[str, np.ndarray], config: Any) -> float:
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


def remove(weights: Mapping[str, Stored], config: Any, scale: float) -> dict[str, Stored]:
    """The weights as they were trained."""

    def unscaled(stored: Stored) -> Stored:
        return Stored(stored.shape, lambda: stored.read() / np.float32(scale))

    prefix, scaled = f"bert.encoder.layer.{config.num_hidden_layers}.", _last_norm(config)
    return {
        name: unscaled(stored) if name in scaled else stored
        for name, stored in weights.items()
        if not name.startswith(prefix)
    }


def _weights(config: Any) -> dict[str, np.ndarray]:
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
        # All layers share the bias, so it cannot be scaled down. It is lost in the rounding of
        # scores that are all equal and huge. Those do not fit in float16.
        for name in ("query", "key"):
            layer[f"attention.self.{name}.bias"] = np.full(hidden, 2.0**17)
    return layer
