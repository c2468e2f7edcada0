"""The one trainer. It knows no task: a script hands it a model, a loss and examples."""

from .batches import Arrays, Records
from .loop import Task
from .losses import cross_entropy, weighted_sum
from .optimizer import Schedule
from .run import Run
from .start import find_start

__all__ = [
    "Arrays",
    "Records",
    "Run",
    "Schedule",
    "Task",
    "cross_entropy",
    "find_start",
    "weighted_sum",
]
