"""Warns when the held-out loss shows that pre-training is going wrong, and suggests a cause."""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping

from ...display.reporting import log
from ...errors import flag
from ...storage.output import Output
from ...training.optimizer import Schedule

Curve = Mapping[int, float]  # a loss at each step
NOISE = 0.05  # how much a loss may fluctuate while the learning rate is high
MIN_GAIN = 0.1  # how far below the context-free baseline a loss must be, to show use of context
MAX_USUAL_RATE = 5e-3  # a higher peak learning rate is the likely cause of any stall
OVERFITTING = (
    "The model is probably overfitting (learning its examples by heart). Add more text, or train "
    "for fewer steps."
)


@dataclasses.dataclass
class Watch:
    """A callback for each evaluation during training. It gives each warning only once.

    Attributes:
        name: The name of the loss to watch. Each source's loss, "SOURCE:name", is watched too.
        context_free: The loss of a baseline that ignores context, if it is known.
        keeps_best: Whether the run exports its best weights, and not its last.
    """

    folder: Output
    schedule: Schedule
    name: str
    context_free: float | None
    keeps_best: bool = False
    warned: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # (kind, source)

    def __call__(self, step: int, metrics: Mapping[str, float]) -> None:
        training = self.folder.points("train").get(self.name, {})
        for name, loss in metrics.items():
            source, _, loss_name = name.rpartition(":")
            if loss_name != self.name:
                continue
            earlier = self.folder.points("dev").get(name, {})
            held_out = {at: value for at, value in sorted(earlier.items()) if at < step}
            held_out[step] = loss
            context_free = None if source else self.context_free
            for kind, description in signs(held_out, training, self.schedule, context_free):
                self._warn_once(step, kind, source, description)

    def _warn_once(self, step: int, kind: str, source: str, description: str) -> None:
        # A warning about the overall loss also covers every source.
        if (kind, "") in self.warned or (kind, source) in self.warned:
            return
        self.warned.add((kind, source))
        subject = f"the held-out loss of {source}" if source else "the held-out loss"
        message = f"At step {step:,}, {subject} {description}"
        if OVERFITTING in description:
            exporter = "The run" if self.keeps_best else flag("keep_best")
            message += f" {exporter} exports the weights that scored best."
        log.warning(message)


def signs(
    held_out: Curve, training: Curve, schedule: Schedule, context_free: float | None
) -> Iterator[tuple[str, str]]:
    """Yields the problems at the last step of `held_out`.

    A problem is its kind and a description that continues the words "the held-out loss".
    """
    steps = list(held_out)
    step, best_step = steps[-1], min(steps, key=held_out.__getitem__)
    loss, first, best = held_out[step], held_out[steps[0]], held_out[best_step]
    has_risen = loss > best + NOISE
    is_training_falling = _is_falling(training, best_step, step)

    # At the last step the learning rate is low, so the loss fluctuates less.
    if loss > first + (NOISE / 5 if step >= schedule.steps else NOISE):
        cause = _rate_too_high()
        if is_training_falling:
            cause = f"{OVERFITTING} The held-out text may also be unlike the training text."
        yield "above", f"is {loss:.2f}, above the {first:.2f} at which it began. {cause}"
    elif has_risen and is_training_falling:
        rise = f"has risen from {best:.2f} at step {best_step:,} to {loss:.2f}"
        yield "rising", f"{rise}, while the training loss fell. {OVERFITTING}"

    if context_free and _is_stuck(held_out, schedule, context_free):
        is_diverging = has_risen and not is_training_falling
        is_rate_high = is_diverging or schedule.peak > MAX_USUAL_RATE
        cause = _rate_too_high() if is_rate_high else _too_little_training()
        baseline = f"the {context_free:.2f} of a model that ignores context"
        yield "stuck", f"is {loss:.2f}, which is not clearly better than {baseline}. {cause}"


def _is_falling(training: Curve, start: int, end: int) -> bool:
    """Compares the mean training loss in the first and the last tenth of these steps."""
    losses = [loss for step, loss in sorted(training.items()) if start <= step <= end]
    if len(losses) < 2:
        return False
    tenth = len(losses) // 10 + 1
    early, late = statistics.mean(losses[:tenth]), statistics.mean(losses[-tenth:])
    # A loss that is still above its initial value is only recovering from a spike.
    return late < early - NOISE and late < training[min(training)]


def _is_stuck(held_out: Curve, schedule: Schedule, context_free: float) -> bool:
    """Returns whether the loss has stayed near the context-free baseline for too long."""
    step = list(held_out)[-1]
    if step >= schedule.steps:
        return held_out[step] > context_free - MIN_GAIN
    # A new model first learns the token frequencies, and stays on that plateau for a while.
    first_judged = max(schedule.steps / 3, schedule.warmup_steps)
    late = [loss for at, loss in held_out.items() if at >= first_judged]
    return len(late) > 1 and min(late[-2:]) > context_free - MIN_GAIN


def _rate_too_high() -> str:
    return (
        f"The learning rate is probably too high. Lower {flag('learning_rate')}, or use a longer "
        "warm-up."
    )


def _too_little_training() -> str:
    return (
        "The model probably needs more steps, a larger batch or more text. If those do not help, "
        f"try another {flag('learning_rate')} together with {flag('adam_bias_correction')}."
    )
