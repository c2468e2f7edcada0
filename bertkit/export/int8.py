"""Which weights are stored in int8, and which of them would suffer most."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..modeling import find_real_tokens
from ..modeling.checkpoints.weights import LAYER
from . import tensors

WORDS = "the word table"
InInt8 = Mapping[int, Any]  # by the id of each weight to store that way: its layer's `spread`


class Surveyed(NamedTuple):
    """Of a dense layer, on some of the user's text."""

    spread: np.ndarray  # [inputs]: the usual size of each, beside its token's largest
    harm: float  # how far its rounding moves the model's outputs


def rounded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row as integers from -127 to 127, and the [rows, 1] scales that restore it."""
    scales = np.maximum(np.abs(rows).max(-1, keepdims=True), 1e-12) / np.float32(127)
    return np.rint(rows / scales).astype(np.int8), scales


def smoothing(spread: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """A scale to move from each input to its weights, which then share the outliers between them.

    This is SmoothQuant (Xiao et al. 2023).
    """
    largest = np.abs(kernel).max(1)
    return np.sqrt(np.maximum(spread, 0.005) / np.maximum(largest, 0.01 * largest.max() + 1e-12))


def _dense_layers(model: Any) -> dict[str, tuple[Any, str]]:
    """By name: the layer that has each, and its attribute there."""
    encoder = getattr(model, "encoder", model)
    paths = [path.rpartition(".") for path in (LAYER | encoder.config.traits.in_layer).values()]
    places = {
        f"layer {number}'s {name}": (layer.attention if inner else layer, name)
        for number, layer in enumerate(encoder.stack, 1)
        for inner, _, name in paths
    }
    return {n: place for n, place in places.items() if hasattr(getattr(*place, None), "kernel")}


def weights(model: Any) -> dict[str, Any]:
    """By name. A head is small, and stays in float, as does a table that is also its output."""
    table = {} if model.ties_words else {WORDS: getattr(model, "encoder", model).embeddings.words}
    return table | {name: getattr(*place).kernel for name, place in _dense_layers(model).items()}


class _Probe:
    """A dense layer that keeps its first input and output, which are the tokens'."""

    x: Any
    y: Any

    def __init__(self, dense: Any) -> None:
        self.dense, self.x, self.y = dense, None, None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        y = self.dense(x)
        if self.x is None:
            self.x, self.y = x, y
        return y


def survey(spare: Any, features: Mapping[str, Any]) -> dict[str, Surveyed]:
    """A layer's harm is its own error, weighted by the gradient there. One pass gives them all.

    Give it a `spare` copy of the model, whose dense layers become probes.
    """
    probes = {}
    for name, (owner, attribute) in _dense_layers(spare).items():
        probes[name] = _Probe(getattr(owner, attribute))
        setattr(owner, attribute, probes[name])
    with tf.GradientTape() as tape:
        tape.watch(getattr(spare, "encoder", spare).embeddings.words.value)  # even if it is frozen
        real_tokens = find_real_tokens(features["input_mask"])
        outputs = tensors.compute(spare, features, real_tokens=real_tokens).values()
        total = sum(tf.reduce_sum(x * tf.random.stateless_normal(x.shape, [0, 0])) for x in outputs)
    watched = {name: probe.y for name, probe in probes.items()}
    slopes = tape.gradient(total, watched, unconnected_gradients="zero")

    def of(name: str) -> Surveyed:
        x, kernel = probes[name].x.numpy(), probes[name].dense.kernel.numpy()
        error = np.multiply(*rounded(x)) @ np.multiply(*rounded(kernel.T)).T - x @ kernel
        moved = np.sum(error * tf.convert_to_tensor(slopes[name]).numpy(), 1)
        shares = x / np.maximum(np.abs(x).max(1, keepdims=True), 1e-12)
        return Surveyed(np.sqrt(np.square(shares).mean(0)), float(moved @ moved))

    return {name: of(name) for name in probes}


def chosen(model: Any, surveyed: Mapping[str, Surveyed], in_float: Collection[str] = ()) -> InInt8:
    found = {name: weight for name, weight in weights(model).items() if name not in in_float}
    return {id(w): None if name == WORDS else surveyed[name].spread for name, w in found.items()}
