"""Adam and its learning rate schedule, as in Google's BERT code (A.2)."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from keras import ops

from ..modeling.padding import Tensor
from . import muon
from .backend import backend

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0
Variable = Any  # see `backend.variable`
Terms = tuple[Tensor, ...]  # a schedule as tensors, so that one graph serves any schedule


class Rewarming(NamedTuple):
    """A second warm-up, for a run that continues from a lower learning rate than its schedule's.

    It starts at `step` with `share` of the scheduled rate, and reaches the full rate in `steps`.
    """

    step: int = 0
    steps: int = 0
    share: float = 1.0


class Schedule(NamedTuple):
    """A linear warm-up from 0, followed by a linear decay from `peak` to `final`.

    The line of the decay starts at step `level_until`, and the rate is constant before that. In the
    paper it starts at step 0, so the rate has already decayed a little when the warm-up ends.
    """

    peak: float
    steps: int
    warmup_steps: int
    level_until: int = 0
    final: float = 0.0
    rewarming: Rewarming = Rewarming()

    def rate(self, done: Tensor) -> Tensor:
        """Returns the learning rate after `done` updates."""
        return _learning_rate_now(done, *self.terms())

    def terms(self) -> Terms:
        """Returns the boundaries and the slopes that `_learning_rate` takes."""
        rewarming = self.rewarming
        lengths = self.warmup_steps, self.steps - self.level_until, rewarming.steps
        rise, fall, rise_again = (1 / np.float32(max(steps, 1)) for steps in lengths)
        fall *= np.float32(1 - self.final / (self.peak or 1))
        steps = self.warmup_steps, self.level_until, rewarming.step + rewarming.steps
        floats = self.peak, rise, fall, rise_again * (1 - rewarming.share)
        return tuple(map(ops.convert_to_tensor, (np.array(steps, "int64"), np.array(floats, "f4"))))

    def after(self, step: int, rate: float) -> "Schedule":
        """Returns the schedule for a run that continues at `step`, and whose last rate was `rate`.

        If that rate is lower than the scheduled one, the run warms up again.
        """
        steps = min(self.warmup_steps, (self.steps - step) // 2)
        scheduled = float(self.rate(step))
        if steps < 1 or rate >= 0.99 * scheduled:
            return self
        return self._replace(rewarming=Rewarming(step, steps, rate / scheduled))


def _learning_rate(done: Tensor, steps: Tensor, floats: Tensor) -> Tensor:
    warmup_end, level_until, rewarming_end = ops.unstack(steps)
    peak, rise, fall, rise_again = ops.unstack(floats)
    t = ops.cast(done, steps.dtype)

    def length(start: Tensor | int, end: Tensor) -> Tensor:
        return ops.cast(ops.maximum(end - start, 0), "float32")

    share = ops.where(t < warmup_end, length(0, t) * rise, 1 - length(level_until, t) * fall)
    return peak * share * (1 - length(t, rewarming_end) * rise_again)


_learning_rate_now = backend.outside_step(_learning_rate)


class Constants(NamedTuple):
    """Adam's hyperparameters. Each field has the name of its flag."""

    adam_beta1: float = BETA_1
    adam_beta2: float = BETA_2
    adam_epsilon: float = EPSILON
    weight_decay: float = WEIGHT_DECAY
    max_grad_norm: float = CLIP_NORM


class Adam:
    """Adam with decoupled weight decay and gradient clipping.

    Args:
        bias_correction: Whether to correct the bias of the moments. Google's BERT code does not.
        scales_loss: Whether to use dynamic loss scaling, for float16. The caller multiplies the
            loss by `loss_scale()`. An update that overflows is skipped and halves the scale, and a
            thousand updates that do not overflow double it.
        by_muon: For each variable, whether Muon updates it instead. Such a variable still keeps
            both of Adam's moments, so either optimizer can resume from the other's checkpoint.
        units: For each variable, None or a scale. A variable with a scale is trained as if its
            values were divided by that scale.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        schedule: Schedule,
        bias_correction: bool = False,
        scales_loss: bool = False,
        constants: Constants | None = None,
        by_muon: Sequence[bool] = (),
        units: Sequence[float | None] = (),
    ) -> None:
        units = units or [None] * len(variables)
        self.units = [unit and ops.convert_to_tensor(unit) for unit in units]
        self.by_muon = by_muon or [False] * len(variables)
        self.constants = constants or Constants()
        self.variables, self.schedule = list(variables), schedule
        self.bias_correction, self.scales_loss = bias_correction, scales_loss
        self.m = [backend.variable(np.zeros(v.shape, np.float32)) for v in variables]
        self.v = [backend.variable(np.zeros(v.shape, np.float32)) for v in variables]
        self.step = backend.variable(np.array(0, np.int64))
        self.log2_loss_scale = backend.variable(np.array(15, np.float32))

    def loss_scale(self) -> Tensor | float:
        return 2 ** ops.floor(self.log2_loss_scale) if self.scales_loss else 1.0

    def state(self) -> list[Variable]:
        """Returns every variable that an update changes."""
        return [*self.variables, *self.m, *self.v, self.step, self.log2_loss_scale]

    def apply(
        self,
        gradients: Sequence[Tensor],
        schedule: Terms | None = None,
        fuse: Literal["model", "weight"] | None = None,
    ) -> Tensor:
        """Applies the gradients of a whole batch, and returns their norm before clipping.

        Args:
            schedule: overrides the optimizer's schedule.
            fuse: what to compile as one program, unless the caller compiles the whole call.
        """
        update = _fused_update if fuse == "model" else _update
        return update(
            [*zip(self.variables, self.m, self.v, self.by_muon, self.units, strict=True)],
            list(gradients),
            self.step,
            self.log2_loss_scale if self.scales_loss else None,
            schedule or self.schedule.terms(),
            self.bias_correction,
            self.constants,
            fuse == "weight",
        )


def _update(
    state: list[tuple[Variable, Variable, Variable, bool, Tensor | None]],
    gradients: list[Tensor],
    step: Variable,
    log2_loss_scale: Variable | None,
    schedule: Terms,
    bias_correction: bool,
    constants: Constants,
    fuses_each_weight: bool,
) -> Tensor:
    if log2_loss_scale is not None:
        gradients = [gradient / 2 ** ops.floor(log2_loss_scale) for gradient in gradients]
    units = [unit for *_, unit in state]
    gradients = [g if unit is None else g * unit for g, unit in zip(gradients, units, strict=True)]
    norm = ops.sqrt(ops.sum(ops.stack([ops.sum(ops.square(g)) for g in gradients])))
    clip_norm = constants.max_grad_norm
    clip = clip_norm / ops.maximum(norm, clip_norm) if clip_norm else 1.0
    learning_rate, is_finite = _learning_rate(step, *schedule), ops.isfinite(norm)
    t = ops.cast(step + 1, "float32") if bias_correction else None
    is_applied = None if log2_loss_scale is None else is_finite
    update_weight = _fused_update_weight if fuses_each_weight else _update_weight
    for weight_state, gradient in zip(state, gradients, strict=True):
        update_weight(*weight_state, gradient, clip, learning_rate, t, is_applied, constants)

    step.assign_add(1)
    if log2_loss_scale is None:
        return norm
    log2_loss_scale.assign_add(ops.where(is_finite, 0.001, -1.0))
    # An overflow is routine, and is reported as a norm of 0, until the scale has fallen below 1.
    return ops.where(is_finite | (log2_loss_scale < 0), norm, 0.0)


def _update_weight(
    weight: Variable,
    m: Variable,
    v: Variable,
    by_muon: bool,
    unit: Tensor | None,
    gradient: Tensor,
    clip: Tensor | float,
    learning_rate: Tensor,
    t: Tensor | None,  # the step, counted from 1, or None without bias correction
    is_applied: Tensor | None,  # False skips the update. None without loss scaling.
    constants: Constants,
) -> None:
    beta_1, beta_2, epsilon, weight_decay, _ = constants
    g = gradient * clip
    next_m = beta_1 * m + (1 - beta_1) * g
    next_v = beta_2 * v + (1 - beta_2) * ops.square(g)
    if by_muon:
        update = muon.update(beta_1 * next_m + (1 - beta_1) * g)  # Nesterov's momentum
    elif t is None:
        update = next_m / (ops.sqrt(next_v) + epsilon)
    else:
        update = next_m / (1 - beta_1**t) / (ops.sqrt(next_v / (1 - beta_2**t)) + epsilon)
    if unit is not None:
        update *= unit
    if len(weight.shape) > 1:  # Biases and LayerNorm's parameters are not decayed.
        update += weight_decay * weight
    for variable, value in ((weight, weight - learning_rate * update), (m, next_m), (v, next_v)):
        if is_applied is not None:
            value = ops.where(is_applied, value, ops.convert_to_tensor(variable))
        variable.assign(value)


# XLA keeps every program that it compiles for the life of the process. Everything that differs
# between two runs of a model is therefore an argument, so that later runs reuse the program.
_fused_update = backend.fused(_update)
_fused_update_weight = backend.fused(_update_weight)
