"""The original's Adam and its schedule (A.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0


class Schedule(NamedTuple):
    """The rate rises from 0 during warm-up, then joins a line that falls from the peak to 0."""

    peak: float
    steps: int
    warmup_steps: int

    def rate(self, done: tf.Tensor) -> tf.Tensor:
        t = tf.cast(done, tf.float32)
        rising = t / max(self.warmup_steps, 1)
        return self.peak * tf.where(done < self.warmup_steps, rising, 1 - t / self.steps)


class Adam:
    """Adam with decoupled weight decay, clipping and, as in the original, no bias correction.

    With `scales_loss`, for float16, it keeps the factor by which the loss is to be multiplied. An
    update that overflows is skipped and halves the factor; a thousand that do not double it.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        schedule: Schedule,
        bias_correction: bool = False,
        scales_loss: bool = False,
    ) -> None:
        self.variables, self.schedule = list(variables), schedule
        self.bias_correction, self.scales_loss = bias_correction, scales_loss
        self.m = [tf.Variable(tf.zeros(v.shape), trainable=False) for v in variables]
        self.v = [tf.Variable(tf.zeros(v.shape), trainable=False) for v in variables]
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.log2_loss_scale = tf.Variable(15.0, trainable=False)

    def loss_scale(self) -> tf.Tensor | float:
        return 2 ** tf.floor(self.log2_loss_scale) if self.scales_loss else 1.0

    def apply(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Updates from the whole batch's gradients. Returns their norm before clipping."""
        if self.scales_loss:
            gradients = [gradient / self.loss_scale() for gradient in gradients]
        norm = tf.linalg.global_norm(gradients)
        clip = CLIP_NORM / tf.maximum(norm, CLIP_NORM)
        rate = self.schedule.rate(self.step)
        t = tf.cast(self.step + 1, tf.float32)
        fits = tf.math.is_finite(norm)

        for weight, m, v, gradient in zip(self.variables, self.m, self.v, gradients, strict=True):
            g = gradient * clip
            next_m = BETA_1 * m + (1 - BETA_1) * g
            next_v = BETA_2 * v + (1 - BETA_2) * tf.square(g)
            if self.bias_correction:
                update = next_m / (1 - BETA_1**t) / (tf.sqrt(next_v / (1 - BETA_2**t)) + EPSILON)
            else:
                update = next_m / (tf.sqrt(next_v) + EPSILON)
            if weight.shape.rank > 1:  # which leaves out exactly the biases and LayerNorm
                update += WEIGHT_DECAY * weight
            for variable, value in ((weight, weight - rate * update), (m, next_m), (v, next_v)):
                kept = tf.where(fits, value, variable) if self.scales_loss else value
                variable.assign(kept, read_value=False)

        self.step.assign_add(1, read_value=False)
        if self.scales_loss:
            self.log2_loss_scale.assign_add(tf.where(fits, 0.001, -1.0), read_value=False)
            return tf.where(fits | (self.log2_loss_scale < 0), norm, 0.0)
        return norm
