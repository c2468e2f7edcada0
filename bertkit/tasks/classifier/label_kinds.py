"""The kinds of label that a classifier supports: a class, a score, or a set of classes.

A `LabelKind` holds everything that depends on the kind: the targets, the loss, the decoding, the
metrics, and how a prediction is written.

Shapes: `logits` and `values` are [rows, labels]. `gold` is [rows] for classes and scores, and
[rows, labels] of 0 and 1 for sets.

The losses run on the backend of Keras. Decoding is in TensorFlow ops, as a SavedModel needs.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from ...data import DataError
from ...data.features import classification
from ...data.features.sequences import Features
from ...data.readers import labelled
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...modeling.padding import Tensor
from ...training import cross_entropy, softened_cross_entropy
from ..common import classes
from . import calibration

SMALL_CLASS = 20  # a class with fewer training rows than this gets a margin
DRIFT_WEIGHT = 0.15  # weak enough that a wrong answer's logit can still move by about 3
Names = Sequence[str]
Mistakes = tuple[list[str], list[int], list[list[Any]]]  # column names, row indices, and cells


@dataclasses.dataclass(frozen=True)
class Supervision:
    """The functions that train and evaluate one kind of label.

    Attributes:
        targets: (data, label names) → gold.
        losses: (logits, gold) → the loss of each row.
        scores: (gold, logits) → the metrics by name.
        best_by: The name of the main metric.
        mistakes: (gold, values, label names) → the wrong rows, for errors.tsv.
        by_class: (gold, logits, label names) → the counts of each class.
        balanced: gold → a weight for each row that balances the classes.
        taught: (logits, teacher's logits, temperature) → the distillation loss of each row.
    """

    targets: Callable[[Labelled, Names], np.ndarray]
    losses: Callable[[Tensor, Tensor], Tensor]
    scores: Callable[[np.ndarray, np.ndarray], dict[str, float]]
    best_by: str
    mistakes: Callable[[np.ndarray, np.ndarray, Names], Mistakes]
    by_class: Callable[[np.ndarray, np.ndarray, Names], classes.ByClass] | None = None
    balanced: Callable[[np.ndarray], np.ndarray] | None = None
    taught: Callable[..., Tensor] = softened_cross_entropy


@dataclasses.dataclass(frozen=True)
class LabelKind:
    """One kind of label.

    Attributes:
        problem_type: The name of this kind in Transformers.
        decode: (logits, label names) → the outputs of a SavedModel.
        values: logits → the probabilities or scores that test_results.tsv holds.
        columns: The names of the columns that a prediction adds to its input row.
        cells: (one row of values, label names) → the contents of those columns.
        supervision: How to train and evaluate.
        widen: The head's logits → one logit per label.
    """

    problem_type: str
    decode: Callable[[tf.Tensor, Names], Features]
    values: Callable[[np.ndarray], Any]
    columns: tuple[str, ...]
    cells: Callable[[np.ndarray, Names], list[Any]]
    supervision: Supervision
    widen: Callable[[Any], Any] = lambda logits: logits

    @property
    def is_score(self) -> bool:
        return self.problem_type == "regression"

    def gold(self, data: Labelled, names: Names, optional: bool = False) -> np.ndarray | None:
        """Returns the targets, or None if the data has no labels.

        If `optional`, invalid labels cause a warning and not an error. That suits test sets, whose
        labels are often placeholders such as -1.
        """
        if data.labels is None and data.sets is None:
            return None
        try:
            return self.supervision.targets(data, names)
        except DataError as error:
            if not optional:
                raise
            log.warning(f"{error} This file is predicted but not scored.")
            return None


def _confusion(gold: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return classes.confusion(gold, logits.argmax(1), logits.shape[1])


def _score_classes(gold: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    chunks = np.array_split(logits, len(logits) // 2**14 + 1)
    confidence = np.concatenate([np.max(tf.nn.softmax(chunk), 1) for chunk in chunks])
    error = calibration.error(confidence, logits.argmax(1) == gold)
    return classes.score_classes(_confusion(gold, logits)) | {"calibration_error": error}


def _balanced_sets(gold: np.ndarray) -> np.ndarray:
    """Weights each row by the mean inverse frequency of its labels. "No label" counts as one."""
    has_label = gold > 0
    has_label = np.column_stack([has_label, ~has_label.any(1)])
    weights = has_label @ (1 / np.maximum(has_label.sum(0), 1)) / has_label.sum(1)
    return np.asarray(weights / weights.mean(), np.float32)


def _balanced_classes(gold: np.ndarray) -> np.ndarray:
    weights = 1 / np.bincount(gold)[gold]
    return np.asarray(weights / weights.mean(), np.float32)


def _wrong_classes(gold: np.ndarray, values: np.ndarray, names: Names) -> Mistakes:
    """Returns the wrong rows, the most confident first."""
    best, confidence = values.argmax(1), values.max(1)
    order = np.argsort(-confidence, kind="stable").tolist()
    rows = [row for row in order if best[row] != gold[row]]
    cells = [[names[gold[row]], names[best[row]], round(float(confidence[row]), 4)] for row in rows]
    return ["gold", "predicted", "confidence"], rows, cells


def _worst_scores(gold: np.ndarray, values: np.ndarray, _: Names) -> Mistakes:
    """Returns the 10% of the rows with the largest absolute error, the largest first."""
    errors = np.abs(values[:, 0] - gold)
    rows = np.argsort(-errors, kind="stable")[: math.ceil(len(errors) / 10)].tolist()
    columns = gold, values[:, 0], errors
    cells = [[round(float(column[row]), 4) for column in columns] for row in rows]
    return ["gold", "predicted", "difference"], rows, cells


CLASS = LabelKind(
    problem_type="single_label_classification",
    decode=classification.decode_class,
    values=tf.nn.softmax,
    columns=("label", "probability"),
    cells=lambda values, names: [names[int(values.argmax())], round(float(values.max()), 6)],
    supervision=Supervision(
        targets=labelled.class_ids,
        losses=cross_entropy,
        scores=_score_classes,
        best_by="accuracy",
        mistakes=_wrong_classes,
        by_class=lambda gold, logits, names: classes.of_classes(_confusion(gold, logits), names),
        balanced=_balanced_classes,
    ),
)
# Two classes from a reranker's single logit z. As softmax([0, z]) = [1 - sigmoid(z), sigmoid(z)],
# the cross-entropy of the widened logits equals the binary cross-entropy of z.
RELEVANCE = dataclasses.replace(CLASS, widen=lambda logits: logits * np.array([0, 1], np.float32))
SCORE = LabelKind(
    problem_type="regression",
    decode=lambda logits, _: classification.decode_score(logits),
    values=lambda logits: logits,
    columns=("score",),
    cells=lambda values, _: [round(float(values[0]), 6)],
    supervision=Supervision(
        targets=lambda data, _: labelled.scores(data),
        losses=lambda logits, gold: (logits[:, 0] - gold) ** 2,
        scores=lambda gold, logits: classes.score_regression(gold, logits[:, 0]),
        best_by="spearman",
        mistakes=_worst_scores,
        taught=lambda logits, teachers, _: (logits - teachers)[:, 0] ** 2,
    ),
)


def standardized(deviation: float) -> LabelKind:
    """Returns regression with errors measured in standard deviations, to suit any scale."""
    base = SCORE.supervision

    def losses(logits: Tensor, gold: Tensor) -> Tensor:
        return base.losses(logits / deviation, gold / deviation)

    def taught(logits: Tensor, teachers: Tensor, temperature: float) -> Tensor:
        return base.taught(logits / deviation, teachers / deviation, temperature)

    supervision = dataclasses.replace(base, losses=losses, taught=taught)
    return dataclasses.replace(SCORE, supervision=supervision)


def with_margins(kind: LabelKind, counts: np.ndarray) -> LabelKind:
    """Adds logit adjustment (Menon et al. 2021) to the loss, given each class's number of rows.

    A small class must then win by a larger margin in training. Class weights alone stop having an
    effect once every training row is classified correctly, which happens early with few rows.
    """
    offsets = np.log(counts.clip(1, SMALL_CLASS), dtype=np.float32) / 2

    def losses(logits: Tensor, gold: Tensor) -> Tensor:
        return kind.supervision.losses(logits + offsets, gold)

    supervision = dataclasses.replace(kind.supervision, losses=losses)
    return dataclasses.replace(kind, supervision=supervision)


def drift(change: Tensor, kind: LabelKind, untaught: Sequence[int]) -> Tensor:
    """Returns each row's penalty for the `change` in logits when a classifier is trained further.

    The penalty protects the `untaught` classes, which the new data lacks. Under a softmax, all
    classes compete with them, so every logit is penalized. Sigmoids are independent, so only the
    logits of the untaught labels are.
    """
    if kind.problem_type == SET.problem_type:
        return ops.mean(ops.square(ops.take(change, np.array(untaught), axis=1)), 1)
    change -= ops.mean(change, 1, keepdims=True)  # A softmax ignores a common shift.
    return DRIFT_WEIGHT * ops.sum(ops.square(change), 1)


def _sigmoid_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return ops.mean(ops.binary_crossentropy(targets, logits, from_logits=True), 1)


def _softened_sigmoid_losses(logits: Tensor, teachers: Tensor, temperature: float) -> Tensor:
    targets = ops.sigmoid(teachers / temperature)
    return temperature**2 * _sigmoid_losses(logits / temperature, targets)


def label_set(thresholds: Sequence[float] | float = 0.5) -> LabelKind:
    """Returns the multi-label kind, which predicts each label that is above its threshold."""
    cutoffs = classification.cutoffs(thresholds)  # the thresholds as logits
    min_values = np.array(thresholds)

    def scores(gold: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        error = calibration.error(np.asarray(tf.sigmoid(logits)), gold)
        return classes.score_sets(gold > 0, logits > cutoffs) | {"calibration_error": error}

    def mistakes(gold: np.ndarray, values: np.ndarray, names: Names) -> Mistakes:
        """Returns the wrong rows, ordered by their most confident wrong label."""
        predicted = values > min_values
        is_wrong = predicted != gold
        worst = (np.abs(values - gold) * is_wrong).max(1)
        rows = [row for row in np.argsort(-worst, kind="stable").tolist() if is_wrong[row].any()]
        cells = [
            ["|".join(itertools.compress(names, labels[row])) for labels in (gold, predicted)]
            for row in rows
        ]
        return ["gold", "predicted"], rows, cells

    return LabelKind(
        problem_type="multi_label_classification",
        decode=functools.partial(classification.decode_set, thresholds=thresholds),
        values=tf.sigmoid,
        columns=("labels",),
        cells=lambda values, names: [list(itertools.compress(names, values > min_values))],
        supervision=Supervision(
            targets=labelled.indicators,
            losses=lambda logits, gold: _sigmoid_losses(logits, ops.cast(gold, "float32")),
            scores=scores,
            best_by="micro_f1",
            mistakes=mistakes,
            by_class=lambda gold, logits, names: classes.of_sets(gold > 0, logits > cutoffs, names),
            balanced=_balanced_sets,
            taught=_softened_sigmoid_losses,
        ),
    )


SET = label_set()


def graded(low: float, high: float) -> LabelKind:
    """Returns a reranker's kind for graded relevance: a sigmoid scaled from `low` to `high`."""

    def values(logits: Any) -> tf.Tensor:
        return low + (high - low) * tf.sigmoid(logits)

    def losses(logits: Tensor, gold: Tensor) -> Tensor:
        targets = ops.clip((gold - low) / (high - low), 0, 1)
        return ops.binary_crossentropy(targets, logits[:, 0], from_logits=True)

    supervision = dataclasses.replace(
        SCORE.supervision,
        losses=losses,
        scores=lambda gold, logits: SCORE.supervision.scores(gold, np.asarray(values(logits))),
        taught=_softened_sigmoid_losses,
    )
    return dataclasses.replace(
        SCORE,
        decode=lambda logits, names: SCORE.decode(values(logits), names),
        values=values,
        supervision=supervision,
    )


def of_head(
    size: int, problem_type: str | None = None, thresholds: Sequence[float] | None = None
) -> LabelKind:
    """Returns the kind for a head with `size` outputs. By default, one output means regression."""
    if problem_type == SET.problem_type:
        return label_set(thresholds) if thresholds else SET
    return SCORE if size == 1 else CLASS


def of_model(size: int, problem_type: str | None, settings: Mapping[str, Any]) -> LabelKind:
    """Returns the kind for a trained model, from its head and the settings stored with it."""
    if "grades" in settings:
        return graded(*settings["grades"])
    if "classes" in settings:
        return RELEVANCE
    return of_head(size, problem_type, settings.get("thresholds"))


def is_reranked(settings: Mapping[str, Any]) -> bool:
    """Returns whether the labels are predicted from a reranker's single logit."""
    return "classes" in settings or "grades" in settings
