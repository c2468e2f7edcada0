"""Watching a training: its loss curve and speed, and which of two dev scores is better."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, flag
from ..storage.output import Output
from .optimizer import Schedule

CURVE_POINTS = 500
MAX_STEPS_PER_POINT = 100


class TrainingMeter:
    """Averages the updates' results into the "train" curves and the progress bar."""

    def __init__(
        self,
        output: Output,
        schedule: Schedule,
        bar: Any,
        first_step: int,
        last_step: int,
        steps_per_call: int,
    ) -> None:
        self.output, self.schedule, self.bar = output, schedule, bar
        self.first_step, self.last_step = first_step, last_step
        self._calls_per_point = min(last_step // CURVE_POINTS, MAX_STEPS_PER_POINT) / steps_per_call
        self._recent: list[dict[str, float]] = []
        self._began, self._tokens, self._seconds = time.monotonic(), 0.0, 0.0
        self.speed = ""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def add(self, step: int, count: int, results: Mapping[str, float], seconds: float) -> None:
        """Records a call that made the `count` updates up to `step`."""
        values = dict(results)
        self._tokens += count * values.pop("tokens")
        self._seconds += seconds
        self.speed = f"{self._tokens / max(self._seconds, 1e-9):,.0f} tokens a second"
        if step - count == self.first_step:  # that call also traced and compiled
            self._tokens, self._seconds = 0.0, 0.0

        values["loss"] = sum(value for name, value in values.items() if name != "gradient_norm")
        self._recent.append(values)
        if len(self._recent) >= self._calls_per_point or step == self.last_step:
            means = {
                name: sum(v[name] for v in self._recent) / len(self._recent) for name in values
            }
            rate = float(self.schedule.rate(step - 1))
            self.output.plot("train", step, means | {"learning_rate": rate})
            self.bar.set_postfix_str(f"loss {means['loss']:.4f}, {self.speed}", refresh=False)
            self._recent = []
        self.bar.update(count)


def require_finite(metrics: Mapping[str, float]) -> None:
    if wrong := [name for name, value in metrics.items() if not math.isfinite(value)]:
        raise UsageError(
            f"The model's {wrong[0]} is {metrics[wrong[0]]}. Its weights have diverged: train it "
            f"with a lower {flag('learning_rate')}."
        )


def is_best_when_lowest(name: str) -> bool:
    """True for a loss or an error, and for any metric that is written as -name."""
    return bool(re.search(r"^-|(loss|error|perplexity)$|(^|_)(r?mse|mae)$", name))


def goodness(metrics: Mapping[str, float], name: str) -> float:
    """Returns a metric with the sign that makes higher better."""
    if (key := name.removeprefix("-")) not in metrics:
        raise UsageError(f"best_by is {key!r}, but the scores are {', '.join(metrics)}.")
    return -metrics[key] if is_best_when_lowest(name) else metrics[key]
