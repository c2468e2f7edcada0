"""Probabilities that mean what they say (Guo et al. 2017), and a threshold for each label."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

BINS = 15
MOST_TEMPERATURE = 20.0  # and the least is its inverse
MOST_LOGIT = 30.0  # of a threshold, which float64 must still tell from 0 and 1
# That one threshold passes by luck. Many are tried, and the chosen one holds in nine draws of ten.
RISK = 0.03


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


def smoothed_temperature(gold: np.ndarray, logits: np.ndarray) -> float:
    """Fitted as if one more row were wrong (Platt 1999), so a few right rows give no certainty."""
    logits = logits.astype(np.float64)
    if gold.ndim == 2:  # each label of each row is a choice between two classes
        gold, logits = gold.ravel(), np.column_stack([np.zeros(logits.size), logits.ravel()])
    doubt, classes = 1 / (len(gold) + 2), logits.shape[1]
    targets = np.where(gold[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    return temperature(lambda t: -np.sum(targets * scipy.special.log_softmax(logits / t, 1)))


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
    """The lowest threshold over which these rows show that share to be right in new rows too.

    A threshold passes if a model of just that precision would hardly have made so few errors.
    """
    order = np.argsort(-confidence, kind="stable")
    confidence = confidence[order].astype(np.float64)
    following = np.append(confidence[1:], confidence[-1] - 2e-6)
    errors, counts = np.cumsum(~is_right[order]), np.arange(1, len(order) + 1)
    reached = scipy.special.bdtr(errors, counts, 1 - precision) <= RISK
    # No threshold parts rows that only rounding sets apart.
    rows = np.flatnonzero(reached & (confidence > following + 1e-6))
    return float(confidence[rows[-1]] + following[rows[-1]]) / 2 if len(rows) else None


def fewest_rows(precision: float) -> int:
    """That can show a precision, if all of them are right."""
    return math.ceil(math.log(RISK) / math.log(precision))


def probabilities(logits: np.ndarray) -> list[float]:
    return (1 / (1 + np.exp(-logits.astype(np.float64).clip(-MOST_LOGIT, MOST_LOGIT)))).tolist()
