"""The one trainer. It knows no task: a script hands it a model, a loss and examples.

Each step of a run returns the object for the next one:

    make_plan(options, …) → Plan.open() → Setup.build(examples) → Built.train(…) → Trained.finish()
"""

from .batches import Arrays, Records
from .built import Built
from .loop import Job
from .losses import cross_entropy, softened_cross_entropy, weighted_sum, with_teacher
from .optimizer import Schedule
from .plan import Plan, TaskData, make_plan
from .setup import Setup
from .trained import Outcome, Trained

__all__ = [
    "Arrays",
    "Built",
    "Job",
    "Outcome",
    "Plan",
    "Records",
    "Schedule",
    "Setup",
    "TaskData",
    "Trained",
    "cross_entropy",
    "make_plan",
    "softened_cross_entropy",
    "weighted_sum",
    "with_teacher",
]
