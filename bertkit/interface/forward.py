"""A model as a task sees it: a function from rows of features to outputs."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import INPUTS, Features
from . import chunks

Run = Callable[[Features], Mapping[str, Any]]  # it takes any number of rows
TOKENS_AT_ONCE = 4096  # of a long text's windows, which bounds the memory


class Forward:
    """The `Run` inside a graph. Every signature calls this one trace, which keeps it small."""

    def __init__(self, compute: Callable[[Features], Features], rank: int) -> None:
        @tf.function(autograph=False)
        def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Features:
            return compute(dict(zip(INPUTS, (input_ids, input_mask, segment_ids), strict=True)))

        specs = (tf.TensorSpec([None] * rank, tf.int32, name) for name in INPUTS)
        self.traced = ids.get_concrete_function(*specs)
        self._function = ids  # which keeps alive the Python that an export's trace calls

    def __call__(self, features: Features) -> Features:
        return self.traced(*(features[name] for name in INPUTS))

    def in_chunks(self, *wanted: str) -> Run:
        """The same, a few rows at a time, keeping only the `wanted` outputs that it has."""
        outputs = self.traced.structured_outputs
        names = [name for name in wanted if name in outputs]

        def run(features: Features) -> Features:
            rows, length = tf.unstack(tf.shape(features["input_ids"]))
            step = tf.maximum(TOKENS_AT_ONCE // length, 1)
            count = tf.maximum((rows + step - 1) // step, 1)

            def chunk(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, Any]:
                found = self({n: v[index * step : (index + 1) * step] for n, v in features.items()})
                pairs = zip(names, arrays, strict=True)
                return index + 1, [array.write(index, found[name]) for name, array in pairs]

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
    """A `Run` that counts the `seconds` that the model takes."""

    def __init__(self, run: Run) -> None:
        self.run, self.seconds, self._is_warm = run, 0.0, False

    def __call__(self, features: Features) -> dict[str, np.ndarray]:
        if not self._is_warm:  # the first call also optimizes the graph
            self._is_warm = bool(self.run({name: value[:1] for name, value in features.items()}))
        began = time.perf_counter()
        found = {name: np.asarray(value) for name, value in self.run(features).items()}
        self.seconds += time.perf_counter() - began
        return found

    @classmethod
    def of_traced(cls, ids: Any, batch_size: int) -> "TimedRun":
        """Of a signature that takes ids."""
        inputs = [*ids.structured_input_signature[1]] or [*INPUTS]
        shapes = {name: spec.shape for name, spec in ids.structured_outputs.items()}
        if "sentence_embedding" in shapes:  # beside which the tokens' vectors are not wanted
            shapes.pop("sequence_output", None)

        def compute(rows: Mapping[str, Any]) -> dict[str, np.ndarray]:
            outputs = ids(**{name: tf.constant(rows[name], tf.int32) for name in inputs})
            return {name: outputs[name].numpy() for name in shapes}

        def in_batches(features: Features) -> dict[str, np.ndarray]:
            rank = len(features["input_ids"].shape)
            of_tokens = {n: 1 for n, shape in shapes.items() if rank == 2 and shape[1:2] == [None]}
            return in_order_of_length(compute, features, batch_size, of_tokens)

        return cls(
            compute if len(inputs) > len(INPUTS) else in_batches
        )  # the others refer to padding


def in_order_of_length(
    compute: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]],
    features: Mapping[str, Any],
    batch_size: int,
    token_axes: Mapping[str, int],
) -> dict[str, np.ndarray]:
    """Computes batches without the padding that all their rows have, and pads the outputs again."""
    arrays = {name: np.asarray(features[name]) for name in INPUTS if name in features}
    mask, outputs = arrays["input_mask"], dict[str, np.ndarray]()
    lengths = mask.sum(-1).max(tuple(range(1, mask.ndim - 1)))
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, range(batch_size, len(order), batch_size)):
        length = lengths[rows].max(initial=1)
        for name, found in compute(
            {n: array[rows, ..., :length] for n, array in arrays.items()}
        ).items():
            ends = [(0, 0)] * found.ndim
            if name in token_axes:
                ends[token_axes[name]] = 0, mask.shape[-1] - length
            # After the softmax, -10000 is a weight of exactly 0. A vector's padding is 0.
            filler = 0 if name == "sequence_output" else -10000
            chunks.fill_rows(
                outputs, {name: np.pad(found, ends, constant_values=filler)}, rows, len(order)
            )
    return outputs
