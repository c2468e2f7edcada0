"""Choosing which model a run delivers: the frozen, the fine-tuned or the self-trained one."""

import dataclasses

import numpy as np

from ...display.reporting import log
from ...options import ClassifierOptions
from ...training import Built, overlap
from . import scoring
from .data import Data
from .examples import sample
from .predictions import Labels

MAX_COMPARED_ROWS = 512  # on which the trained model is compared with the frozen one
MAX_JUDGED_ROWS = 4096  # on which self-training is judged, where a smaller difference counts
CLEAR_LEAD = 1.5  # standard errors
BOOTSTRAP_SAMPLES = 100

BuiltClassifier = Built[ClassifierOptions]


@dataclasses.dataclass
class Stage:
    """A model that the run could deliver.

    Attributes:
        step: the number of updates that made it.
        rows: the indices of the examples that it learned from, without copies and class names.
        predictions: on which it is compared with the others. Any of held-out rows come last.
        weights: its trainable weights, or none if the model has them now.
        fold_distances: for novelty, if the run cross-validates.
    """

    step: int
    rows: np.ndarray
    predictions: list[Labels]
    weights: list[np.ndarray] = dataclasses.field(default_factory=list)
    fold_distances: np.ndarray | None = None


def snapshot(built: BuiltClassifier, data: Data, step: int, rows: np.ndarray) -> Stage:
    weights = [weight.numpy() for weight in built.model.trainable_weights]
    return Stage(step, rows, predictions_to_compare(built, data), weights)


def best_of(built: BuiltClassifier, data: Data, stages: list[Stage]) -> Stage:
    frozen, *_, best = stages
    if data.pool:
        has_held_out_rows = data.folds is not None or len(_unseen_dev_rows(built, data))
        if not has_held_out_rows:
            log.info("No labelled rows are held out, so what self-training gained is not known.")
        elif not _self_training_pays(stages[1].predictions[-1], best.predictions[-1]):
            best = stages[1]
    was_undone_before = data.exported_settings.get("step") == 0
    if was_undone_before or any(map(is_clearly_worse, best.predictions, frozen.predictions)):
        log.info("Fine-tuning made the model worse, so the frozen model and its head are kept.")
        return frozen
    return best


def _self_training_pays(before: Labels, after: Labels) -> bool:
    name = after.best_by
    first, second = before.scores()[name], after.scores()[name]
    outcome = "It is kept" if second >= first else "The model that did without it is kept"
    log.info(
        f"Self-training took the {name} on {len(after.gold):,} held-out rows from {first:.4f} to "
        f"{second:.4f}. {outcome}."
    )
    return bool(second >= first)


def predictions_to_compare(
    built: BuiltClassifier, data: Data, whole_dev: Labels | None = None
) -> list[Labels]:
    """Returns the current model's predictions for dev rows, or else for training rows.

    `whole_dev` has its predictions for all the dev rows, if those are known.
    """
    if len(rows := _unseen_dev_rows(built, data)):
        task, texts = scoring.task_of(built.bundle), data.splits["dev"].where(rows.tolist())
        if whole_dev is None:
            return [task.predict(texts, built.runner("dev"), confirm=lambda *_: True)]
        return [task.labelled(texts, whole_dev.gold[rows], whole_dev.logits[rows])]
    # A model may be right to follow its teacher, or the unlabelled texts, against a few labels.
    if built.options.teacher or data.pool:
        return []
    rows = sample(len(data.gold), MAX_COMPARED_ROWS)
    return [scoring.of_training_rows(built, data, rows, scoring.training_logits(built, data, rows))]


def _unseen_dev_rows(built: BuiltClassifier, data: Data) -> np.ndarray:
    """Returns a sample of them, unless they are so few that the run cross-validates."""
    if data.folds is not None or not (dev := data.splits.get("dev")):
        return np.arange(0)
    unseen = np.flatnonzero(overlap.are_unseen(dev, built.bundle.trained_rows))
    return unseen[sample(len(unseen), MAX_JUDGED_ROWS if data.pool else MAX_COMPARED_ROWS)]


def is_clearly_worse(first: Labels, second: Labels) -> bool:
    """Whether `first` loses on the main metric or on macro F1, by more than chance explains."""
    count, generator = len(first.gold), np.random.default_rng(0)
    score_first, score_second = first.resampler().scores, second.resampler().scores

    def leads(rows: np.ndarray) -> np.ndarray:
        of_first, of_second = score_first(rows), score_second(rows)
        names = [name for name in (first.best_by, "macro_f1") if name in of_first]
        return np.array([of_second[name] - of_first[name] for name in names])

    if np.all((lead := leads(np.arange(count))) <= 0):
        return False
    samples = [leads(generator.integers(count, size=count)) for _ in range(BOOTSTRAP_SAMPLES)]
    # When few rows differ, the bootstrap understates the error, so it has a floor.
    error = np.hypot(np.std(samples, 0), max(1 / count, 0.005))
    return bool(np.any(lead > CLEAR_LEAD * error))
