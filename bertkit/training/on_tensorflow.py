"""The parts of a step that are particular to TensorFlow. The replicas are those of a strategy."""

import functools
import importlib.metadata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..modeling import find_real_tokens
from ..modeling.layers import Dropout as Dropout
from ..modeling.padding import STATIC_SIZES, share_lines
from ..options import DeviceOptions
from . import batches
from .batches import distribute as distribute

if TYPE_CHECKING:
    from .gradients import Gradients
    from .optimizer import Adam, Terms

TOKEN_MULTIPLE = 16  # see find_real_tokens
MOST_COMPILED_TOGETHER = 64  # the most weights whose update is compiled as one XLA program
Strategy: TypeAlias = tf.distribute.Strategy
Forward = Callable[[Features, Any], Any]  # takes a batch and its real tokens

# Variables.


def scope(strategy: Strategy) -> Any:
    """Variables that are made in this context have a copy on each replica."""
    return strategy.scope()


def variable(value: np.ndarray) -> tf.Variable:
    return tf.Variable(value, trainable=False)


def variable_of(weight: Any) -> tf.Variable:
    """Unlike a Keras variable, it can be an argument of a compiled function."""
    return weight.value


def copy_of(variable: Any) -> tf.Tensor:
    return variable.value()


# Within a step, on one replica.


def replica() -> tuple[tf.Tensor, int]:
    """Returns this replica's index, and the number of replicas."""
    context = tf.distribute.get_replica_context()
    return context.replica_id_in_sync_group, context.num_replicas_in_sync


def key(seed: int, step: tf.Variable, micro_batch: tf.Tensor) -> tf.Tensor:
    of_step = tf.stack([tf.constant(seed, tf.int64), step])
    return tf.random.fold_in(of_step, tf.cast(micro_batch, tf.int64), alg="philox")


def call(function: Forward, batch: Features, options: DeviceOptions) -> Any:
    """Finds the real tokens, which XLA cannot do, and then calls `function`, compiled or not."""
    mask, skips = batch["input_mask"], options.skip_padding
    if options.static_shapes:
        return fused(function)(batch, find_real_tokens(mask, STATIC_SIZES) if skips else None)
    return function(batch, share_lines(mask, TOKEN_MULTIPLE) if skips else None)


def differentiate(function: Callable[[Any], Any], inputs: Any) -> tuple[Any, Any, Any]:
    """Returns both results of `function`, and a map from the first's gradient to the inputs'."""
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        value, more = function(inputs)
    return value, more, lambda upstream: tape.gradient(value, inputs, upstream, "zero")


def differentiate_by_weights(function: Callable[[], Any], variables: list[tf.Variable]) -> Any:
    """Makes the embeddings' gradients dense too. Sparse updates race, so runs would differ."""
    value, more, back = differentiate(lambda _: function(), variables)

    def dense(upstream: Any) -> list[tf.Tensor]:
        pairs = zip(map(tf.convert_to_tensor, back(upstream)), variables, strict=True)
        return [g if g.shape == v.shape else tf.ensure_shape(g, v.shape) for g, v in pairs]

    return value, more, dense


def sum_over(function: Callable[[tf.Tensor], Any], count: Any) -> Any:
    """function(0) + … + function(count - 1), one at a time, from a single trace."""
    traced = _traced_for_index(function)
    zeros = tf.nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), traced.structured_outputs)

    def add(index: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
        return index + 1, tf.nest.map_structure(tf.add, sums, traced(index))

    return tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)[1]


def stack_over(function: Callable[[tf.Tensor], Features], count: int) -> Features:
    """[function(0), …, function(count - 1)], in the same way."""
    traced = _traced_for_index(function)
    kinds = {name: tf.TensorSpec(t.shape, t.dtype) for name, t in traced.structured_outputs.items()}
    return tf.map_fn(traced, tf.range(count), fn_output_signature=kinds, parallel_iterations=1)


def _traced_for_index(function: Callable[[tf.Tensor], Any]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))


def sum_replicas(values: Any) -> Any:
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def join_replicas(values: Any) -> Any:
    """Concatenates all replicas' rows. Collective ops need plain tensors, and lose shapes."""
    context = tf.distribute.get_replica_context()

    def restored(whole: tf.Tensor, local: tf.Tensor) -> tf.Tensor:
        rows, *other_axes = local.shape
        return tf.ensure_shape(whole, [rows * context.num_replicas_in_sync, *other_axes])

    gathered = context.all_gather(tf.nest.map_structure(tf.identity, values), 0)
    return tf.nest.map_structure(restored, gathered, values)


def has_xla() -> bool:
    """TensorFlow's TPU build cannot compile for the CPU."""
    return not any(importlib.metadata.distributions(name="tensorflow-tpu"))


def fused(function: Callable[..., Any]) -> Any:
    """Returns the function compiled by XLA, for a graph that may otherwise run op by op."""
    return tf.function(function, jit_compile=True, autograph=False)


def gains_from_fusing(tensor: tf.Tensor) -> bool:
    return tf.is_symbolic_tensor(tensor) and tensor.shape.is_fully_defined() and has_xla()


# Whole steps.


def training_batches(
    strategy: Strategy, make_batches: Callable[[], Any], size: int, _: "Gradients"
) -> Any:
    """The step itself divides a replica's share, since unpacked micro-batches differ in shape."""
    return distribute(strategy, make_batches, size)


def make_update(gradients: "Gradients", strategy: Strategy) -> Callable[..., Features]:
    """Returns a function that makes one update from an iterator, and returns the loss's terms."""
    options, optimizer = gradients.options, gradients.optimizer
    compiles = bool(options.static_shapes) or has_xla()

    def on_replica(batch: Features, schedule: "Terms") -> Features:
        share = batches.divided(batch, gradients.parts, options.skip_padding)
        terms, summed = gradients.of_update(share)
        apply = _compiled_apply(optimizer) if compiles else optimizer.apply
        return terms | {"gradient_norm": apply(summed, schedule)}

    def update(iterator: Any, schedule: "Terms") -> Features:
        results = strategy.run(on_replica, (next(iterator), schedule))
        return strategy.experimental_local_results(results)[0]

    return tf.function(update, autograph=False)


def _compiled_apply(optimizer: "Adam") -> Callable[..., tf.Tensor]:
    """XLA fuses the update, so that each weight is read and written once."""
    if tf.distribute.has_strategy():
        # Distributed variables cannot be passed as arguments, so the function captures them.
        return fused(optimizer.apply)
    # One program for many weights takes seconds to compile. The weights have few distinct shapes,
    # so one program per shape compiles faster.
    is_large = len(optimizer.variables) > MOST_COMPILED_TOGETHER
    return functools.partial(optimizer.apply, fuse="weight" if is_large else "model")


def repeated(update: Callable[..., Features]) -> Callable[..., Features]:
    """Makes `count` updates in one call to the devices, and returns their means."""

    def updates(iterator: Any, schedule: "Terms", count: tf.Tensor) -> Features:
        sums = sum_over(lambda _: update(iterator, schedule), count)
        return {name: total / tf.cast(count, tf.float32) for name, total in sums.items()}

    return tf.function(updates, autograph=False)


def make_step(
    forward: Forward, _: Sequence[Any], strategy: Strategy, options: DeviceOptions
) -> Callable[[Any], Features]:
    """Returns a function from a distributed batch to the outputs of all its rows."""

    def step(batch: Any) -> Features:
        outputs = strategy.run(lambda share: call(forward, share, options), (batch,))
        return {name: strategy.gather(value, axis=0) for name, value in outputs.items()}

    return tf.function(step, autograph=False)


def outside_step(function: Callable[..., Any], _: Sequence[Any] = ()) -> Callable[..., Any]:
    """Prepares a function that reads these variables, for a few calls on the local device."""
    return function


def mean_of_workers(strategy: Strategy, value: float) -> float:
    return float(strategy.reduce("MEAN", strategy.run(lambda: tf.constant(value)), axis=None))


def peak_gpu_memory() -> int:
    return int(tf.config.experimental.get_memory_info("GPU:0")["peak"])
