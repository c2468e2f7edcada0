"""What runs on the devices: an update, and a prediction."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..display.reporting import progress
from ..errors import UsageError, flag
from ..interface.chunks import fill_rows
from ..modeling.base import Bert
from ..modeling.derivatives import predicting
from ..modeling.padding import RealTokens
from ..options import DeviceOptions
from . import batches
from .gradients import Gradients, Loss, call, sum_over
from .optimizer import Adam, Terms
from .strategy import has_xla
from .used_rows import UsedRows


def make_update(
    model: Bert,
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
    rows: UsedRows | None = None,
) -> Callable[..., Features]:
    """A function that takes a batch from an iterator, updates, and returns the loss's terms.

    Each replica computes its share in `parts` micro-batches, each of which `unpack` makes ready.
    The function's second argument, if given, replaces the optimizer's schedule.
    """
    compiles, replicas = bool(options.static_shapes) or has_xla(), strategy.num_replicas_in_sync
    gradients = Gradients(model, loss, optimizer, options, seed, parts, unpack, rows)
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


def make_predict(
    model: Callable[..., Features],
    strategy: tf.distribute.Strategy,
    options: DeviceOptions,
    keep: Loss | None = None,
) -> Callable[..., dict[str, np.ndarray]]:
    """A function that gives every example's outputs, or what `keep` makes of them."""

    @predicting()
    def forward(batch: Features, real_tokens: RealTokens | None) -> Features:
        outputs = model(batch, real_tokens=real_tokens)
        return keep(outputs, batch) if keep else outputs

    @tf.function(autograph=False)
    def step(batch: Any) -> Features:
        outputs = strategy.run(lambda share: call(forward, share, options), (batch,))
        return {name: strategy.gather(value, axis=0) for name, value in outputs.items()}

    def predict(
        examples: batches.Examples,
        batch_size: int,
        quiet: bool = False,
        pace: Callable[[range], Iterable[int]] = iter,
    ) -> dict[str, np.ndarray]:
        # Rows of like length go together. A dry run times the first batches, which must be usual.
        order = batches.by_length(examples) if options.skip_padding and pace is iter else None
        rows_in = examples.in_order if order is None else functools.partial(examples.at, order)  # type: ignore[attr-defined]
        iterator = iter(batches.distribute(strategy, lambda: rows_in(batch_size), batch_size))
        outputs: dict[str, np.ndarray] = {}
        with progress("Predicting", examples.count, "example", disable=quiet) as bar:
            for done in pace(range(0, examples.count, batch_size)):
                rows = min(batch_size, examples.count - done)
                places = slice(done, done + rows) if order is None else order[done : done + rows]
                fill_rows(outputs, step(next(iterator)), places, examples.count)
                bar.update(rows)
        for value in outputs.values() if done + rows < examples.count else ():
            value[:] = np.resize(value[: done + rows], value.shape)  # a dry run's stand for all
        if not all(np.isfinite(value).all() for value in outputs.values()):
            raise UsageError(
                "The model's outputs are NaN. Its weights have diverged: train it with a lower "
                f"{flag('learning_rate')}."
            )
        return outputs

    return predict
