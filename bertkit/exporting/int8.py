"""Which weights are stored in int8, and which of them would suffer most."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..modeling import BertPretrainer, find_real_tokens
from ..modeling.checkpoints.weights import LAYER
from . import interface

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


def _dense_layers(model: Any) -> dict[str, Any]:
    return {
        f"layer {number}'s {path.rpartition('.')[2]}": getattr(
            layer.attention if "." in path else layer, path.rpartition(".")[2]
        )
        for number, layer in enumerate(getattr(model, "encoder", model).stack, 1)
        for path in LAYER.values()
        if not path.endswith("_norm")
    }


def weights(model: Any) -> dict[str, Any]:
    """By name. A head is small, and stays in float, as does a table that is also its output."""
    table = (
        {}
        if isinstance(model, BertPretrainer)
        else {WORDS: getattr(model, "encoder", model).embeddings.words}
    )
    return table | {name: layer.kernel for name, layer in _dense_layers(model).items()}


def survey(model: Any, features: Mapping[str, Any]) -> dict[str, Surveyed]:
    """A layer's harm is its own error, weighted by the gradient there. One pass gives them all."""
    layers, seen = _dense_layers(model), dict[str, tuple[tf.Tensor, tf.Tensor]]()
    with tf.GradientTape() as tape, _watching(layers, seen, tape):
        outputs = interface.compute(
            model, features, real_tokens=find_real_tokens(features["input_mask"])
        ).values()
        total = sum(tf.reduce_sum(x * tf.random.stateless_normal(x.shape, [0, 0])) for x in outputs)
    slopes = tape.gradient(
        total, {name: y for name, (_, y) in seen.items()}, unconnected_gradients="zero"
    )

    def of(name: str) -> Surveyed:
        x, kernel = seen[name][0].numpy(), layers[name].kernel.numpy()
        error = np.multiply(*rounded(x)) @ np.multiply(*rounded(kernel.T)).T - x @ kernel
        moved = np.sum(error * tf.convert_to_tensor(slopes[name]).numpy(), 1)
        shares = x / np.maximum(np.abs(x).max(1, keepdims=True), 1e-12)
        return Surveyed(np.sqrt(np.square(shares).mean(0)), float(moved @ moved))

    return {name: of(name) for name in layers}


def chosen(model: Any, surveyed: Mapping[str, Surveyed], in_float: Collection[str] = ()) -> InInt8:
    found = {name: weight for name, weight in weights(model).items() if name not in in_float}
    return {id(w): None if name == WORDS else surveyed[name].spread for name, w in found.items()}


@contextlib.contextmanager
def _watching(
    layers: Mapping[str, Any], seen: dict[str, Any], tape: tf.GradientTape
) -> Iterator[None]:
    """Notes each layer's input and output."""
    for name, layer in layers.items():

        def call(x: tf.Tensor, name: str = name, plain: Any = layer.call, **_: Any) -> tf.Tensor:
            tape.watch(y := plain(x))
            seen[name] = x, y
            return y

        layer.call = call
    try:
        yield
    finally:
        for layer in layers.values():
            del layer.call
