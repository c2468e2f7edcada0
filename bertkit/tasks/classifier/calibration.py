"""Probabilities that mean what they say (Guo et al. 2017), and a threshold for each label."""

from collections.abc import Callable
from typing import Any

import numpy as np

BINS = 15
MOST_TEMPERATURE = 20.0  # and the least is its inverse
MOST_LOGIT = 30.0  # of a threshold, which float64 must still tell from 0 and 1


def error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error: the gap between confidence and accuracy, in equal bins."""
    confidence = confidence.ravel().astype(np.float64)
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right.ravel())).sum() / len(bins))


def temperature(loss_at: Callable[[float], float]) -> float:
    """The one of the lowest loss, which has one minimum."""
    low, high = -np.log(MOST_TEMPERATURE), np.log(MOST_TEMPERATURE)
    while high - low > 1e-4:
        lower, higher = (2 * low + high) / 3, (low + 2 * high) / 3
        is_lower = loss_at(float(np.exp(lower))) < loss_at(float(np.exp(higher)))
        low, high = (low, higher) if is_lower else (lower, high)
    return float(np.exp(low))


def apply(model: Any, temperature: float) -> None:
    """Divides its logits by that, in the weights of its last layer."""
    for weight in model.classifier.weights:
        weight.assign(weight.numpy() / temperature)


def thresholds(gold: np.ndarray, logits: np.ndarray) -> list[float]:
    """Each label's of the best F1, midway between two rows. With no gold row, a label keeps 0.5."""
    found = []
    for own, scores in zip(gold.T, logits.T.astype(np.float64), strict=True):
        order = np.argsort(-scores, kind="stable")
        scores = scores[order]
        following = np.append(scores[1:], scores[-1] - 2)
        f1 = np.cumsum(own[order]) / (np.arange(1, len(own) + 1) + own.sum())
        best = np.argmax(np.where(scores > following, f1, -1))  # no threshold parts equal rows
        found.append((scores[best] + following[best]) / 2 if own.any() else 0.0)
    return probabilities(np.array(found))


def sure_above(confidence: np.ndarray, is_right: np.ndarray, precision: float) -> float | None:
    """The lowest threshold over which that share is right, even if one more row were wrong."""
    order = np.argsort(-confidence, kind="stable")
    confidence = confidence[order].astype(np.float64)
    following = np.append(confidence[1:], confidence[-1] - 2e-6)
    reached = np.cumsum(is_right[order]) >= precision * np.arange(2, len(order) + 2)
    # No threshold parts rows that only rounding sets apart.
    rows = np.flatnonzero(reached & (confidence > following + 1e-6))
    return float(confidence[rows[-1]] + following[rows[-1]]) / 2 if len(rows) else None


def probabilities(logits: np.ndarray) -> list[float]:
    return (1 / (1 + np.exp(-logits.astype(np.float64).clip(-MOST_LOGIT, MOST_LOGIT)))).tolist()
