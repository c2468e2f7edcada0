"""The gradients of one replica's share of an update, a micro-batch at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..data.features.sequences import INPUTS, Features
from ..modeling import find_real_tokens
from ..modeling.layers import Dropout
from ..modeling.padding import share_lines
from ..options import DeviceOptions
from . import batches
from .optimizer import Adam

Loss = Callable[[Features, Features], Features]  # (outputs, batch) → the terms to add up
STATIC_SIZES, TOKEN_MULTIPLE = 8, 16  # see find_real_tokens


def call(function: Callable[[Features, Any], Any], batch: Features, options: DeviceOptions) -> Any:
    """Finds the real tokens, which XLA cannot do, and then calls `function`, compiled or not."""
    if not options.static_shapes:
        return function(
            batch,
            share_lines(batch["input_mask"], TOKEN_MULTIPLE) if options.skip_padding else None,
        )
    real_tokens = (
        find_real_tokens(batch["input_mask"], STATIC_SIZES) if options.skip_padding else None
    )
    return tf.function(function, jit_compile=True, autograph=False)(batch, real_tokens)


@dataclasses.dataclass
class Gradients:
    """Computes a batch in `parts` micro-batches. `unpack` turns each into the model's inputs."""

    model: Callable[..., Features]
    loss: Loss
    optimizer: Adam
    options: DeviceOptions
    seed: int
    parts: int
    unpack: Callable[[Features], Features]

    def of_sum(self, batch: Features) -> tuple[Features, list[tf.Tensor]]:
        """Returns the terms of a loss that is a sum over examples, and its gradients."""
        if self.parts == 1:
            return self._differentiate(batch, 0, self._total)
        divided = self._divided(batch)

        def of_part(index: tf.Tensor) -> Any:
            return self._differentiate(_part(divided, index), index, self._total)

        return sum_over(tf.function(of_part, autograph=False), self.parts)

    def of_joint(self, batch: Features) -> tuple[Features, list[tf.Tensor]]:
        """Like `of_sum`, for a loss that compares examples: the gradient cache (Gao et al. 2021).

        The outputs of all micro-batches and replicas are gathered, and the loss gives each its
        gradient. Each micro-batch is then computed again, with the same dropout, to pass that back.
        """
        if self.parts == 1:  # the one forward pass need not be repeated
            with tf.GradientTape() as tape:
                outputs = self._outputs(batch, 0)
            terms, slopes = self._slopes(outputs, batch)
            gradients = tape.gradient(outputs, self.optimizer.variables, slopes, "zero")
            return terms, self._dense(gradients)

        divided = self._divided(batch)
        outputs_of = tf.function(lambda i: self._outputs(_part(divided, i), i), autograph=False)
        stacked = _stack_over(outputs_of, self.parts)
        terms, slopes = self._slopes(_joined(stacked), _joined(divided))

        def of_part(index: tf.Tensor) -> list[tf.Tensor]:
            part_slopes = {
                f"slope of {n}": tf.reshape(s, stacked[n].shape)[index] for n, s in slopes.items()
            }
            return self._differentiate(_part(divided, index) | part_slopes, index, _along_slopes)[1]

        return terms, sum_over(tf.function(of_part, autograph=False), self.parts)

    def _slopes(self, outputs: Features, batch: Features) -> tuple[Features, Features]:
        """Returns this replica's share of the whole update's loss, and its outputs' gradients."""
        replica = tf.distribute.get_replica_context()
        count = replica.num_replicas_in_sync
        facts = {n: v for n, v in batch.items() if n not in INPUTS}
        everyones, facts = _of_all_replicas((outputs, facts)) if count > 1 else (outputs, facts)
        with tf.GradientTape() as tape:
            tape.watch(everyones)
            terms, total = self._total(everyones, facts)
        slopes = {
            name: tf.reshape(slope, [count, *outputs[name].shape])[replica.replica_id_in_sync_group]
            for name, slope in tape.gradient(total, everyones, unconnected_gradients="zero").items()
        }
        return {name: term / count for name, term in terms.items()}, slopes

    def _total(self, outputs: Features, batch: Features) -> tuple[Features, tf.Tensor]:
        terms = self.loss(outputs, batch)
        return terms, tf.add_n(list(terms.values())) * self.optimizer.loss_scale()

    def _forward(self, index: Any) -> Callable[[Features, Any], Features]:
        """Dropout depends on the seed, the step, and which micro-batch of which replica this is."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        key = tf.stack([tf.constant(self.seed, tf.int64), self.optimizer.step])
        key = tf.random.fold_in(key, replica * self.parts + tf.cast(index, tf.int64), alg="philox")

        def forward(batch: Features, real_tokens: Any) -> Features:
            return self.model(batch, training=True, dropout=Dropout(key), real_tokens=real_tokens)

        return forward

    def _outputs(self, part: Features, index: Any) -> Features:
        outputs = call(self._forward(index), self.unpack(part), self.options)
        rows = part["input_ids"].shape[0]
        return {name: tf.ensure_shape(v, [rows, *v.shape[1:]]) for name, v in outputs.items()}

    def _differentiate(self, part: Features, index: Any, total_of: Callable[..., Any]) -> Any:
        forward = self._forward(index)

        def differentiate(batch: Features, real_tokens: Any) -> Any:
            with tf.GradientTape() as tape:
                terms, total = total_of(forward(batch, real_tokens), batch)
            gradients = tape.gradient(total, self.optimizer.variables, unconnected_gradients="zero")
            return terms, self._dense(gradients)

        return call(differentiate, self.unpack(part), self.options)

    def _dense(self, gradients: list[Any]) -> list[tf.Tensor]:
        """Makes the embeddings' gradients dense too. Sparse updates race, so runs would differ."""
        pairs = zip(map(tf.convert_to_tensor, gradients), self.optimizer.variables, strict=True)
        return [g if g.shape == v.shape else tf.ensure_shape(g, v.shape) for g, v in pairs]

    def _divided(self, batch: Features) -> Features:
        """[parts, rows, ...]. Rows of like length go together, so attention has little padding."""
        mask = batch["input_mask"]
        if self.options.skip_padding:
            order = tf.argsort(-tf.reduce_sum(mask, [*range(1, mask.shape.rank)]), stable=True)
            batch = {
                name: tf.gather(value, tf.ensure_shape(order, mask.shape[:1]))
                for name, value in batch.items()
            }
        return batches.split(batch, self.parts, -(-mask.shape[0] // self.parts))


def _of_all_replicas(values: Any) -> Any:
    """Concatenates all replicas' rows. Collective ops need plain tensors, and lose shapes."""
    replica = tf.distribute.get_replica_context()

    def restored(whole: tf.Tensor, local: tf.Tensor) -> tf.Tensor:
        rows, *other_axes = local.shape
        return tf.ensure_shape(whole, [rows * replica.num_replicas_in_sync, *other_axes])

    gathered = replica.all_gather(tf.nest.map_structure(tf.identity, values), 0)
    return tf.nest.map_structure(restored, gathered, values)


def _part(divided: Features, index: tf.Tensor) -> Features:
    return {name: value[index] for name, value in divided.items()}


def _joined(divided: Features) -> Features:
    return {name: tf.reshape(value, [-1, *value.shape[2:]]) for name, value in divided.items()}


def _along_slopes(outputs: Features, batch: Features) -> tuple[Features, tf.Tensor]:
    """A sum whose gradient for each output is the slope that the batch gives."""
    return {}, tf.add_n([tf.reduce_sum(v * batch[f"slope of {n}"]) for n, v in outputs.items()])


def sum_over(function: Any, count: Any) -> Any:
    """function(0) + … + function(count - 1), one at a time, from a single trace."""
    traced = function.get_concrete_function(tf.TensorSpec([], tf.int32))
    zeros = tf.nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), traced.structured_outputs)

    def add(index: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
        return index + 1, tf.nest.map_structure(tf.add, sums, traced(index))

    return tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)[1]


def _stack_over(function: Any, count: int) -> Features:
    """[function(0), …, function(count - 1)], in the same way."""
    traced = function.get_concrete_function(tf.TensorSpec([], tf.int32))
    kinds = {name: tf.TensorSpec(t.shape, t.dtype) for name, t in traced.structured_outputs.items()}
    return tf.map_fn(traced, tf.range(count), fn_output_signature=kinds, parallel_iterations=1)
