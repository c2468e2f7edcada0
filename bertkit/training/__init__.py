"""The one trainer. It knows no task: a script hands it a model, a loss and examples.

Each step of a run returns the object for the next one:

    make_plan(options, …) → Plan.open() → Setup.build(examples) → Built.train(…) → Trained.finish()

The names are imported on first use, so that the JAX step can be imported without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .batches import Arrays as Arrays
    from .batches import Records as Records
    from .built import Built as Built
    from .loop import Job as Job
    from .losses import cross_entropy as cross_entropy
    from .losses import softened_cross_entropy as softened_cross_entropy
    from .losses import weighted_sum as weighted_sum
    from .losses import with_teacher as with_teacher
    from .optimizer import Schedule as Schedule
    from .plan import Plan as Plan
    from .plan import TaskData as TaskData
    from .plan import make_plan as make_plan
    from .setup import Setup as Setup
    from .trained import Outcome as Outcome
    from .trained import Trained as Trained

_NAMES = {
    "batches": ["Arrays", "Records"],
    "built": ["Built"],
    "loop": ["Job"],
    "losses": ["cross_entropy", "softened_cross_entropy", "weighted_sum", "with_teacher"],
    "optimizer": ["Schedule"],
    "plan": ["Plan", "TaskData", "make_plan"],
    "setup": ["Setup"],
    "trained": ["Outcome", "Trained"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
