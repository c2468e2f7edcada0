"""The parts of a loss.

Each term is a weighted sum, and its weights are a feature of the batch, named `*_weights`. Before
an update is split among replicas and micro-batches, they are divided by their total over the whole
update. So the losses and gradients need only be added up, and the result is exact.
"""

import tensorflow as tf


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def softened_cross_entropy(logits: tf.Tensor, teachers: tf.Tensor, temperature: float) -> tf.Tensor:
    """Against a teacher's softened probabilities. The factor keeps the gradient's size."""
    targets = tf.nn.softmax(teachers / temperature)
    return -(temperature**2) * tf.reduce_sum(targets * tf.nn.log_softmax(logits / temperature), -1)


def weighted_sum(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * weights)


def with_teacher(own: tf.Tensor, taught: tf.Tensor, teacher_share: tf.Tensor) -> tf.Tensor:
    """A row without a label has a share of 1."""
    return (1 - teacher_share) * own + teacher_share * taught
