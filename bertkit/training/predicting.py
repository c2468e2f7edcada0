"""Computing a model's outputs for all the examples of a set, on the devices."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..display.reporting import progress
from ..errors import UsageError, flag
from ..interface.chunks import fill_rows
from ..modeling import derivatives
from ..modeling.base import Bert
from ..modeling.padding import RealTokens
from ..options import DeviceOptions
from . import batches
from .backend import backend
from .devices import Devices
from .trained_weights import Loss

Pace = Callable[[range], Iterable[int]]  # yields those of a loop's iterations that are to be run
Step = Callable[[Any], Features]  # a batch on the devices → its outputs


def make_step(
    model: Bert,
    devices: Devices,
    options: DeviceOptions,
    method: Callable[..., Features] | None = None,
    keep: Loss | None = None,
) -> Step:
    """Returns a function that computes one batch's outputs, or what `keep` makes of them.

    `method` takes the model's place, and may use no weights but the model's.
    """

    @derivatives.predicting()
    def forward(batch: Features, real_tokens: RealTokens | None) -> Features:
        outputs = (method or model)(batch, real_tokens=real_tokens)
        return keep(outputs, batch) if keep else outputs

    return backend.make_step(forward, model.weights, devices.strategy, options)


def in_batches(
    step: Step, devices: Devices, options: DeviceOptions
) -> Callable[..., dict[str, np.ndarray]]:
    """Returns a function that calls `step` on all the batches of some examples."""
    strategy = devices.strategy

    def make_pipeline(examples: batches.Examples, batch_size: int) -> Any:
        return backend.distribute(strategy, lambda: examples.in_order(batch_size), batch_size)

    # A dev set's pipeline is slow to trace, and is read many times.
    pipeline: Any = functools.lru_cache(4)(make_pipeline)

    def batches_of(
        examples: batches.Examples, order: np.ndarray | None, size: int
    ) -> Iterator[Any]:
        if not isinstance(examples, batches.Arrays):
            return iter(pipeline(examples, size))
        rows = np.arange(examples.count) if order is None else order
        if type(examples) is batches.Arrays and devices.is_one_cpu:
            return _padded_batches(examples.features, rows, size)
        return iter(backend.distribute(strategy, lambda: examples.at(rows, size), size))

    def predict(
        examples: batches.Examples,
        batch_size: int,
        quiet: bool = False,
        pace: Pace | None = None,
    ) -> dict[str, np.ndarray]:
        """With a `pace`, only the first batches may be computed, and they stand in for the rest."""
        # Sorting by length saves padding, but would make the first batches untypical.
        order = batches.by_length(examples) if options.skip_padding and not pace else None
        iterator = batches_of(examples, order, batch_size)
        outputs: dict[str, np.ndarray] = {}
        with progress("Predicting", examples.count, "example", disable=quiet) as bar:
            for start in (pace or iter)(range(0, examples.count, batch_size)):
                end = min(start + batch_size, examples.count)
                places = slice(start, end) if order is None else order[start:end]
                fill_rows(outputs, step(next(iterator)), places, examples.count)
                bar.update(end - start)
        if end < examples.count:
            for value in outputs.values():
                value[:] = np.resize(value[:end], value.shape)
        if not all(np.isfinite(value).all() for value in outputs.values()):
            raise UsageError(
                "The model's outputs are NaN. Its weights have diverged: train it with a lower "
                f"{flag('learning_rate')}."
            )
        return outputs

    return predict


def _padded_batches(features: Features, rows: np.ndarray, size: int) -> Iterator[Features]:
    """Batches for one local device, which needs no tf.data pipeline. Zeros fill the last one."""
    arrays = {name: np.asarray(value) for name, value in features.items()}
    for start in range(0, len(rows), size):
        chosen, batch = rows[start : start + size], {}
        for name, array in arrays.items():
            padded = np.zeros((size, *array.shape[1:]), array.dtype)
            padded[: len(chosen)] = array[chosen]
            batch[name] = tf.constant(padded)
        yield batch
