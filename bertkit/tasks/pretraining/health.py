"""Signs in the held-out loss that pre-training is going wrong, and their likely causes."""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping

from ...display.reporting import log
from ...errors import flag
from ...training.folder import OutputFolder
from ...training.optimizer import Schedule

Curve = Mapping[int, float]  # by step
NOISE = 0.05  # by which a loss may waver while the learning rate is high
LEARNED = 0.1  # how far under the loss without context shows that context is used
MEMORIZING = (
    "The model is probably learning its examples by heart: add text, or train for fewer steps."
)


@dataclasses.dataclass
class Watch:
    """Call it with each step's scores. It gives each warning once."""

    folder: OutputFolder
    schedule: Schedule
    name: str  # of the loss to watch
    context_free: float | None
    keeps_best: bool = False
    said: set[str] = dataclasses.field(default_factory=set)

    def __call__(self, step: int, metrics: Mapping[str, float]) -> None:
        training = self.folder.points("train").get(self.name, {})
        for name in (name for name in metrics if name.rpartition(":")[2] == self.name):
            earlier = self.folder.points("dev").get(name, {})
            held_out = {at: loss for at, loss in sorted(earlier.items()) if at < step}
            floor = self.context_free if name == self.name else None
            of = f" of {name.rpartition(':')[0]}" if name != self.name else ""
            for kind, sign in signs(
                held_out | {step: metrics[name]}, training, self.schedule, floor
            ):
                if not {kind, kind + of} & self.said:
                    self.said.add(kind + of)
                    note = (
                        "The run exports the"
                        if self.keeps_best
                        else f"{flag('keep_best')} exports the"
                    )
                    note = f" {note} weights that scored best." if MEMORIZING in sign else ""
                    log.warning(f"At step {step:,}, the held-out loss{of} {sign}{note}")


def signs(
    held_out: Curve, training: Curve, schedule: Schedule, context_free: float | None
) -> Iterator[tuple[str, str]]:
    """What is wrong at the last step of `held_out`: its kind, and the end of a sentence."""
    too_fast = (
        f"The learning rate is probably too high: lower {flag('learning_rate')}, or warm up for "
        "longer."
    )
    steps = list(held_out)
    step, loss, first = steps[-1], held_out[steps[-1]], held_out[steps[0]]
    is_last, best = step >= schedule.steps, min(steps, key=held_out.__getitem__)
    margin = NOISE / 5 if is_last else NOISE
    # The training loss at a step is its mean over a tenth of the way from the best step to this.
    since = [value for at, value in sorted(training.items()) if best <= at <= step]
    some = len(since) // 10 + 1
    is_falling = len(since) > 1 and statistics.mean(since[-some:]) < min(
        statistics.mean(since[:some]) - NOISE,
        training[min(training)],  # or it is only coming back from a spike
    )

    if loss > first + margin:
        cause = (
            f"{MEMORIZING} Or this text is unlike the training text." if is_falling else too_fast
        )
        yield "above", f"is {loss:.2f}, above the {first:.2f} at which it began. {cause}"
    elif loss > held_out[best] + NOISE and is_falling:
        yield (
            "rising",
            (
                f"has risen to {loss:.2f}, from {held_out[best]:.2f} at step {best:,}, while the "
                f"training loss fell. {MEMORIZING}"
            ),
        )
    # A new model learns the frequencies first, and rests there for a while.
    late = [held_out[at] for at in steps if at >= max(schedule.steps / 3, schedule.warmup_steps)]
    recent = [loss] if is_last else late[-2:] if len(late) > 1 else []
    if context_free and recent and min(recent) > context_free - LEARNED:
        if loss > held_out[best] + NOISE and not is_falling or schedule.peak > 5e-3:
            cause = too_fast
        else:
            cause = (
                "It probably needs more steps, a larger batch or more text. If it has had those, "
                f"try another {flag('learning_rate')}, with {flag('adam_bias_correction')}."
            )
        yield (
            "stuck",
            (
                f"is {loss:.2f}, no real gain on the {context_free:.2f} of a model that ignores "
                f"context. {cause}"
            ),
        )
