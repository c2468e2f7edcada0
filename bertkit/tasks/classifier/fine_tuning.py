"""Training a classifier, with the steps that --recipe=auto adds around the trainer.

With the paper's recipe this only trains. With `auto` it may also:

1. freeze the lower layers, and compute their output once;
2. fit the head to the frozen encoder, or give it the scale of the scores;
3. cross-validate that same recipe, if no rows are held out;
4. go back to the frozen model, if training made it clearly worse;
5. calibrate the probabilities on rows that were not trained on.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...data.features import long_texts
from ...display.reporting import log
from ...options import ClassifierOptions
from ...training import Arrays, Built, Trained, overlap
from ...training.loop import Trainer
from . import cross_validation, decisions, frozen_head, label_kinds, scoring
from .data import Data
from .frozen_head import FrozenHead
from .label_kinds import LabelKind
from .predictions import Labels

MAX_HEAD_ROWS = 5000  # to fit the head on. More would not give a better start.
MAX_COMPARED_ROWS = 512  # on which the trained model is compared with the frozen one
CLEAR_LEAD = 1.5  # standard errors
BOOTSTRAP_SAMPLES = 100
HEAD_WEIGHTS = ("classifier.weight", "classifier.bias")

BuiltClassifier = Built[ClassifierOptions]
TrainedClassifier = Trained[ClassifierOptions]


def run(
    built: BuiltClassifier, data: Data, loss: Callable[..., Any]
) -> tuple[TrainedClassifier, Labels | None]:
    """Trains with the script's `loss`. Also returns the final model's predictions for the dev set,
    or else its out-of-fold predictions, if there are any."""
    if built.examples is not None and data.fits_head:
        trained, dev, out_of_fold = _from_frozen_head(built, data, _prepare(built, data, loss))
    else:
        trained = built.train(None) if built.examples is None else _prepare(built, data, loss)()
        dev, out_of_fold = _dev_predictions(built), None

    temperature = decisions.fit(trained, dev, out_of_fold, data.exported_settings)
    if not (rows := dev or out_of_fold):
        return trained, None
    task = scoring.task_of(trained.bundle)
    return trained, task.labelled(rows.data, rows.gold, rows.logits / temperature)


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
        logits = _training_logits(built, data, np.arange(_examples(built).count))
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


def _training_logits(built: BuiltClassifier, data: Data, rows: np.ndarray) -> np.ndarray:
    task = scoring.task_of(built.bundle)
    if task.has_windows:
        return task.logits(data.splits["train"].where(rows.tolist()), built.runner("dev"))
    return built.predict(_examples(built).subset(rows), built.options.eval_batch_size)["logits"]


def _as_predictions(
    built: BuiltClassifier, data: Data, rows: np.ndarray, logits: np.ndarray
) -> Labels:
    texts = data.splits["train"].where(rows.tolist())
    return scoring.task_of(built.bundle).labelled(texts, data.gold[rows], logits)


def _from_frozen_head(
    built: BuiltClassifier, data: Data, train: Callable[..., TrainedClassifier]
) -> tuple[TrainedClassifier, Labels | None, Labels | None]:
    """Fits the head and trains. Also returns the final model's dev and out-of-fold predictions."""
    model, folds = built.model, data.folds
    head = _fit_head(built, data)
    frozen = _predictions_to_compare(built, data)
    frozen_weights = [weight.numpy() for weight in model.trainable_weights]
    fold_logits: list[np.ndarray] = []  # of the trained models, and of their frozen heads

    def cross_validate(trainer: Trainer) -> None:
        if folds is not None:
            predict = partial(_training_logits, built, data)
            fold_logits[:] = cross_validation.out_of_fold(built, trainer, head, folds, predict)

    trained = train(before=cross_validate)
    dev = _dev_predictions(built)
    tuned = _predictions_to_compare(built, data, dev)
    if folds is not None:
        rows = np.flatnonzero(cross_validation.can_judge(data.gold, folds))
        tuned.append(_as_predictions(built, data, rows, fold_logits[0][rows]))
        frozen.append(_as_predictions(built, data, rows, fold_logits[1][rows]))

    was_undone_before = data.exported_settings.get("step") == 0
    if was_undone_before or any(map(is_clearly_worse, tuned, frozen)):
        log.info("Fine-tuning made the model worse, so the frozen model and its head are kept.")
        for weight, value in zip(model.trainable_weights, frozen_weights, strict=True):
            weight.assign(value)
        trained, tuned = dataclasses.replace(trained, bundle=trained.bundle.at(0)), frozen
        dev = _dev_predictions(built)
    if folds is None:
        return trained, dev, None
    if "dev" not in data.splits:
        trained.remember(folds=len(np.unique(folds)))
    return trained, dev, tuned[-1]


def _fit_head(built: BuiltClassifier, data: Data) -> FrozenHead:
    count = len(data.gold)
    rows = _sample(count, MAX_HEAD_ROWS if data.folds is None else count)
    vectors = frozen_head.head_inputs(built, rows)
    head = FrozenHead(vectors, data.gold[rows], len(data.labels), _row_weights(built, data)[rows])
    head.start_from(head.fit(), built.model)
    log.info(f"The head is fitted to the frozen model's mean vectors of {len(rows):,} rows.")
    return head


def _predictions_to_compare(
    built: BuiltClassifier, data: Data, whole_dev: Labels | None = None
) -> list[Labels]:
    """Returns the current model's predictions for dev rows, or else for training rows.

    `whole_dev` has its predictions for all the dev rows, if those are known.
    """
    if len(rows := _unseen_dev_rows(built, data)):
        task, sample = scoring.task_of(built.bundle), data.splits["dev"].where(rows.tolist())
        if whole_dev is None:
            return [task.predict(sample, built.runner("dev"), confirm=lambda *_: True)]
        return [task.labelled(sample, whole_dev.gold[rows], whole_dev.logits[rows])]
    if built.options.teacher:  # a student may be right to follow its teacher against the labels
        return []
    rows = _sample(len(data.gold), MAX_COMPARED_ROWS)
    return [_as_predictions(built, data, rows, _training_logits(built, data, rows))]


def _unseen_dev_rows(built: BuiltClassifier, data: Data) -> np.ndarray:
    """Returns a sample of them, unless they are so few that the run cross-validates."""
    if data.folds is not None or not (dev := data.splits.get("dev")):
        return np.arange(0)
    unseen = np.flatnonzero(overlap.are_unseen(dev, built.bundle.trained_rows))
    return unseen[_sample(len(unseen), MAX_COMPARED_ROWS)]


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


def _sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
