"""The weights that training changes, behind one wrapper around the model."""

from collections.abc import Callable
from typing import Any

from ..modeling.base import Bert
from ..modeling.checkpoints.weights import named_weights
from .backend import backend

Tensors = dict[str, Any]
Loss = Callable[[Tensors, Tensors], Tensors]  # (outputs, batch) → the terms to add up


class TrainedWeights:
    """Calls the model in `precision`. Its trainable weights are the `variables`, by name."""

    def __init__(self, model: Bert, precision: str) -> None:
        self.model, self.precision = model, precision
        self.variables = {
            name: backend.variable_of(weight.variable)
            for name, weight in named_weights(model).items()
            if weight.variable.trainable
        }

    def __call__(self, batch: Tensors, **how: Any) -> Any:
        with self.model.mixed_precision(self.precision):
            return self.model(batch, **how)

    def checked(self, loss: Loss) -> Loss:
        """Returns a loss that fails if it reads weights which are not kept up to date."""
        return loss

    def for_checkpoint(self, name: str, moment: Any) -> Any:
        """Returns one of Adam's moments in the shape of the model's weight."""
        return moment

    def update_model(self, step: int) -> None:
        """Brings the model's own weights up to this step, before it is scored or saved."""

    def read_model(self) -> None:
        """Takes the model's weights, after a checkpoint has been restored into it."""
