"""Training a classifier, with the steps that --recipe=auto adds around the trainer.

With the paper's recipe this only trains. With `auto` it may also:

1. freeze the lower layers, and compute their output once;
2. fit the head to the frozen encoder, or give it the scale of the scores;
3. cross-validate that same recipe, if no rows are held out;
4. label any unlabelled text with a first model, and train on that text too;
5. go back to an earlier stage's model, if that scores better;
6. fit the novelty, and calibrate the probabilities on rows that were not trained on.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...data.features import long_texts
from ...display.reporting import log, progress
from ...options import ClassifierOptions
from ...training import Arrays, Built, Trained
from ...training.loop import Trainer
from . import cross_validation, decisions, frozen_head, label_kinds, novelty, scoring, stages
from .data import Data
from .holdout import can_judge
from .label_kinds import LabelKind
from .predictions import Labels
from .stages import Stage
from .training_sets import TrainingSets

HEAD_WEIGHTS = ("classifier.weight", "classifier.bias")

BuiltClassifier = Built[ClassifierOptions]
TrainedClassifier = Trained[ClassifierOptions]


def run(
    built: BuiltClassifier, data: Data, loss: Callable[..., Any]
) -> tuple[TrainedClassifier, Labels | None]:
    """Trains with the script's `loss`. Also returns the final model's predictions for the dev set,
    or else its out-of-fold predictions, if there are any."""
    stage = None
    if built.examples is not None and data.fits_head:
        trained, dev, stage = _from_frozen_head(built, data, _prepare(built, data, loss))
    else:
        trained = built.train(None) if built.examples is None else _prepare(built, data, loss)()
        dev = _dev_predictions(built)
    out_of_fold = stage.predictions[-1] if stage and data.folds is not None else None

    if novelty.is_fitted(built.options, data):
        examples = stage.rows if stage else np.arange(len(data.gold))
        distances = stage.fold_distances if stage else None
        fitted = novelty.fit(built, trained, examples, dev, distances)
        if fitted and out_of_fold and distances is not None:
            out_of_fold.novelty = np.asarray(fitted.of_distances(distances))
        if fitted and built.options.min_precision:  # only abstaining needs each dev row's novelty
            dev = _dev_predictions(built)

    temperature = decisions.fit(trained, dev, out_of_fold, data.exported_settings)
    if not (rows := dev or out_of_fold):
        return trained, None
    task = scoring.task_of(trained.bundle)
    return trained, task.labelled(rows.data, rows.gold, rows.logits / temperature, rows.novelty)


def _prepare(
    built: BuiltClassifier, data: Data, loss: Callable[..., Any]
) -> Callable[..., TrainedClassifier]:
    """Gets the model and the examples ready. Returns the function that trains."""
    options = built.options
    built.freeze_lower_layers(options.frozen_layers)
    kind, units = _adapt_head(built, data) if options.recipe == "auto" else (data.kind, {})
    pooling = options.window_pooling if options.long_texts == "windows" else None
    return partial(
        built.fine_tune,
        partial(
            loss,
            kind=kind,
            pooling=pooling,
            temperature=options.teacher_temperature,
            untaught=data.untaught,
        ),
        (lambda: scoring.predict(built, built.bundle, "dev").scores())
        if "dev" in data.splits
        else None,
        data.best_by,
        partial(long_texts.as_rows, drop_empty=not options.static_shapes) if pooling else dict,
        units=units,
    )


def _dev_predictions(built: BuiltClassifier) -> Labels | None:
    return scoring.predict(built, built.bundle, "dev") if "dev" in built.splits else None


def _examples(built: BuiltClassifier) -> Arrays:
    assert isinstance(built.examples, Arrays)
    return built.examples


def _adapt_head(built: BuiltClassifier, data: Data) -> tuple[LabelKind, dict[str, float]]:
    """Prepares a new or a kept head. Returns the kind to train with, and the weights' units."""
    options, kind, gold = built.options, data.kind, data.gold
    if kind is label_kinds.SCORE:
        deviation = _scale_head(built, gold)
        return label_kinds.standardized(deviation), dict.fromkeys(HEAD_WEIGHTS, deviation)
    if data.has_added_labels:
        weights = _row_weights(built, data)
        frozen_head.fit_added_labels(built, gold, weights, data.known_labels, data.untaught)
    if data.untaught and not options.teacher:
        log.info("Training stays close to the starting model's outputs, to keep the absent labels.")
        logits = scoring.training_logits(built, data, np.arange(_examples(built).count))
        built.examples = _examples(built).with_features({"start_logits": logits})
    if options.class_weights == "balanced" and gold.ndim == 1:
        kind = label_kinds.with_margins(kind, np.bincount(gold, minlength=len(data.labels)))
    return kind, {}


def _scale_head(built: BuiltClassifier, gold: np.ndarray) -> float:
    """Gives a new head's outputs the scores' mean and spread. Returns their standard deviation."""
    layer = built.model.classifier
    mean, deviation = float(gold.mean(dtype=np.float64)), float(gold.std(dtype=np.float64)) or 1.0
    if not built.checkpoint or "classifier" in built.model.foreign_heads(built.checkpoint):
        kernel, bias = layer.get_weights()
        layer.set_weights([kernel * deviation, bias * deviation + mean])
    return deviation


def _row_weights(built: BuiltClassifier, data: Data) -> np.ndarray:
    """Returns the weight in the loss of each labelled training row."""
    examples = _examples(built)
    weights = examples.features.get("example_weights", np.ones(examples.count))
    return np.asarray(weights, np.float32)[: len(data.gold)]


def _from_frozen_head(
    built: BuiltClassifier, data: Data, train: Callable[..., TrainedClassifier]
) -> tuple[TrainedClassifier, Labels | None, Stage]:
    """Fits the head and trains. Also returns the dev predictions and the stage that is kept."""
    sets, folds = TrainingSets(built, data), data.folds
    sets.start(labelled := sets.of())
    candidates = [stages.snapshot(built, data, 0, sets.texts_in(labelled))]
    final, out_of_fold = labelled, None

    def run_trials(trainer: Trainer) -> None:
        nonlocal final, out_of_fold
        if folds is not None:
            out_of_fold = cross_validation.out_of_fold(built, data, trainer, sets)
        if not data.pool:
            return
        schedule, is_quiet = sets.schedule(labelled), not built.devices.is_chief
        with (
            progress("Training a first model", schedule.steps, "step", disable=is_quiet) as bar,
            trainer.trial(sets.examples(labelled), schedule, bar, built.pacer.pace),
        ):
            candidates[1:] = [stages.snapshot(built, data, schedule.steps, sets.texts_in(labelled))]
            final = sets.with_pool(labelled)
        count = len(final.rows) - len(labelled.rows)
        log.info(f"Self-training labelled the surest {count:,} of {len(data.pool):,} texts.")
        sets.start(final)
        trainer.job.examples = sets.examples(final)

    trained = train(
        examples=sets.examples(sets.with_whole_pool(labelled)),
        schedule=sets.schedule(labelled, with_pool=True),
        before=run_trials,
    )
    dev = _dev_predictions(built)
    predictions = stages.predictions_to_compare(built, data, dev)
    candidates.append(Stage(trained.step, sets.texts_in(final), predictions))
    if folds is not None and out_of_fold is not None:
        rows = np.flatnonzero(can_judge(data.gold, folds))
        for stage, logits, distances in zip(candidates, *out_of_fold, strict=True):
            stage.predictions.append(scoring.of_training_rows(built, data, rows, logits[rows]))
            stage.fold_distances = None if np.isnan(distances).any() else distances[rows]

    best = stages.best_of(built, data, candidates)
    if best.weights:
        for weight, value in zip(built.model.trainable_weights, best.weights, strict=True):
            weight.assign(value)
        trained.bundle = trained.bundle.at(best.step)
        dev = _dev_predictions(built)
    if folds is not None and "dev" not in data.splits:
        trained.remember(folds=len(np.unique(folds)))
    return trained, dev, best
