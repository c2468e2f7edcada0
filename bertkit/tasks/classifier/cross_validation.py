"""Scoring a classifier that trains on all its rows, by training it once more for each fold."""

import io
from collections.abc import Callable

import numpy as np

from ...display.reporting import log, progress
from ...options import ClassifierOptions
from ...training import Arrays, Built
from ...training.loop import Trainer
from .frozen_head import FrozenHead

STORED = "checkpoints/folds.npz"  # so that a rerun does not train the folds again


def label_mask(gold: np.ndarray, labels: int) -> np.ndarray:
    """[rows, labels]: whether each row has each label."""
    return gold > 0 if gold.ndim == 2 else np.asarray(gold[:, None] == np.arange(labels))


def can_judge(gold: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Whether the other folds have each row's labels. If not, no model could get the row right."""
    judged = np.zeros(len(gold), bool)
    for is_left_out in (folds == fold for fold in np.unique(folds)):
        others, rows = gold[~is_left_out], gold[is_left_out]
        if gold.ndim == 2:
            judged[is_left_out] = ~rows[:, ~others.any(0)].any(1) & bool(len(others))
        else:
            judged[is_left_out] = len(others) if gold.dtype.kind == "f" else np.isin(rows, others)
    return judged


def out_of_fold(
    built: Built[ClassifierOptions],
    trainer: Trainer,
    head: FrozenHead,
    folds: np.ndarray,
    predict: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Returns [2, rows, labels]: each row's logits from a model that was trained without it, and
    from that model's frozen head. `predict` computes the current logits of some training rows."""
    examples = built.examples
    assert isinstance(examples, Arrays)
    if built.devices.workers == 1 and (content := built.output.read(STORED)):
        stored = np.load(io.BytesIO(content))
        if np.array_equal(stored["folds"], folds):
            return np.asarray(stored["logits"])

    splits = [(np.flatnonzero(folds != n), np.flatnonzero(folds == n)) for n in np.unique(folds)]
    schedules = [built.schedule_for(len(train)) for train, _ in splits]
    total = sum(schedule.steps for schedule in schedules)
    log.info(f"Cross-validating first: {len(splits)} folds, of {total:,} steps in all.")
    logits = np.zeros((2, len(folds), head.size), np.float32)
    start = built.model.classifier.get_weights()
    with progress("Cross-validating", total, "step", disable=not built.devices.is_chief) as bar:
        for (train, left_out), schedule in zip(splits, schedules, strict=True):
            head.start_from(line := head.fit(train), built.model)
            with trainer.trial(examples.subset(train), schedule, bar, built.pacer.pace):
                logits[:, left_out] = predict(left_out), head.logits(line, left_out)
    built.model.classifier.set_weights(start)
    np.savez(buffer := io.BytesIO(), folds=folds, logits=logits)
    built.output.save_progress(STORED, buffer.getvalue())
    return logits
