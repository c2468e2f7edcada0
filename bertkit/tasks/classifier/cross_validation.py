"""Scoring a classifier that trains on all its rows, by training it once more for each fold."""

import io
from functools import partial
from typing import NamedTuple

import numpy as np

from ...display.reporting import log, progress
from ...options import ClassifierOptions
from ...training import Built
from ...training.loop import Trainer
from . import novelty, scoring
from .data import Data
from .training_sets import TrainingSet, TrainingSets

STORED = "checkpoints/folds.npz"  # so that a rerun does not train the folds again


class OutOfFold(NamedTuple):
    """Each row's outputs from models that were trained without it.

    The stages are the frozen model, the fine-tuned one and, with unlabelled text, the self-trained.
    """

    logits: np.ndarray  # [stages, rows, labels]
    distances: np.ndarray  # [stages, rows], for novelty


def out_of_fold(
    built: Built[ClassifierOptions], data: Data, trainer: Trainer, sets: TrainingSets
) -> OutOfFold:
    folds = data.folds
    assert folds is not None
    if built.devices.workers == 1 and (content := built.output.read(STORED)):
        stored = np.load(io.BytesIO(content))
        if np.array_equal(stored["folds"], folds) and "distances" in stored:
            return OutOfFold(stored["logits"], stored["distances"])

    splits = [(sets.of(np.flatnonzero(folds != n)), folds == n) for n in np.unique(folds)]
    uses_pool = (False, True) if data.pool else (False,)
    total = sum(sets.schedule(train, pool).steps for train, _ in splits for pool in uses_pool)
    log.info(f"Cross-validating first: {len(splits)} folds, of {total:,} steps in all.")
    shape = 1 + len(uses_pool), len(folds)
    results = OutOfFold(np.zeros((*shape, len(data.labels)), "f4"), np.zeros(shape, "f4"))

    def judge(stage: int, train: TrainingSet, left_out: np.ndarray) -> None:
        results.logits[stage, left_out] = scoring.training_logits(built, data, left_out)
        if novelty.is_fitted(built.options, data):
            rows = sets.texts_in(train)
            results.distances[stage, left_out] = novelty.of_left_out_rows(built, rows, left_out)

    start = built.model.classifier.get_weights()
    with progress("Cross-validating", total, "step", disable=not built.devices.is_chief) as bar:
        trial = partial(trainer.trial, bar=bar, pace=built.pacer.pace)
        for train, is_left_out in splits:
            sets.start(train)
            judge(0, train, left_out := np.flatnonzero(is_left_out))
            with trial(sets.examples(train), sets.schedule(train)):
                judge(1, train, left_out)
                enlarged = sets.with_pool(train) if data.pool else None
            if enlarged:
                sets.start(enlarged)
                with trial(sets.examples(enlarged), sets.schedule(train, with_pool=True)):
                    judge(2, enlarged, left_out)
    built.model.classifier.set_weights(start)
    np.savez(buffer := io.BytesIO(), folds=folds, **results._asdict())
    built.output.save_progress(STORED, buffer.getvalue())
    return results
