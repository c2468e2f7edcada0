"""A model as a task sees it: a function from rows of features to outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from ..data.features.sequences import INPUTS, Features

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
