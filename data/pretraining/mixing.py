"""The order in which several sources take turns, so that each has its share everywhere."""

from collections.abc import Sequence

import numpy as np

PERIOD = 10_000  # turns, after which the order repeats


def turns(weights: Sequence[float]) -> np.ndarray:
    """The source of each example in one period. Weights of 3 and 1 give 0 0 1 0, 0 0 1 0, …"""
    counts = [max(round(PERIOD * weight / sum(weights)), 1) for weight in weights]
    times = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
    return np.repeat(np.arange(len(counts)), counts)[np.argsort(times, kind="stable")]


def taken(order: np.ndarray, examples: int) -> list[int]:
    """How many of the first `examples` each source gives."""
    periods, rest = divmod(examples, len(order))
    whole = np.bincount(order)
    return (periods * whole + np.bincount(order[:rest], minlength=len(whole))).tolist()
