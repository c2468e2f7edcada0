"""What kind of label a data set has: a class, a score, or a set of classes.

The kind owns all that depends on it: the targets, the loss, the decoding, the scores, and how a
prediction is shown. Shapes: logits and values are [rows, labels], and gold is [rows].
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..data import DataError
from ..data.features import classification
from ..data.features.sequences import Features
from ..data.readers import labelled
from ..data.readers.labelled import Labelled
from ..reporting import log
from . import classes

Names = Sequence[str]
Mistakes = tuple[list[str], list[int], list[list[str]]]  # the columns, the rows, and their cells


@dataclasses.dataclass(frozen=True)
class Supervision:
    """What it takes to train and score a kind of label."""

    targets: Callable[[Labelled, Names], np.ndarray]
    losses: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # (logits, gold) → [rows]
    scores: Callable[[np.ndarray, np.ndarray], dict[str, float]]  # (gold, logits)
    best_by: str
    mistakes: Callable[[np.ndarray, np.ndarray, Names], Mistakes]  # (gold, values)
    report: Callable[[np.ndarray, np.ndarray, Names], str] | None = None  # (gold, logits)


@dataclasses.dataclass(frozen=True)
class LabelKind:
    problem_type: str  # Transformers' name for it
    decode: Callable[[tf.Tensor, Names], Features]
    values: Callable[[np.ndarray], Any]  # of logits: what test_results.tsv holds
    columns: tuple[str, ...]  # that a prediction adds to its row
    cells: Callable[[np.ndarray, Names], list[Any]]  # those, from one row of values
    supervision: Supervision | None

    @property
    def supervised(self) -> Supervision:
        if self.supervision is None:
            raise DataError(
                f"This model has the problem_type {self.problem_type!r}, and --do_eval scores one "
                "label a row. Use --do_predict, which gives each label's probability."
            )
        return self.supervision

    def gold(self, data: Labelled, names: Names, optional: bool = False) -> np.ndarray | None:
        """What the model should give. A test set's labels are `optional`: some are only -1."""
        if data.labels is None or (optional and not self.supervision):
            return None
        try:
            return self.supervised.targets(data, names)
        except DataError as error:
            if not optional:
                raise
            log.warning(f"{error} Until then this file is predicted, but not scored.")
            return None


def _confusion(gold: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return classes.confusion(gold, logits.argmax(1), logits.shape[1])


def _wrong_classes(gold: np.ndarray, values: np.ndarray, names: Names) -> Mistakes:
    """The wrong rows, the surest first."""
    best, sure = values.argmax(1), values.max(1)
    rows = [row for row in np.argsort(-sure, kind="stable").tolist() if best[row] != gold[row]]
    cells = [[names[gold[row]], names[best[row]], f"{sure[row]:.4f}"] for row in rows]
    return ["gold", "predicted", "confidence"], rows, cells


def _worst_scores(gold: np.ndarray, values: np.ndarray, _: Names) -> Mistakes:
    """The tenth of the rows that are furthest off."""
    miss = np.abs(values[:, 0] - gold)
    rows = np.argsort(-miss, kind="stable")[: -(-len(miss) // 10)].tolist()
    cells = [[f"{column[row]:.4f}" for column in (gold, values[:, 0], miss)] for row in rows]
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
        scores=lambda gold, logits: classes.score_classes(_confusion(gold, logits)),
        best_by="accuracy",
        mistakes=_wrong_classes,
        report=lambda gold, logits, names: classes.class_report(_confusion(gold, logits), names),
    ),
)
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
    ),
)
SET = LabelKind(
    problem_type="multi_label_classification",
    decode=classification.decode_set,
    values=tf.sigmoid,
    columns=("labels",),
    cells=lambda values, names: [[name for name, p in zip(names, values, strict=True) if p > 0.5]],
    supervision=None,
)
BY_PROBLEM_TYPE = {kind.problem_type: kind for kind in (CLASS, SCORE, SET)}


def of_head(size: int, problem_type: str | None = None) -> LabelKind:
    """Of a head that has this many outputs. Unless its config says otherwise, one is a score."""
    return SET if problem_type == SET.problem_type else SCORE if size == 1 else CLASS
