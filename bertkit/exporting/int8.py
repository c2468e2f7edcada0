"""Which weights are stored in int8, and which of them would suffer most."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..modeling import BertPretrainer
from ..modeling.checkpoints.weights import LAYER
from . import interface

WORDS = "the word table"


def rounded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row as integers from -127 to 127, and the [rows, 1] scales that restore it."""
    scales = np.maximum(np.abs(rows).max(-1, keepdims=True), 1e-12) / np.float32(127)
    return np.rint(rows / scales).astype(np.int8), scales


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


def by_harm(model: Any, features: Mapping[str, Any]) -> list[str]:
    """The dense layers, from the one whose rounding moves the model's outputs most.

    That is a layer's own error, weighted by the gradient there. One pass gives it for all.
    """
    layers, seen = _dense_layers(model), dict[str, tuple[tf.Tensor, tf.Tensor]]()
    with tf.GradientTape() as tape, _watching(layers, seen, tape):
        outputs = interface.compute(model, features).values()
        total = sum(tf.reduce_sum(x * tf.random.stateless_normal(x.shape, [0, 0])) for x in outputs)
    slopes = tape.gradient(
        total, {name: y for name, (_, y) in seen.items()}, unconnected_gradients="zero"
    )

    def harm(name: str) -> float:
        x, kernel = seen[name][0].numpy(), layers[name].kernel.numpy()
        error = np.multiply(*rounded(x)) @ np.multiply(*rounded(kernel.T)).T - x @ kernel
        return float(
            np.square(np.sum(error * tf.convert_to_tensor(slopes[name]).numpy(), -1)).sum()
        )

    return sorted(seen, key=harm, reverse=True)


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
