"""Checks a smaller model by the fraction of its predictions that match the original model's."""

import math
import random
from typing import Any

import numpy as np

from ..display.reporting import log
from ..errors import UsageError, flag
from ..interface import Predictions, Task
from .options import TrialOptions

Z_OF_90_PERCENT = 1.282


def read_rows(task: Task, options: TrialOptions) -> Any:
    """Reads --eval_file, and samples at most --max_eval_rows of its rows."""
    assert options.eval_file
    data = task.read(options.eval_file, options)
    if not hasattr(data, "where"):
        raise UsageError(f"{data.path} holds records, but {flag('eval_file')} must hold texts.")
    most = options.max_eval_rows
    if (count := len(data)) <= most:
        return data
    log.info(
        f"Using a random {most:,} of the file's {count:,} rows. To change that, set "
        f"{flag('max_eval_rows')}."
    )
    return data.where(sorted(random.Random(0).sample(range(count), most)))


def share(exact: Predictions, other: Predictions) -> float:
    return float(np.mean(exact.agree(other.answers)))


def enough(count: int, goal: float) -> float:
    """Returns the agreement on `count` rows that shows with 90% confidence that `goal` holds."""
    return goal + Z_OF_90_PERCENT * math.sqrt(goal * (1 - goal) / count)


def require(
    reached: float, goal: float, *, rows: int, unit: str, claim: str, fix: str, source: str
) -> None:
    """Raises an error if the agreement is below the goal, and warns if there are too few rows.

    `claim` names the two models in the message, and `source` is the option that the rows came from.
    """
    if reached < goal:
        lowered = flag("min_agreement", f"{math.floor(reached * 1000) / 1000:g}")
        raise UsageError(
            f"{claim} on {reached:.2%} of the {unit}, but {goal:.1%} are needed, so nothing was "
            f"written. {fix}. If this agreement is enough, give {lowered}."
        )
    if 1 > goal > 0 and reached < enough(rows, goal):
        log.warning(
            f"{rows:,} {unit} are too few to show that {goal:.1%} of new ones will agree. Give a "
            f"larger {flag(source)}."
        )
