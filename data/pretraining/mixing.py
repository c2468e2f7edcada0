"""Interleaves several sources, so that each has its share in every stretch of the data."""

from collections.abc import Sequence

import numpy as np

PERIOD = 10_000  # turns, after which the order repeats


def turns(weights: Sequence[float]) -> np.ndarray:
    """Returns the source of each example in one period. Weights 3 and 1 give 0 0 1 0, 0 0 1 0, …"""
    counts = [max(round(PERIOD * weight / sum(weights)), 1) for weight in weights]
    times = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
    return np.repeat(np.arange(len(counts)), counts)[np.argsort(times, kind="stable")]


def examples_per_source(order: np.ndarray, examples: int) -> list[int]:
    """Returns how many of the first `examples` examples come from each source."""
    periods, remainder = divmod(examples, len(order))
    per_period = np.bincount(order)
    return (
        periods * per_period + np.bincount(order[:remainder], minlength=len(per_period))
    ).tolist()
