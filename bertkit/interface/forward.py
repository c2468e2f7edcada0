"""The forward pass as a task sees it: a function from rows of features to outputs."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import INPUTS, Features
from . import chunks
from .bridge import is_on_tensorflow

Run = Callable[[Features], Mapping[str, Any]]  # accepts any number of rows
TOKENS_AT_ONCE = 4096  # limits memory when a long text has many windows
MASKED_LOGIT = -10000  # has a probability of exactly 0 after the softmax


class Forward:
    """A `Run` inside a graph. All signatures share this one trace, which keeps the graph small."""

    def __init__(self, compute: Callable[[Features], Features], rank: int) -> None:
        @tf.function(autograph=False)
        def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Features:
            return compute(dict(zip(INPUTS, (input_ids, input_mask, segment_ids), strict=True)))

        specs = (tf.TensorSpec([None] * rank, tf.int32, name) for name in INPUTS)
        self.traced = ids.get_concrete_function(*specs)
        self._function = ids  # keeps alive any Python function that the trace calls

    def __call__(self, features: Features) -> Features:
        return self.traced(*(features[name] for name in INPUTS))

    def in_chunks(self, *wanted: str) -> Run:
        """Returns a `Run` that computes a few rows at a time, to limit memory.

        Its outputs are those of `wanted` that the model has.
        """
        outputs = self.traced.structured_outputs
        names = [name for name in wanted if name in outputs]

        def run(features: Features) -> Features:
            rows, length = tf.unstack(tf.shape(features["input_ids"]))
            step = tf.maximum(TOKENS_AT_ONCE // length, 1)
            count = tf.maximum((rows + step - 1) // step, 1)

            def chunk(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, Any]:
                part = slice(index * step, (index + 1) * step)
                results = self({name: value[part] for name, value in features.items()})
                pairs = zip(names, arrays, strict=True)
                return index + 1, [array.write(index, results[name]) for name, array in pairs]

            arrays = [
                tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=outputs[n].shape)
                for n in names
            ]
            _, arrays = tf.while_loop(
                lambda index, _: index < count, chunk, (0, arrays), parallel_iterations=1
            )
            return {name: array.concat() for name, array in zip(names, arrays, strict=True)}

        return run


class TimedRun:
    """A `Run` that adds up the time spent in the model, in `seconds`."""

    def __init__(self, run: Run) -> None:
        self.run, self.seconds, self._is_warm = run, 0.0, False

    def __call__(self, features: Features) -> dict[str, np.ndarray]:
        if not self._is_warm:  # The first call optimizes the graph, so it is not timed.
            rows = slice(1 if is_on_tensorflow() else None)  # JAX compiles for each shape
            self._is_warm = bool(self.run({name: value[rows] for name, value in features.items()}))
        began = time.perf_counter()
        outputs = {name: np.asarray(value) for name, value in self.run(features).items()}
        self.seconds += time.perf_counter() - began
        return outputs

    @classmethod
    def of_traced(cls, ids: Any, batch_size: int) -> "TimedRun":
        """Wraps a traced signature that takes token ids."""
        inputs = [*ids.structured_input_signature[1]] or [*INPUTS]
        shapes = {name: spec.shape for name, spec in ids.structured_outputs.items()}
        if "sentence_embedding" in shapes:  # An embedding model's token vectors are not needed.
            shapes.pop("sequence_output", None)

        def compute(rows: Mapping[str, Any]) -> dict[str, np.ndarray]:
            outputs = ids(**{name: tf.constant(rows[name], tf.int32) for name in inputs})
            return {name: outputs[name].numpy() for name in shapes}

        def in_batches(features: Features) -> dict[str, np.ndarray]:
            token_axes = {}
            if len(features["input_ids"].shape) == 2:
                token_axes = {name: 1 for name, shape in shapes.items() if shape[1:2] == [None]}
            return in_order_of_length(compute, features, batch_size, token_axes)

        # Any further input, such as masked positions, may point into the padding, which must stay.
        has_further_inputs = len(inputs) > len(INPUTS)
        return cls(compute if has_further_inputs else in_batches)


def in_order_of_length(
    compute: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]],
    features: Mapping[str, Any],
    batch_size: int,
    token_axes: Mapping[str, int],
) -> dict[str, np.ndarray]:
    """Calls `compute` on batches of rows of similar length, each trimmed to its longest row.

    The outputs are returned in the original order of the rows. `token_axes` gives the token axis
    of each output that has one, and those outputs are padded to the full length again.
    """
    arrays = {name: np.asarray(features[name]) for name in INPUTS if name in features}
    mask = arrays["input_mask"]  # [rows, length] or [rows, choices, length]
    lengths = mask.sum(-1).max(tuple(range(1, mask.ndim - 1)))  # [rows]
    order = np.argsort(lengths, kind="stable")
    outputs: dict[str, np.ndarray] = {}
    for rows in np.split(order, range(batch_size, len(order), batch_size)):
        length = lengths[rows].max(initial=1)
        batch = {name: array[rows, ..., :length] for name, array in arrays.items()}
        for name, output in compute(batch).items():
            if name in token_axes:
                padding = [(0, 0)] * output.ndim
                padding[token_axes[name]] = 0, mask.shape[-1] - length
                filler = 0 if name == "sequence_output" else MASKED_LOGIT
                output = np.pad(output, padding, constant_values=filler)
            chunks.fill_rows(outputs, {name: output}, rows, len(order))
    return outputs
