"""Adapts a task's TensorFlow signatures for a predictor: lists of strings in, rows out."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..errors import UsageError
from ..interface import Task
from ..interface.forward import TimedRun
from ..runtime.forks import require_own_tensorflow
from ..runtime.pickling import Packed
from ..runtime.predictor import Row, Served


class Origin(NamedTuple):
    """The model behind a predictor: what evaluation needs to name it, run it and score it."""

    name: str | None  # the model's folder, or its name on Hugging Face
    size: int  # the size of the weights, in bytes
    task: Callable[[], Task]
    timed: Callable[[str, int], TimedRun]  # takes a signature's name and a batch size
    owner: object = None  # keeps the variables alive, which a traced function does not do
    trained_rows: np.ndarray | None = None  # their digests, for a model that is only in memory
    pack: Callable[[], Packed] | None = None  # for pickling

    def count_tokens(self, texts: list[str]) -> list[int]:
        try:
            task = self.task()
        except UsageError:  # an old SavedModel has no vocabulary beside it
            return [0] * len(texts)
        return task.count_tokens(texts)


def of_traced(signatures: Mapping[str, Any]) -> dict[str, Served]:
    def served(traced: Any) -> Served:
        specs = traced.structured_input_signature[1]
        ranks = {name: spec.shape.rank for name, spec in specs.items()}
        return Served(ranks, by_rows(traced), traced)

    return {name: served(traced) for name, traced in signatures.items()}


def by_rows(function: Callable[..., Features]) -> Callable[..., Iterator[Row]]:
    """Wraps a function of tensors, so that it takes lists and yields each row's outputs."""

    def call(**columns: list[Any]) -> Iterator[Row]:
        require_own_tensorflow()
        outputs = function(**{name: _tensor(values) for name, values in columns.items()})
        arrays = {name: np.asarray(value) for name, value in outputs.items()}
        for row in range(len(next(iter(columns.values())))):
            yield {name: _decoded(array[row]) for name, array in arrays.items()}

    return call


def _tensor(values: list[Any]) -> tf.Tensor:
    if not isinstance(values[0], list):
        return tf.constant(values, tf.string)
    width = max(map(len, values))
    rows = [[*row, *[""] * (width - len(row))] for row in values]
    return tf.constant(rows, tf.string, [len(rows), width])


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_decoded(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
