"""Judging a smaller model by the share of its answers that are the original's."""

import math
import random
from typing import Any

import numpy as np

from ..display.reporting import log
from ..errors import UsageError, flag
from ..interface import Predictions, Task

Z_OF_90_PERCENT = 1.282


def read_rows(task: Task, options: Any) -> Any:
    """Reads --eval_file, and draws --max_eval_rows of it."""
    data = task.read(options.eval_file, options)
    if not hasattr(data, "where"):
        raise UsageError(f"{data.path} holds records. Give {flag('eval_file')} texts.")
    most = options.max_eval_rows
    if (count := len(data)) <= most:
        return data
    log.info(f"A random {most:,} of its {count:,} rows are used. --max_eval_rows changes that.")
    return data.where(sorted(random.Random(0).sample(range(count), most)))


def share(exact: Predictions, other: Predictions) -> float:
    return float(np.mean(exact.agree(other.answers)))


def enough(count: int, goal: float) -> float:
    """The share of so many rows that shows, with 90% confidence, that new rows reach the goal."""
    return goal + Z_OF_90_PERCENT * math.sqrt(goal * (1 - goal) / count)


def require(
    reached: float, goal: float, *, rows: int, unit: str, claim: str, fix: str, source: str
) -> None:
    """Refuses a share under the goal, and warns if the rows are too few to be sure of it.

    `claim` says what agrees with what, and `source` is the option that the rows came from.
    """
    if reached < goal:
        lowered = flag("min_agreement", f"{math.floor(reached * 1000) / 1000:g}")
        raise UsageError(
            f"{claim} on {reached:.2%} of the {unit}, and {goal:.1%} are needed, so nothing was "
            f"written. {fix}; or, if that will do, give {lowered}."
        )
    if 1 > goal > 0 and reached < enough(rows, goal):
        log.warning(
            f"{rows:,} {unit} are too few to show that {goal:.1%} of new ones will agree. Give a "
            f"larger {flag(source)}."
        )
