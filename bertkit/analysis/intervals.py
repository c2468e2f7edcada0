"""95% confidence intervals for scores, and for the difference between two models' scores."""

from collections.abc import Mapping

import numpy as np
import scipy.special

from ..interface.predictions import Resampler

DRAWS = 1000  # bootstrap samples
Z = 1.959964  # the normal quantile for a two-sided 95% interval
Interval = tuple[float, float]
Draws = dict[str, np.ndarray]  # each score's value in every bootstrap sample


def draw(resampler: Resampler) -> Draws:
    """Scores bootstrap samples. The seed is fixed, so that all models get the same samples."""
    generator, count = np.random.default_rng(0), resampler.size
    samples = [resampler.scores(generator.integers(count, size=count)) for _ in range(DRAWS)]
    names = resampler.scores(np.arange(count))
    # A score is NaN in a sample that has none of the rows that the score applies to.
    return {name: np.array([scores.get(name, np.nan) for scores in samples]) for name in names}


def of_scores(
    scores: Mapping[str, float], draws: Draws, resampler: Resampler
) -> dict[str, Interval]:
    """Returns an interval for each of the scores that was resampled."""
    intervals = {}
    for name, score in scores.items():
        if name not in draws:
            continue
        # A perfect score is also perfect in every sample, so its percentiles would have no width.
        if name in resampler.shares or score == 1:
            intervals[name] = _wilson(score, resampler.size, resampler.shares.get(name, 1))
        else:
            intervals[name] = _bootstrap(score, draws[name])
    return intervals


def of_difference(gap: float, draws: np.ndarray, one_unit: float) -> Interval:
    """Returns a normal interval for the `gap` between two scores, from its bootstrap `draws`.

    `one_unit` is the change that one row makes to the score. It is added to the standard error
    (Agresti and Min 2005), which is otherwise too small when the models differ on few rows.
    """
    half_width = Z * float(np.hypot(np.nanstd(draws), one_unit))
    return gap - half_width, gap + half_width


def _wilson(score: float, count: int, perfect: float) -> Interval:
    """Returns Wilson's interval for a proportion that is scaled to run from 0 to `perfect`."""
    share, pull = score / perfect, Z**2 / count
    middle = (share + pull / 2) / (1 + pull)
    half_width = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low = float(perfect * max(middle - half_width, 0))
    high = float(perfect * min(middle + half_width, 1))
    return min(low, score), max(high, score)


def _bootstrap(score: float, draws: np.ndarray) -> Interval:
    """Returns the bias-corrected percentile interval (Efron 1981).

    The correction matters for a macro average over rare classes, whose draws are biased.
    """
    draws = draws[~np.isnan(draws)]
    below = np.mean(draws < score - 1e-9) + np.mean(abs(draws - score) <= 1e-9) / 2
    bias = scipy.special.ndtri(np.clip(below, 1 / DRAWS, 1 - 1 / DRAWS))
    low, high = np.quantile(draws, scipy.special.ndtr(2 * bias + np.array([-Z, Z]))).tolist()
    return min(low, score), max(high, score)
