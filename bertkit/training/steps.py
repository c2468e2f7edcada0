"""What runs on the devices: an update, and a prediction."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..display.reporting import progress
from ..errors import UsageError, flag
from ..interface.chunks import fill_rows
from ..modeling.derivatives import predicting
from ..modeling.padding import RealTokens
from ..options import DeviceOptions
from . import batches
from .gradients import Gradients, Loss, call, sum_over
from .optimizer import Adam, Terms
from .strategy import has_xla

Pace = Callable[[range], Iterable[int]]  # yields those of a loop's iterations that are to be run
Step = Callable[[Any], Features]  # a batch on the devices → its outputs


def make_update(
    model: Callable[..., Features],
    loss: Loss,
    optimizer: Adam,
    strategy: tf.distribute.Strategy,
    options: DeviceOptions,
    *,
    seed: int,
    parts: int,
    counts_tokens: bool = False,
    unpack: Callable[[Features], Features] = dict,
    is_joint: bool = False,
) -> Callable[..., Features]:
    """Returns a function that makes one update from an iterator, and returns the loss's terms.

    Each replica computes its share in `parts` micro-batches, which `unpack` turns into inputs.
    The function's second argument, if given, replaces the optimizer's schedule.
    """
    compiles, replicas = bool(options.static_shapes) or has_xla(), strategy.num_replicas_in_sync
    gradients = Gradients(model, loss, optimizer, options, seed, parts, unpack)
    differentiate = gradients.of_joint if is_joint and parts * replicas > 1 else gradients.of_sum

    def on_replica(batch: Features, schedule: Terms | None) -> Features:
        terms, summed = differentiate(batch)
        if counts_tokens:
            terms["tokens"] = tf.cast(tf.reduce_sum(batch["input_mask"]), tf.float32)
        if replicas > 1:
            terms, summed = tf.distribute.get_replica_context().all_reduce("SUM", (terms, summed))
        return terms | {"gradient_norm": optimizer.apply(summed, compiles, schedule)}

    def update(iterator: Any, schedule: Terms | None = None) -> Features:
        results = strategy.run(on_replica, (next(iterator), schedule))
        return strategy.experimental_local_results(results)[0]

    return tf.function(update, autograph=False)


def repeated(update: Callable[..., Features]) -> Callable[..., Features]:
    """Makes `count` updates in one call to the devices, and returns their means."""

    def updates(iterator: Any, count: tf.Tensor, schedule: Terms | None = None) -> Features:
        sums = sum_over(tf.function(lambda _: update(iterator, schedule), autograph=False), count)
        return {name: total / tf.cast(count, tf.float32) for name, total in sums.items()}

    return tf.function(updates, autograph=False)


def make_step(
    model: Callable[..., Features],
    strategy: tf.distribute.Strategy,
    options: DeviceOptions,
    keep: Loss | None = None,
) -> Step:
    """Returns a function that computes one batch's outputs, or what `keep` makes of them."""

    @predicting()
    def forward(batch: Features, real_tokens: RealTokens | None) -> Features:
        outputs = model(batch, real_tokens=real_tokens)
        return keep(outputs, batch) if keep else outputs

    def step(batch: Any) -> Features:
        outputs = strategy.run(lambda share: call(forward, share, options), (batch,))
        return {name: strategy.gather(value, axis=0) for name, value in outputs.items()}

    return tf.function(step, autograph=False)


def make_predict(
    model: Callable[..., Features], strategy: tf.distribute.Strategy, options: DeviceOptions
) -> Callable[..., dict[str, np.ndarray]]:
    """Returns a function that computes every example's outputs."""
    return in_batches(make_step(model, strategy, options), strategy, options)


def in_batches(
    step: Step, strategy: tf.distribute.Strategy, options: DeviceOptions
) -> Callable[..., dict[str, np.ndarray]]:
    """Returns a function that calls `step` on all the batches of some examples."""

    def make_pipeline(examples: batches.Examples, batch_size: int) -> Any:
        return batches.distribute(strategy, lambda: examples.in_order(batch_size), batch_size)

    # A dev set's pipeline is slow to trace, and is read many times.
    pipeline: Any = functools.lru_cache(4)(make_pipeline)

    def batches_of(
        examples: batches.Examples, order: np.ndarray | None, size: int
    ) -> Iterator[Any]:
        if not isinstance(examples, batches.Arrays):
            return iter(pipeline(examples, size))
        rows = np.arange(examples.count) if order is None else order
        if type(examples) is batches.Arrays and strategy is tf.distribute.get_strategy():
            return _padded_batches(examples.features, rows, size)
        return iter(batches.distribute(strategy, lambda: examples.at(rows, size), size))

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
