"""Temperature scaling (Guo et al. 2017), and the choice of decision thresholds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

BINS = 15
MOST_TEMPERATURE = 20.0  # the lowest temperature is the inverse of this
MOST_LOGIT = 30.0  # limits a threshold, so that its probability is not rounded to 0 or 1
# The significance level for one threshold. Many thresholds are tested, and with this level the
# chosen one reaches its precision on new rows in about nine samples out of ten.
RISK = 0.03


def error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Returns the expected calibration error, computed with bins of equal width."""
    confidence = confidence.ravel().astype(np.float64)
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right.ravel())).sum() / len(bins))


def temperature(loss_at: Callable[[float], float]) -> float:
    """Returns the temperature with the lowest loss, by ternary search. The loss has one minimum."""
    low, high = -np.log(MOST_TEMPERATURE), np.log(MOST_TEMPERATURE)
    while high - low > 1e-4:
        lower, higher = (2 * low + high) / 3, (low + 2 * high) / 3
        is_lower = loss_at(float(np.exp(lower))) < loss_at(float(np.exp(higher)))
        low, high = (low, higher) if is_lower else (lower, high)
    return float(np.exp(low))


def smoothed_temperature(gold: np.ndarray, logits: np.ndarray) -> float:
    """Fits a temperature to smoothed targets (Platt 1999), as if one extra row were wrong.

    Without smoothing, a few rows that are all correct would push the probabilities to 1.
    """
    logits = logits.astype(np.float64)
    if gold.ndim == 2:  # Multi-label: treat each label of each row as a binary example.
        gold, logits = gold.ravel(), np.column_stack([np.zeros(logits.size), logits.ravel()])
    doubt, classes = 1 / (len(gold) + 2), logits.shape[1]
    targets = np.where(gold[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    return temperature(lambda t: -np.sum(targets * scipy.special.log_softmax(logits / t, 1)))


def apply(model: Any, temperature: float) -> None:
    """Divides the model's logits by `temperature`, by scaling the weights of its last layer."""
    for weight in model.classifier.weights:
        weight.assign(weight.numpy() / temperature)


def thresholds(gold: np.ndarray, logits: np.ndarray) -> list[float]:
    """Returns the threshold with the best F1 for each label. Both arrays are [rows, labels]."""
    columns = zip(gold.T, logits.T.astype(np.float64), strict=True)
    return probabilities(np.array([_best_cutoff(*column) for column in columns]))


def _best_cutoff(has_label: np.ndarray, logits: np.ndarray) -> float:
    """Returns the logit with the best F1 for one label, halfway between those of two rows."""
    if not has_label.any():
        return 0.0  # a probability of 0.5
    order = np.argsort(-logits, kind="stable")
    logits = logits[order]
    following = np.append(logits[1:], logits[-1] - 2)
    half_f1 = np.cumsum(has_label[order]) / (np.arange(1, len(logits) + 1) + has_label.sum())
    best = np.argmax(np.where(logits > following, half_f1, -1))  # Equal logits cannot be separated.
    return float(logits[best] + following[best]) / 2


def sure_above(confidence: np.ndarray, is_right: np.ndarray, precision: float) -> float | None:
    """Returns the lowest confidence threshold that reaches `precision`, or None if none does.

    A threshold must pass a one-sided binomial test: a model with exactly that precision would be
    unlikely to make as few errors on the rows above the threshold.
    """
    order = np.argsort(-confidence, kind="stable")
    confidence = confidence[order].astype(np.float64)
    following = np.append(confidence[1:], confidence[-1] - 2e-6)
    errors, counts = np.cumsum(~is_right[order]), np.arange(1, len(order) + 1)
    reached = scipy.special.bdtr(errors, counts, 1 - precision) <= RISK
    # A threshold must not separate rows that differ only by rounding.
    rows = np.flatnonzero(reached & (confidence > following + 1e-6))
    return float(confidence[rows[-1]] + following[rows[-1]]) / 2 if len(rows) else None


def fewest_rows(precision: float) -> int:
    """Returns the fewest rows with which `sure_above` can succeed, if all of them are correct."""
    return math.ceil(math.log(RISK) / math.log(precision))


def probabilities(logits: np.ndarray) -> list[float]:
    """Converts thresholds from logits to probabilities."""
    return (1 / (1 + np.exp(-logits.astype(np.float64).clip(-MOST_LOGIT, MOST_LOGIT)))).tolist()
