"""What a task provides, which is all that training and exporting know of one."""

from ..runtime.predictor import Predictor
from .forward import Forward, Run
from .predictions import Baseline, Predictions
from .task import Card, HeadInfo, Signature, Task, task_of

__all__ = [
    "Baseline",
    "Card",
    "Forward",
    "HeadInfo",
    "Predictions",
    "Predictor",
    "Run",
    "Signature",
    "Task",
    "task_of",
]
