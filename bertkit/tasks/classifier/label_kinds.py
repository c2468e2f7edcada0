"""What kind of label a data set has: a class, a score, or a set of classes.

The kind owns all that depends on it: the targets, the loss, the decoding, the scores, and how a
prediction is shown. Shapes: logits and values are [rows, labels], and so is a set's gold;
any other is [rows].
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...data import DataError
from ...data.features import classification
from ...data.features.sequences import Features
from ...data.readers import labelled
from ...data.readers.labelled import Labelled
from ...display.reporting import log
from ...training import softened_cross_entropy
from ..common import classes
from . import calibration

SMALL_CLASS = 20  # rows
DRIFT_WEIGHT = 0.15  # at which a wrong answer's logit may still move by about 3
Names = Sequence[str]
Mistakes = tuple[list[str], list[int], list[list[Any]]]  # the columns, the rows, and their cells


@dataclasses.dataclass(frozen=True)
class Supervision:
    """What it takes to train and score a kind of label."""

    targets: Callable[[Labelled, Names], np.ndarray]
    losses: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # (logits, gold) → [rows]
    scores: Callable[[np.ndarray, np.ndarray], dict[str, float]]  # (gold, logits)
    best_by: str
    mistakes: Callable[[np.ndarray, np.ndarray, Names], Mistakes]  # (gold, values)
    by_class: Callable[[np.ndarray, np.ndarray, Names], classes.ByClass] | None = None
    balanced: Callable[[np.ndarray], np.ndarray] | None = None  # gold → a weight for each row
    taught: Callable[..., tf.Tensor] = softened_cross_entropy  # (logits, a teacher's, temperature)


@dataclasses.dataclass(frozen=True)
class LabelKind:
    problem_type: str  # Transformers' name for it
    decode: Callable[[tf.Tensor, Names], Features]
    values: Callable[[np.ndarray], Any]  # of logits: what test_results.tsv holds
    columns: tuple[str, ...]  # that a prediction adds to its row
    cells: Callable[[np.ndarray, Names], list[Any]]  # those, from one row of values
    supervision: Supervision
    widen: Callable[[Any], Any] = lambda logits: logits  # the head's logits → one for each label

    @property
    def is_score(self) -> bool:
        return self.problem_type == "regression"

    def gold(self, data: Labelled, names: Names, optional: bool = False) -> np.ndarray | None:
        """What the model should give. A test set's labels are `optional`: some are only -1."""
        if data.labels is None and data.sets is None:
            return None
        try:
            return self.supervision.targets(data, names)
        except DataError as error:
            if not optional:
                raise
            log.warning(f"{error} Until then this file is predicted, but not scored.")
            return None


def _confusion(gold: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return classes.confusion(gold, logits.argmax(1), logits.shape[1])


def _score_classes(gold: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    chunks = np.array_split(logits, len(logits) // 2**14 + 1)
    confidence = np.concatenate([np.max(tf.nn.softmax(chunk), 1) for chunk in chunks])
    error = calibration.error(confidence, logits.argmax(1) == gold)
    return classes.score_classes(_confusion(gold, logits)) | {"calibration_error": error}


def _balanced(has: np.ndarray) -> np.ndarray:
    """[rows, labels] → each row's mean of 1 / its labels' counts. Having none is a class too."""
    has = np.column_stack([has, ~has.any(1)])
    weights = has @ (1 / np.maximum(has.sum(0), 1)) / has.sum(1)
    return np.asarray(weights / weights.mean(), np.float32)


def _balanced_classes(gold: np.ndarray) -> np.ndarray:
    weights = 1 / np.bincount(gold)[gold]
    return np.asarray(weights / weights.mean(), np.float32)


def _wrong_classes(gold: np.ndarray, values: np.ndarray, names: Names) -> Mistakes:
    """The wrong rows, the surest first."""
    best, sure = values.argmax(1), values.max(1)
    rows = [row for row in np.argsort(-sure, kind="stable").tolist() if best[row] != gold[row]]
    cells = [[names[gold[row]], names[best[row]], round(float(sure[row]), 4)] for row in rows]
    return ["gold", "predicted", "confidence"], rows, cells


def _worst_scores(gold: np.ndarray, values: np.ndarray, _: Names) -> Mistakes:
    """The tenth of the rows that are furthest off."""
    miss = np.abs(values[:, 0] - gold)
    rows = np.argsort(-miss, kind="stable")[: -(-len(miss) // 10)].tolist()
    cells = [
        [round(float(column[row]), 4) for column in (gold, values[:, 0], miss)] for row in rows
    ]
    return ["gold", "predicted", "difference"], rows, cells


CLASS = LabelKind(
    problem_type="single_label_classification",
    decode=classification.decode_class,
    values=tf.nn.softmax,
    columns=("label", "probability"),
    cells=lambda values, names: [names[int(values.argmax())], round(float(values.max()), 6)],
    supervision=Supervision(
        targets=labelled.class_ids,
        losses=lambda logits, gold: tf.nn.sparse_softmax_cross_entropy_with_logits(gold, logits),
        scores=_score_classes,
        best_by="accuracy",
        mistakes=_wrong_classes,
        by_class=lambda gold, logits, names: classes.of_classes(_confusion(gold, logits), names),
        balanced=_balanced_classes,
    ),
)
# A reranker's one logit, z, for two classes. softmax([0, z]) is [1 - sigmoid(z), sigmoid(z)], so
# the cross-entropy of those two is the binary cross-entropy of z.
RELEVANCE = dataclasses.replace(CLASS, widen=lambda logits: tf.pad(logits, [[0, 0], [1, 0]]))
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
    """For training on scores of any size: their errors count in standard deviations."""
    how = SCORE.supervision
    scaled = dataclasses.replace(
        how,
        losses=lambda logits, gold: how.losses(logits / deviation, gold / deviation),
        taught=lambda logits, teachers, t: how.taught(logits / deviation, teachers / deviation, t),
    )
    return dataclasses.replace(SCORE, supervision=scaled)


def with_margins(kind: LabelKind, counts: np.ndarray) -> LabelKind:
    """For training on classes of these sizes: a small class must win by more (Menon et al. 2021).

    Weights alone stop mattering once every training row is right, as few rows soon are.
    """
    how = kind.supervision
    offsets = np.log(counts.clip(1, SMALL_CLASS), dtype=np.float32) / 2
    with_offsets = dataclasses.replace(how, losses=lambda z, gold: how.losses(z + offsets, gold))
    return dataclasses.replace(kind, supervision=with_offsets)


def drift(change: tf.Tensor, kind: LabelKind, untaught: Sequence[int]) -> tf.Tensor:
    """[rows]: the loss for the `change` of a model's logits in more training.

    In a softmax every class competes with the untaught ones. A sigmoid stands alone.
    """
    if kind.problem_type == SET.problem_type:
        return tf.reduce_mean(tf.square(tf.gather(change, untaught, axis=1)), 1)
    change -= tf.reduce_mean(change, 1, keepdims=True)  # which no softmax notices
    return DRIFT_WEIGHT * tf.reduce_sum(tf.square(change), 1)


def label_set(thresholds: Sequence[float] | float = 0.5) -> LabelKind:
    """A row has each label whose own probability is over its threshold."""
    cutoffs = classification.cutoffs(thresholds)
    least = np.array(thresholds)

    def scores(gold: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        error = calibration.error(np.asarray(tf.sigmoid(logits)), gold)
        return classes.score_sets(gold > 0, logits > cutoffs) | {"calibration_error": error}

    def mistakes(gold: np.ndarray, values: np.ndarray, names: Names) -> Mistakes:
        """The wrong rows, by their surest mistake."""
        wrong = (values > least) != gold
        worst = (np.abs(values - gold) * wrong).max(1)
        rows = [row for row in np.argsort(-worst, kind="stable").tolist() if wrong[row].any()]
        shown = ([gold[row], values[row] > least] for row in rows)
        cells = [["|".join(itertools.compress(names, has)) for has in both] for both in shown]
        return ["gold", "predicted"], rows, cells

    return LabelKind(
        problem_type="multi_label_classification",
        decode=functools.partial(classification.decode_set, thresholds=thresholds),
        values=tf.sigmoid,
        columns=("labels",),
        cells=lambda values, names: [[*itertools.compress(names, values > least)]],
        supervision=Supervision(
            targets=labelled.indicators,
            losses=lambda logits, gold: tf.reduce_mean(
                tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(gold, tf.float32), logits), 1
            ),
            scores=scores,
            best_by="micro_f1",
            mistakes=mistakes,
            by_class=lambda gold, logits, names: classes.of_sets(gold > 0, logits > cutoffs, names),
            balanced=lambda gold: _balanced(gold > 0),
            taught=lambda logits, teachers, t: (
                t**2
                * tf.reduce_mean(
                    tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(teachers / t), logits / t), 1
                )
            ),
        ),
    )


SET = label_set()


def graded(low: float, high: float) -> LabelKind:
    """A reranker's one logit, for grades or soft labels. Its sigmoid runs from `low` to `high`."""

    def values(logits: Any) -> tf.Tensor:
        return low + (high - low) * tf.sigmoid(logits)

    def losses(logits: tf.Tensor, gold: tf.Tensor) -> tf.Tensor:
        shares = tf.clip_by_value((gold - low) / (high - low), 0, 1)
        return tf.nn.sigmoid_cross_entropy_with_logits(shares, logits[:, 0])

    how = dataclasses.replace(
        SCORE.supervision,
        losses=losses,
        scores=lambda gold, logits: SCORE.supervision.scores(gold, np.asarray(values(logits))),
        taught=SET.supervision.taught,
    )
    return dataclasses.replace(
        SCORE,
        decode=lambda logits, names: SCORE.decode(values(logits), names),
        values=values,
        supervision=how,
    )


def abstaining(kind: LabelKind, threshold: float) -> LabelKind:
    """A class's answer `is_sure` if its probability is over the threshold."""

    def decode(logits: tf.Tensor, names: Names) -> Features:
        found = kind.decode(logits, names)
        return found | {"is_sure": tf.reduce_max(found["probabilities"], 1) > threshold}

    def scores(gold: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        is_sure = np.max(tf.nn.softmax(logits), 1) > threshold
        found = kind.supervision.scores(gold, logits) | {"answered": float(is_sure.mean())}
        right = (logits.argmax(1) == gold)[is_sure]
        return found | ({"sure_accuracy": float(right.mean())} if len(right) else {})

    return dataclasses.replace(
        kind,
        decode=decode,
        columns=(*kind.columns, "is_sure"),
        cells=lambda values, names: [*kind.cells(values, names), bool(values.max() > threshold)],
        supervision=dataclasses.replace(kind.supervision, scores=scores),
    )


def of_head(
    size: int, problem_type: str | None = None, thresholds: Sequence[float] | None = None
) -> LabelKind:
    """Of a head that has this many outputs. Unless its config says otherwise, one is a score."""
    if problem_type == SET.problem_type:
        return label_set(thresholds) if thresholds else SET
    return SCORE if size == 1 else CLASS


def of_model(size: int, problem_type: str | None, settings: Mapping[str, Any]) -> LabelKind:
    """The same, for a head with the settings that were stored with it."""
    if "grades" in settings:
        return graded(*settings["grades"])
    kind = (
        RELEVANCE
        if "classes" in settings
        else of_head(size, problem_type, settings.get("thresholds"))
    )
    return abstaining(kind, settings["sure_above"]) if "sure_above" in settings else kind


def is_reranked(settings: Mapping[str, Any]) -> bool:
    """Whether a reranker's one logit stands for the labels."""
    return "classes" in settings or "grades" in settings
