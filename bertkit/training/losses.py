"""The parts of a loss.

Each term is a weighted sum, and its weights are a feature of the batch, named `*_weights`. Before
an update is split among replicas and micro-batches, the weights are divided by their total over the
whole update. The partial losses and gradients then only need to be summed, and the result is exact.
"""

import tensorflow as tf


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def softened_cross_entropy(logits: tf.Tensor, teachers: tf.Tensor, temperature: float) -> tf.Tensor:
    """Returns the distillation loss against a teacher's logits, both divided by `temperature`.

    The factor of temperature² keeps the size of the gradient independent of the temperature.
    """
    targets = tf.nn.softmax(teachers / temperature)
    return -(temperature**2) * tf.reduce_sum(targets * tf.nn.log_softmax(logits / temperature), -1)


def weighted_sum(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * weights)


def with_teacher(
    label_loss: tf.Tensor, teacher_loss: tf.Tensor, teacher_share: tf.Tensor
) -> tf.Tensor:
    """Mixes the two losses of distillation. An unlabelled row has a `teacher_share` of 1."""
    return (1 - teacher_share) * label_loss + teacher_share * teacher_loss
