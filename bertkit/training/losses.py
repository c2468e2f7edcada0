"""The parts of a loss.

Each term is a weighted sum, and its weights are a feature of the batch, named `*_weights`. Before
an update is split among replicas and micro-batches, the weights are divided by their total over the
whole update. The partial losses and gradients then only need to be summed, and the result is exact.
"""

from collections.abc import Callable

import tensorflow as tf

from ..modeling.derivatives import written_out
from .strategy import has_xla

MANY_CLASSES = 2048  # from which XLA's cross-entropy is worth the time to compile it


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Over a vocabulary, TensorFlow's own kernel would take a sixth of a small model's step."""
    is_in_graph = tf.is_symbolic_tensor(logits) and logits.shape.is_fully_defined()
    if not is_in_graph or logits.shape[-1] < MANY_CLASSES or not has_xla():
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    def with_gradient(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        log_total = _log_total(tf.stop_gradient(logits))
        losses = log_total - tf.gather(logits, labels, batch_dims=logits.shape.rank - 1)
        return losses, lambda upstream: _slopes(logits, log_total, labels, upstream)

    return written_out(with_gradient)(logits)


@tf.function(jit_compile=True, autograph=False)
def _log_total(logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_logsumexp(logits, -1)


@tf.function(jit_compile=True, autograph=False)
def _slopes(
    logits: tf.Tensor, log_total: tf.Tensor, labels: tf.Tensor, upstream: tf.Tensor
) -> tf.Tensor:
    probabilities = tf.exp(logits - log_total[..., None])
    return (probabilities - tf.one_hot(labels, logits.shape[-1])) * upstream[..., None]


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
