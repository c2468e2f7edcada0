"""The original's Adam and its schedule (A.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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
        return _learning_rate(done, *self.terms())

    def terms(self) -> tuple[tf.Tensor, ...]:
        slopes = (1 / np.float32(max(steps, 1)) for steps in (self.warmup_steps, self.steps))
        floats = (tf.constant(value, tf.float32) for value in (self.peak, *slopes))
        return tf.constant(self.warmup_steps, tf.int64), *floats


def _learning_rate(done: tf.Tensor, *terms: tf.Tensor) -> tf.Tensor:
    warmup_steps, peak, rise, fall = terms
    t = tf.cast(done, tf.float32)
    return peak * tf.where(tf.cast(done, tf.int64) < warmup_steps, t * rise, 1 - t * fall)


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

    def apply(self, gradients: Sequence[tf.Tensor], compiled: bool = False) -> tf.Tensor:
        """Updates from the whole batch's gradients. Returns their norm before clipping.

        Compiled by XLA, it reads and writes each weight once.
        """
        if compiled and tf.distribute.has_strategy():  # whose variables cannot be arguments
            return tf.function(self.apply, jit_compile=True, autograph=False)(gradients)
        state = [*zip(self.variables, self.m, self.v, strict=True)]
        return (_compiled_update if compiled else _update)(
            state,
            list(gradients),
            self.step,
            self.log2_loss_scale if self.scales_loss else None,
            self.schedule.terms(),
            self.bias_correction,
        )


def _update(
    state: list[tuple[tf.Variable, tf.Variable, tf.Variable]],
    gradients: list[tf.Tensor],
    step: tf.Variable,
    log2_loss_scale: tf.Variable | None,
    schedule: tuple[tf.Tensor, ...],
    bias_correction: bool,
) -> tf.Tensor:
    if log2_loss_scale is not None:
        gradients = [gradient / 2 ** tf.floor(log2_loss_scale) for gradient in gradients]
    norm = tf.linalg.global_norm(gradients)
    clip = CLIP_NORM / tf.maximum(norm, CLIP_NORM)
    learning_rate = _learning_rate(step, *schedule)
    t = tf.cast(step + 1, tf.float32)
    fits = tf.math.is_finite(norm)

    for (weight, m, v), gradient in zip(state, gradients, strict=True):
        g = gradient * clip
        next_m = BETA_1 * m + (1 - BETA_1) * g
        next_v = BETA_2 * v + (1 - BETA_2) * tf.square(g)
        if bias_correction:
            update = next_m / (1 - BETA_1**t) / (tf.sqrt(next_v / (1 - BETA_2**t)) + EPSILON)
        else:
            update = next_m / (tf.sqrt(next_v) + EPSILON)
        if weight.shape.rank > 1:  # which leaves out exactly the biases and LayerNorm
            update += WEIGHT_DECAY * weight
        for variable, value in (
            (weight, weight - learning_rate * update),
            (m, next_m),
            (v, next_v),
        ):
            kept = value if log2_loss_scale is None else tf.where(fits, value, variable)
            variable.assign(kept, read_value=False)

    step.assign_add(1, read_value=False)
    if log2_loss_scale is None:
        return norm
    log2_loss_scale.assign_add(tf.where(fits, 0.001, -1.0), read_value=False)
    return tf.where(fits | (log2_loss_scale < 0), norm, 0.0)


# XLA keeps what it compiles for the life of the process. So all that differs between two runs of
# a model is an argument, and the second run uses the first one's program.
_compiled_update = tf.function(_update, jit_compile=True, autograph=False)
