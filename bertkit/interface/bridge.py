"""Calling the model from TensorFlow code, such as a task's signatures, on either backend of Keras.

On JAX, the TensorFlow graph calls back into Python. Such a graph predicts, but cannot be saved.
"""

import importlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..modeling import find_real_tokens
from ..modeling.base import Bert
from ..modeling.derivatives import predicting
from ..modeling.jitting import jitted

MIN_LENGTH = 32  # to which rows are padded on JAX


def is_on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def from_tensorflow(function: Callable[..., Any], *inputs: Any) -> Any:
    """Calls a function that is written in keras.ops, with tensors of TensorFlow."""
    if is_on_tensorflow():
        return function(*inputs)
    jax = importlib.import_module("jax")
    inputs = tf.nest.map_structure(tf.convert_to_tensor, inputs)

    def outputs_at(size: int) -> Any:
        def spec(tensor: tf.Tensor) -> Any:
            shape = [size if axis is None else axis for axis in tensor.shape]
            return jax.ShapeDtypeStruct(shape, tensor.dtype.as_numpy_dtype)

        return jax.eval_shape(function, *tf.nest.map_structure(spec, inputs))

    def compute(*arrays: np.ndarray) -> list[np.ndarray]:
        given = tf.nest.pack_sequence_as(inputs, [*map(jax.numpy.asarray, arrays)])
        return [*map(np.asarray, tf.nest.flatten(function(*given)))]

    def shaped(result: tf.Tensor, first: Any, second: Any) -> tf.Tensor:
        """An axis is unknown if its size depends on the inputs' unknown ones."""
        sizes = zip(first.shape, second.shape, strict=True)
        return tf.ensure_shape(result, [a if a == b else None for a, b in sizes])

    small, large = outputs_at(2), outputs_at(3)
    dtypes = [output.dtype for output in tf.nest.flatten(small)]
    results = tf.numpy_function(compute, tf.nest.flatten(inputs), dtypes)
    results = tf.nest.pack_sequence_as(small, tf.nest.flatten(results))
    return tf.nest.map_structure(shaped, results, small, large)


def forward_pass(compute: Callable[..., Features], model: Bert) -> Callable[[Features], Features]:
    """Returns `compute`, which calls the model, for any number of rows of any length."""
    if is_on_tensorflow():
        return predicting()(lambda x: compute(x, real_tokens=find_real_tokens(x["input_mask"])))

    compiled = jitted(predicting()(compute), model.weights)

    def in_few_shapes(inputs: Features) -> Features:
        """JAX compiles each shape, so the rows and their length are padded to powers of two."""
        rows, *choices, length = sizes = tf.unstack(tf.shape(inputs["input_ids"]))
        limit = tf.maximum(length, model.config.max_position_embeddings)
        longer = tf.minimum(_power_of_two(tf.maximum(length, MIN_LENGTH)), limit)
        padding = [[0, _power_of_two(rows) - rows], *[[0, 0]] * len(choices), [0, longer - length]]
        padded = {name: tf.pad(value, padding) for name, value in inputs.items()}
        return {
            name: value[:rows, : sizes[1]] if value.shape[1:2] == [None] else value[:rows]
            for name, value in from_tensorflow(compiled, padded).items()
        }

    return in_few_shapes


def _power_of_two(size: tf.Tensor) -> tf.Tensor:
    """Rounds up."""
    powers = 2 ** tf.range(31)
    return powers[tf.searchsorted(powers, [size])[0]]
