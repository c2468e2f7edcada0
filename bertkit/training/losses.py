"""The parts of a loss.

Each term is a weighted sum, and its weights are a feature of the batch, named `*_weights`. Before
an update is split among replicas and micro-batches, the weights are divided by their total over the
whole update. The partial losses and gradients then only need to be summed, and the result is exact.
"""

from collections.abc import Callable

from keras import ops

from ..modeling.derivatives import written_out
from ..modeling.padding import Tensor
from .backend import backend

MANY_CLASSES = 2048  # from which XLA's cross-entropy is worth the time to compile it


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Over a vocabulary, TensorFlow's own kernel would take a sixth of a small model's step."""
    if not backend.gains_from_fusing(logits) or logits.shape[-1] < MANY_CLASSES:
        return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    def with_gradient(logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        losses, log_total = _losses(ops.stop_gradient(logits), labels)
        return losses, lambda upstream: _slopes(logits, log_total, labels, upstream)

    return written_out(with_gradient)(logits)


@backend.fused
def _losses(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    log_total = ops.logsumexp(logits, -1)
    return log_total - ops.take_along_axis(logits, labels[..., None], -1)[..., 0], log_total


@backend.fused
def _slopes(logits: Tensor, log_total: Tensor, labels: Tensor, upstream: Tensor) -> Tensor:
    probabilities = ops.exp(logits - log_total[..., None])
    return (probabilities - ops.one_hot(labels, logits.shape[-1])) * upstream[..., None]


def softened_cross_entropy(logits: Tensor, teachers: Tensor, temperature: float) -> Tensor:
    """Returns the distillation loss against a teacher's logits, both divided by `temperature`.

    The factor of temperature² keeps the size of the gradient independent of the temperature.
    """
    targets = ops.softmax(teachers / temperature)
    return -(temperature**2) * ops.sum(targets * ops.log_softmax(logits / temperature), -1)


def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    return ops.sum(values * weights)


def with_teacher(label_loss: Tensor, teacher_loss: Tensor, teacher_share: Tensor) -> Tensor:
    """Mixes the two losses of distillation. An unlabelled row has a `teacher_share` of 1."""
    return (1 - teacher_share) * label_loss + teacher_share * teacher_loss
