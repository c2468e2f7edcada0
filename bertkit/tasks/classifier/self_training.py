"""Self-training: labelling unlabelled texts with a linear head that learns from its own answers."""

import numpy as np
import scipy.special

from .class_names import centred_units
from .frozen_head import FrozenHead
from .rules import POOL_WEIGHT

SHARES = (0.3, 0.6, 0.9)  # of the texts of each class that each round labels, the surest first
NEIGHBOURS = 8
OWN_SHARE = 1 / 3  # of a text's probabilities. The mean of its neighbours' is the rest.


def side_by_side(*vectors: np.ndarray) -> np.ndarray:
    """Joins several models' vectors of the same texts, so that each model counts the same."""
    return np.hstack([x / max(float(np.sqrt(x.var(0).sum())), 1e-6) for x in vectors])


def label(labelled: FrozenHead, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the vectors in `pool` that get a class, and their classes."""
    units = centred_units(pool)
    neighbours = np.argsort(-units @ units.T, 1)[:, :NEIGHBOURS]  # a text is its own nearest
    head = labelled
    for share in SHARES:
        kernel, bias = head.fit()
        alone = scipy.special.softmax(pool @ kernel + bias, 1)
        probabilities = OWN_SHARE * alone + (1 - OWN_SHARE) * alone[neighbours].mean(1)
        rows, classes = _surest(probabilities, share)
        head = labelled.with_rows(pool[rows], classes, np.full(len(rows), POOL_WEIGHT, np.float32))
    return rows, classes


def _surest(probabilities: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    # Without this, a class whose name is a common word would take more texts in every round.
    scores = probabilities / np.maximum(probabilities.mean(0), 1e-12)
    best, confidence = scores.argmax(1), scores.max(1) / scores.sum(1)
    chosen = []
    for index in np.unique(best):
        rows = np.flatnonzero(best == index)
        chosen += list(rows[np.argsort(-confidence[rows])][: round(share * len(rows))])
    rows = np.sort(np.array(chosen, int))
    return rows, best[rows].astype(np.int32)
