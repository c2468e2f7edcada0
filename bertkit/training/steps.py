"""What runs on the devices: an update, and a prediction."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..errors import UsageError
from ..flags import DeviceOptions
from ..modeling import find_real_tokens
from ..modeling.base import Bert
from ..modeling.layers import Dropout
from ..modeling.padding import RealTokens
from ..reporting import progress
from . import batches
from .optimizer import Adam
from .strategy import has_xla

Loss = Callable[[Features, Features], Features]  # (outputs, batch) → the terms to add up
STATIC_SIZES, TOKEN_MULTIPLE = 8, 16  # see find_real_tokens


def _run(
    function: Callable[[Features, RealTokens | None], Any], batch: Features, options: DeviceOptions
) -> Any:
    """Finds the real tokens, which XLA cannot do, and then calls `function`, compiled or not."""
    sizes = STATIC_SIZES if options.static_shapes else None
    mask = batch["input_mask"]
    real_tokens = find_real_tokens(mask, sizes, TOKEN_MULTIPLE) if options.skip_padding else None
    if options.static_shapes:
        function = tf.function(function, jit_compile=True, autograph=False)
    return function(batch, real_tokens)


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
) -> Callable[[Any], Features]:
    """A function that takes a batch from an iterator, updates, and returns the loss's terms.

    Each replica computes its share in `parts` micro-batches, each of which `unpack` makes ready.
    """
    compiles = bool(options.static_shapes) or has_xla()

    def gradients(batch: Features, number: tf.Tensor) -> tuple[Features, list[tf.Tensor]]:
        # Dropout depends on the seed, the step, and which micro-batch of which replica this is.
        key = tf.random.fold_in(
            tf.stack([tf.constant(seed, tf.int64), optimizer.step]),
            tf.cast(number, tf.int64),
            alg="philox",
        )

        def differentiate(batch: Features, real_tokens: RealTokens | None) -> Any:
            with tf.GradientTape() as tape:
                outputs = model(batch, training=True, dropout=Dropout(key), real_tokens=real_tokens)
                terms = loss(outputs, batch)
                total = tf.add_n(list(terms.values())) * optimizer.loss_scale()
            found = tape.gradient(total, optimizer.variables, unconnected_gradients="zero")
            # Dense, even for the embeddings: sparse updates race, and a run would not repeat.
            pairs = zip(found, optimizer.variables, strict=True)
            return terms, [tf.ensure_shape(tf.convert_to_tensor(g), v.shape) for g, v in pairs]

        return _run(differentiate, unpack(batch), options)

    def on_replica(batch: Features) -> Features:
        replica = tf.distribute.get_replica_context()
        first = tf.cast(replica.replica_id_in_sync_group, tf.int32) * parts
        if parts == 1:
            results = gradients(batch, first)
        else:
            divided = batches.split(batch, parts, -(-batch["input_ids"].shape[0] // parts))
            part = tf.function(
                lambda i: gradients({n: v[i] for n, v in divided.items()}, first + i),
                autograph=False,
            )
            results = _sum_over(part, parts)
        if counts_tokens:
            results[0]["tokens"] = tf.cast(tf.reduce_sum(batch["input_mask"]), tf.float32)
        if strategy.num_replicas_in_sync > 1:
            results = replica.all_reduce("SUM", results)
        terms, summed = results
        return terms | {"gradient_norm": optimizer.apply(summed, compiles)}

    def update(iterator: Any) -> Features:
        return strategy.experimental_local_results(strategy.run(on_replica, (next(iterator),)))[0]

    return tf.function(update, autograph=False)


def repeated(update: Callable[[Any], Features]) -> Callable[[Any, tf.Tensor], Features]:
    """Makes `count` updates in one call to the devices, and returns their means."""

    def updates(iterator: Any, count: tf.Tensor) -> Features:
        sums = _sum_over(tf.function(lambda _: update(iterator), autograph=False), count)
        return {name: total / tf.cast(count, tf.float32) for name, total in sums.items()}

    return tf.function(updates, autograph=False)


def _sum_over(function: Any, count: Any) -> Any:
    """function(0) + … + function(count - 1), one at a time, from a single trace."""
    traced = function.get_concrete_function(tf.TensorSpec([], tf.int32))
    zeros = tf.nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), traced.structured_outputs)

    def add(index: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
        return index + 1, tf.nest.map_structure(tf.add, sums, traced(index))

    return tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)[1]


def make_predict(
    model: Callable[..., Features],
    strategy: tf.distribute.Strategy,
    options: DeviceOptions,
    keep: Loss | None = None,
) -> Callable[..., dict[str, np.ndarray]]:
    """A function that gives every example's outputs, or what `keep` makes of them."""

    def forward(batch: Features, real_tokens: RealTokens | None) -> Features:
        outputs = model(batch, real_tokens=real_tokens)
        return keep(outputs, batch) if keep else outputs

    @tf.function(autograph=False)
    def step(batch: Any) -> Features:
        outputs = strategy.run(lambda share: _run(forward, share, options), (batch,))
        return {name: strategy.gather(value, axis=0) for name, value in outputs.items()}

    def predict(
        examples: batches.Examples,
        batch_size: int,
        quiet: bool = False,
        pace: Callable[[range], Iterable[int]] = iter,
    ) -> dict[str, np.ndarray]:
        iterator = iter(
            batches.distribute(strategy, lambda: examples.in_order(batch_size), batch_size)
        )
        outputs: dict[str, np.ndarray] = {}
        with progress("Predicting", examples.count, "example", disable=quiet) as bar:
            for done in pace(range(0, examples.count, batch_size)):
                rows = min(batch_size, examples.count - done)
                fill_rows(outputs, step(next(iterator)), slice(done, done + rows), examples.count)
                bar.update(rows)
        for value in outputs.values() if done + rows < examples.count else ():
            value[:] = np.resize(value[: done + rows], value.shape)  # a dry run's stand for all
        if not all(np.isfinite(value).all() for value in outputs.values()):
            raise UsageError(
                "The model's outputs are NaN. Its weights have diverged: train it with a lower "
                "--learning_rate."
            )
        return outputs

    return predict


def fill_rows(outputs: dict[str, np.ndarray], values: Features, rows: slice, count: int) -> None:
    """Puts some rows in their place among `count`. Joining them later would hold them twice."""
    for name, value in values.items():
        array = np.asarray(value)
        if name not in outputs:
            outputs[name] = np.empty((count, *array.shape[1:]), array.dtype)
        outputs[name][rows] = array[: rows.stop - rows.start]
