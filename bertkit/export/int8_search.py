"""Searches for the fastest int8 export whose answers agree with those of the float32 export."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..display.reporting import log, set_level
from ..interface import Predictions, Task
from . import agreement, checking, int8
from .draft import Draft, Measured

SHARES_IN_FLOAT = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the dense layers, tried in this order
# The size of the calibration sample, which shows the range of each layer's inputs.
SAMPLE_ROWS, SAMPLE_BATCHES, TOKENS_PER_BATCH = 64, 8, 1024


class Candidate(NamedTuple):
    """One way to quantize the model."""

    in_float: list[str]  # the dense layers that are not quantized
    has_fixed_scales: bool = False  # otherwise, each token's inputs are scaled at run time


class Trial(NamedTuple):
    candidate: Candidate
    measured: Measured
    agreement: float  # the share of the answers that match float32's


def quantize(
    draft: Draft, open_task: Callable[[], Task], data: Any, reference: Predictions, goal: float
) -> Measured:
    """Replaces the draft's float32 model file with an int8 one, and returns its measurements.

    Tries candidates from the fastest to the most exact, and stops at the first whose agreement is
    clearly above `goal`. If there is none, the best candidate is used, provided it reaches `goal`.

    Args:
        open_task: Loads another copy of the task, because calibration modifies its model.
        data: The rows to calibrate on, and to compare the answers on.
        reference: The predictions of the float32 file for `data`.
        goal: The lowest acceptable share of answers that match `reference`.
    """
    surveyed = int8.survey(open_task().model, *_calibration_batches(draft, data))
    rows = len(reference.answers)
    needed = agreement.enough(rows, goal)
    # Fixed scales clip larger values, so they need enough rows to show that clipping is rare.
    may_fix_scales = draft.format.can_fix_scales and needed <= 1

    def write(candidate: Candidate) -> None:
        in_float, has_fixed_scales = candidate
        draft.write_model(int8.chosen(draft.task.model, surveyed, in_float, has_fixed_scales))

    trials = []
    for candidate in _candidates(surveyed, may_fix_scales):
        write(candidate)
        measured = draft.measure(data)
        trials.append(Trial(candidate, measured, agreement.share(reference, measured.predictions)))
        _log_trial(trials[-1], len(surveyed))
        if trials[-1].agreement >= min(needed, 1):
            break
    best = max(trials, key=lambda trial: trial.agreement)
    agreement.require(
        best.agreement,
        goal,
        rows=rows,
        unit=reference.unit,
        claim="The best int8 model agrees with float32",
        fix="Leave out --int8",
        source="eval_file",
    )
    if best is not trials[-1]:
        write(best.candidate)
    in_float, has_fixed_scales = best.candidate
    if in_float:
        log.info(
            f"These layers are left in float: {', '.join(in_float)}. They were chosen on the "
            "evaluation file, so the agreement may be lower on other rows."
        )
    draft.about |= {"left_in_float": in_float, "has_fixed_scales": has_fixed_scales}
    return best.measured


def _candidates(surveyed: Mapping[str, int8.Surveyed], may_fix_scales: bool) -> list[Candidate]:
    """Returns the candidates, fastest first. The most sensitive layers are left in float first."""
    by_harm = sorted(surveyed, key=lambda name: -surveyed[name].harm)
    counts = sorted({round(share * len(by_harm)) for share in SHARES_IN_FLOAT})
    candidates = [Candidate(by_harm[:count]) for count in counts]
    if may_fix_scales and any(layer.bounds is not None for layer in surveyed.values()):
        candidates.insert(0, Candidate([], has_fixed_scales=True))
    return candidates


def _log_trial(trial: Trial, layers: int) -> None:
    scales = "fixed scales" if trial.candidate.has_fixed_scales else "per-token scales"
    log.info(
        f"With {scales} and {len(trial.candidate.in_float)} of {layers} dense layers left in "
        f"float, {trial.agreement:.2%} of the answers agree with float32."
    )


def _calibration_batches(draft: Draft, data: Any) -> list[dict[str, np.ndarray]]:
    """Returns shuffled batches of the model's inputs for a sample of `data`."""
    features = _record_inputs(draft, data)
    longest = features["input_mask"].sum(1).max()
    order = np.random.default_rng(0).permutation(len(features["input_mask"]))
    batch_size = max(TOKENS_PER_BATCH // longest, 1)
    batches = []
    for start in range(0, len(order), batch_size)[:SAMPLE_BATCHES]:
        rows = order[start : start + batch_size]
        batch = {name: value[rows, :longest] for name, value in features.items()}
        batches.append(checking.as_model_inputs(draft.task.model, batch, draft.inputs))
    return batches


def _record_inputs(draft: Draft, data: Any) -> dict[str, np.ndarray]:
    """Predicts a sample of `data`, and returns what the task fed the model, as [rows, length]."""
    run, calls = draft.as_run(), []

    def recording_run(features: Any) -> Any:
        calls.append(features)
        return run(features)

    sample = np.random.default_rng(0).permutation(len(data))[:SAMPLE_ROWS].tolist()
    level = set_level(logging.ERROR)  # Any warning about these rows has already been shown.
    try:
        draft.task.predict(data.where(sample), recording_run)
    finally:
        set_level(level)

    def padded(feature: Any) -> np.ndarray:
        rows = np.reshape(feature, (-1, feature.shape[-1]))
        return np.pad(rows, [(0, 0), (0, draft.task.length - rows.shape[1])])

    return {name: np.vstack([padded(call[name]) for call in calls]) for name in draft.inputs}
