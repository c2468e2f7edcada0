"""A classifier's novelty: how far a text's vector lies from those of the training rows."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Self

import numpy as np
from keras import ops

from .checkpoints import weights
from .checkpoints.sources import NOVELTY_FILE, Pretrained
from .checkpoints.weight_files import open_files
from .errors import ModelError
from .padding import Tensor

log = logging.getLogger("bertkit")


@dataclasses.dataclass(frozen=True, eq=False)
class Novelty:
    """Statistics of the training rows' vectors. They are constants, and are never trained.

    Attributes:
        centres: [groups, hidden], the means of groups of similar rows.
        slope, offset: of the sigmoid that turns a distance into a novelty from 0 to 1.
    """

    centres: np.ndarray
    slope: float = 1.0
    offset: float = 0.0

    def distances(self, vectors: Tensor) -> Tensor:
        """Returns the distance of each of the [batch, hidden] vectors to its nearest centre."""
        x = ops.cast(vectors, "float32")
        to_centres = np.square(self.centres).sum(1) - 2 * ops.matmul(x, self.centres.T)
        squares = ops.sum(ops.square(x), 1) + ops.min(to_centres, 1)
        return ops.sqrt(ops.maximum(squares, 1e-12))

    def of_distances(self, distances: Tensor) -> Tensor:
        return ops.sigmoid(self.slope * distances + self.offset)

    def __call__(self, vectors: Tensor) -> Tensor:
        return self.of_distances(self.distances(vectors))

    def write(self, folder: Path) -> None:
        weights.write(vars(self), folder / NOVELTY_FILE)

    @classmethod
    def read(cls, checkpoint: Pretrained) -> Self | None:
        """Returns None for a model that was not fitted with novelty."""
        if not (path := checkpoint.novelty_file()):
            if checkpoint.settings.get("has_novelty"):
                log.warning("%s has lost its %s, so it gives no novelty.", checkpoint, NOVELTY_FILE)
            return None
        values: dict[str, Any] = {n: stored.read() for n, stored in open_files([path]).items()}
        if values.keys() != {field.name for field in dataclasses.fields(cls)}:
            raise ModelError(f"{path} is damaged. Copy it again.")
        return cls(**{n: value if value.ndim == 2 else value.item() for n, value in values.items()})
