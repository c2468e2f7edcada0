"""How far a score might be from that on all such rows, with 95% confidence."""

from collections.abc import Mapping

import numpy as np
import scipy.special

from ..interface.predictions import Resampler

DRAWS = 1000
Z = 1.959964
Interval = tuple[float, float]
Draws = dict[str, np.ndarray]


def draw(resampler: Resampler) -> Draws:
    """The scores of bootstrap samples. Any model gets the same samples of the same data."""
    generator, count = np.random.default_rng(0), resampler.size
    each = [resampler.scores(generator.integers(count, size=count)) for _ in range(DRAWS)]
    names = resampler.scores(np.arange(count))
    # A sample may lack the rows that a score is of.
    return {name: np.array([own.get(name, np.nan) for own in each]) for name in names}


def of_scores(
    scores: Mapping[str, float], draws: Draws, resampler: Resampler
) -> dict[str, Interval]:
    return {
        name: of_share(score, resampler.size, resampler.shares.get(name, 1))
        if name in resampler.shares or score == 1
        else of_draws(score, draws[name])
        for name, score in scores.items()
        if name in draws
    }


def of_share(score: float, count: int, whole: float = 1.0) -> Interval:
    """Wilson's, which has a width even where every row is right."""
    share, pull = score / whole, Z**2 / count
    middle = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return min(float(whole * max(middle - half, 0)), score), max(
        float(whole * min(middle + half, 1)), score
    )


def of_difference(gap: float, draws: np.ndarray, one_unit: float) -> Interval:
    """With the doubt of one more unit that differs (Agresti and Min 2005), for when few do."""
    half = Z * float(np.hypot(np.nanstd(draws), one_unit))
    return gap - half, gap + half


def of_draws(score: float, draws: np.ndarray) -> Interval:
    """The bias-corrected percentiles (Efron 1981). A mean over rare classes has such a bias."""
    draws = draws[~np.isnan(draws)]
    below = np.mean(draws < score - 1e-9) + np.mean(abs(draws - score) <= 1e-9) / 2
    bias = scipy.special.ndtri(np.clip(below, 1 / DRAWS, 1 - 1 / DRAWS))
    low, high = np.quantile(draws, scipy.special.ndtr(2 * bias + np.array([-Z, Z]))).tolist()
    return min(low, score), max(high, score)
