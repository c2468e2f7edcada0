"""The original's Adam and its schedule (A.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import muon

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0
MOST_COMPILED_TOGETHER = 64  # weights
Terms = tuple[tf.Tensor, ...]  # a schedule as tensors, so that one graph serves any schedule


class Rewarming(NamedTuple):
    """From `step`, the learning rate rises in `steps` from this share of the schedule to all."""

    step: int = 0
    steps: int = 0
    share: float = 1.0


class Schedule(NamedTuple):
    """The rate rises from 0 during warm-up, then joins a line that falls from the peak to `final`.

    In the paper that line begins at step 0. It may begin later, and the rate is level until then.
    """

    peak: float
    steps: int
    warmup_steps: int
    level_until: int = 0
    final: float = 0.0
    rewarming: Rewarming = Rewarming()

    def rate(self, done: tf.Tensor) -> tf.Tensor:
        return _learning_rate(done, *self.terms())

    def terms(self) -> Terms:
        again = self.rewarming
        lengths = self.warmup_steps, self.steps - self.level_until, again.steps
        rise, fall, rise_again = (1 / np.float32(max(steps, 1)) for steps in lengths)
        fall *= np.float32(1 - self.final / (self.peak or 1))
        steps = self.warmup_steps, self.level_until, again.step + again.steps
        floats = self.peak, rise, fall, rise_again * (1 - again.share)
        return tf.constant(steps, tf.int64), tf.constant(floats, tf.float32)

    def after(self, step: int, rate: float) -> "Schedule":
        """For a run that goes on at `step` from a lower learning rate: it warms up again."""
        steps = min(self.warmup_steps, (self.steps - step) // 2)
        if steps < 1 or rate >= 0.99 * (own := float(self.rate(step))):
            return self
        return self._replace(rewarming=Rewarming(step, steps, rate / own))


def _learning_rate(done: tf.Tensor, steps: tf.Tensor, floats: tf.Tensor) -> tf.Tensor:
    warm, level_until, warm_again = tf.unstack(steps)
    peak, rise, fall, rise_again = tf.unstack(floats)
    t = tf.cast(done, tf.int64)

    def length(start: tf.Tensor | int, end: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.maximum(end - start, 0), tf.float32)

    share = tf.where(t < warm, length(0, t) * rise, 1 - length(level_until, t) * fall)
    return peak * share * (1 - length(t, warm_again) * rise_again)


class Constants(NamedTuple):
    """The names are the flags."""

    adam_beta1: float = BETA_1
    adam_beta2: float = BETA_2
    adam_epsilon: float = EPSILON
    weight_decay: float = WEIGHT_DECAY
    max_grad_norm: float = CLIP_NORM


class Adam:
    """Adam with decoupled weight decay, clipping and, as in the original, no bias correction.

    With `scales_loss`, for float16, it keeps the factor by which the loss is to be multiplied. An
    update that overflows is skipped and halves the factor; a thousand that do not double it.

    The variables that are marked `by_muon` get that update. They keep both of Adam's moments, so
    either optimizer can go on from the other's checkpoint.

    A variable that has one of the `units` is trained as if it were divided by that unit.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        schedule: Schedule,
        bias_correction: bool = False,
        scales_loss: bool = False,
        constants: Constants | None = None,
        by_muon: Sequence[bool] = (),
        units: Sequence[float | None] = (),
    ) -> None:
        self.units = [unit and tf.constant(unit) for unit in units or [None] * len(variables)]
        self.by_muon = by_muon or [False] * len(variables)
        self.constants = constants or Constants()
        self.variables, self.schedule = list(variables), schedule
        self.bias_correction, self.scales_loss = bias_correction, scales_loss
        self.m = [tf.Variable(tf.zeros(v.shape), trainable=False) for v in variables]
        self.v = [tf.Variable(tf.zeros(v.shape), trainable=False) for v in variables]
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.log2_loss_scale = tf.Variable(15.0, trainable=False)

    def loss_scale(self) -> tf.Tensor | float:
        return 2 ** tf.floor(self.log2_loss_scale) if self.scales_loss else 1.0

    def state(self) -> list[tf.Variable]:
        """Every variable that an update changes."""
        return [*self.variables, *self.m, *self.v, self.step, self.log2_loss_scale]

    def apply(
        self, gradients: Sequence[tf.Tensor], compiled: bool = False, schedule: Terms | None = None
    ) -> tf.Tensor:
        """Updates from the whole batch's gradients. Returns their norm before clipping.

        Compiled by XLA, it reads and writes each weight once. A `schedule` replaces its own.
        """
        if compiled and tf.distribute.has_strategy():  # whose variables cannot be arguments
            return tf.function(self.apply, jit_compile=True, autograph=False)(
                gradients, False, schedule
            )
        # Compiling takes seconds for many weights, which have few shapes between them.
        by_shape = compiled and len(self.variables) > MOST_COMPILED_TOGETHER
        return (_compiled_update if compiled and not by_shape else _update)(
            [*zip(self.variables, self.m, self.v, self.by_muon, self.units, strict=True)],
            list(gradients),
            self.step,
            self.log2_loss_scale if self.scales_loss else None,
            schedule or self.schedule.terms(),
            self.bias_correction,
            self.constants,
            by_shape,
        )


def _update(
    state: list[tuple[tf.Variable, tf.Variable, tf.Variable, bool, tf.Tensor | None]],
    gradients: list[tf.Tensor],
    step: tf.Variable,
    log2_loss_scale: tf.Variable | None,
    schedule: Terms,
    bias_correction: bool,
    constants: Constants,
    by_shape: bool,
) -> tf.Tensor:
    if log2_loss_scale is not None:
        gradients = [gradient / 2 ** tf.floor(log2_loss_scale) for gradient in gradients]
    units = [unit for *_, unit in state]
    gradients = [g if unit is None else g * unit for g, unit in zip(gradients, units, strict=True)]
    norm, clip_norm = tf.linalg.global_norm(gradients), constants.max_grad_norm
    clip = clip_norm / tf.maximum(norm, clip_norm) if clip_norm else 1.0
    learning_rate, fits = _learning_rate(step, *schedule), tf.math.is_finite(norm)
    t = tf.cast(step + 1, tf.float32) if bias_correction else None
    for own, gradient in zip(state, gradients, strict=True):
        (_compiled_update_weight if by_shape else _update_weight)(
            *own,
            gradient,
            clip,
            learning_rate,
            t,
            None if log2_loss_scale is None else fits,
            constants,
        )

    step.assign_add(1, read_value=False)
    if log2_loss_scale is None:
        return norm
    log2_loss_scale.assign_add(tf.where(fits, 0.001, -1.0), read_value=False)
    return tf.where(fits | (log2_loss_scale < 0), norm, 0.0)


def _update_weight(
    weight: tf.Variable,
    m: tf.Variable,
    v: tf.Variable,
    by_muon: bool,
    unit: tf.Tensor | None,
    gradient: tf.Tensor,
    clip: tf.Tensor | float,
    learning_rate: tf.Tensor,
    t: tf.Tensor | None,  # the step, from 1, if the bias is corrected
    fits: tf.Tensor | None,  # false skips the update
    constants: Constants,
) -> None:
    beta_1, beta_2, epsilon, weight_decay, _ = constants
    g = gradient * clip
    next_m = beta_1 * m + (1 - beta_1) * g
    next_v = beta_2 * v + (1 - beta_2) * tf.square(g)
    if by_muon:
        update = muon.update(beta_1 * next_m + (1 - beta_1) * g)  # Nesterov's momentum
    elif t is None:
        update = next_m / (tf.sqrt(next_v) + epsilon)
    else:
        update = next_m / (1 - beta_1**t) / (tf.sqrt(next_v / (1 - beta_2**t)) + epsilon)
    if unit is not None:
        update *= unit
    if weight.shape.rank > 1:  # which leaves out exactly the biases and LayerNorm
        update += weight_decay * weight
    for variable, value in ((weight, weight - learning_rate * update), (m, next_m), (v, next_v)):
        variable.assign(
            value if fits is None else tf.where(fits, value, variable), read_value=False
        )


# XLA keeps what it compiles for the life of the process. So all that differs between two runs of
# a model is an argument, and the second run uses the first one's program.
_compiled_update = tf.function(_update, jit_compile=True, autograph=False)
_compiled_update_weight = tf.function(_update_weight, jit_compile=True, autograph=False)
