"""Metrics for classification and regression, per-class scores, and confusion matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.readers.tables import format_table
from ...display import pictures
from ...display.reporting import aligned
from ...interface import Predictions

MAX_CLASSES_IN_PRINTED_MATRIX = 20
NOTHING = "(none)"
COLUMNS = ("precision", "recall", "f1", "gold", "predicted")
RESULTS = {
    "dev": ["class_scores.tsv", "confusions.png"],
    "test": ["test_class_scores.tsv", "test_confusions.png"],
}


class ByClass(NamedTuple):
    """Counts for each class, and the confusion matrix.

    The matrix is [gold, predicted]. For entities and multi-label data, it has an extra last row and
    column for NOTHING: labels that were predicted without cause, or missed.
    """

    names: Sequence[str]
    right: np.ndarray
    predicted: np.ndarray
    gold: np.ndarray
    matrix: np.ndarray

    def text(self) -> str:
        """Returns the scores by class, and a small enough confusion matrix, for the terminal."""
        if len(self.matrix) == len(self.names):
            return class_report(self.matrix, self.names)
        return by_class_table(self.names, self.right, self.predicted, self.gold)

    def scores(self) -> dict[str, dict[str, float]]:
        columns = [
            *precision_recall_f1(self.right, self.predicted, self.gold),
            self.gold,
            self.predicted,
        ]
        rows = zip(self.names, *(column.tolist() for column in columns), strict=True)
        return {name: dict(zip(COLUMNS, values, strict=True)) for name, *values in rows}

    def picture(self) -> bytes:
        return pictures.confusions(self.matrix, [*self.names, NOTHING][: len(self.matrix)])

    def files(self, split: str) -> dict[str, str | bytes]:
        rows = [
            [name, *(round(value, 4) for value in scores.values())]
            for name, scores in self.scores().items()
        ]
        table = format_table(["label", *COLUMNS], rows)
        return dict(zip(RESULTS[split], (table, self.picture()), strict=True))


class WithClasses(Predictions):
    """Predictions that can be scored by class."""

    by_class: Any  # a ByClass, or None

    def class_scores(self) -> dict[str, dict[str, float]]:
        return self.by_class.scores() if self.by_class else {}

    def picture(self) -> bytes | None:
        return self.by_class.picture() if self.by_class else None


def of_classes(matrix: np.ndarray, names: Sequence[str]) -> ByClass:
    """Returns the counts for single-label data, from its confusion matrix."""
    return ByClass(names, np.diag(matrix), matrix.sum(0), matrix.sum(1), matrix)


def of_sets(gold: np.ndarray, chosen: np.ndarray, names: Sequence[str]) -> ByClass:
    """Returns the counts for multi-label data. `gold` and `chosen` are [rows, labels] of bool.

    A missed label counts as confused with every label that was wrongly predicted for its row, or
    with NOTHING if there is none.
    """

    def or_nothing(errors: np.ndarray, opposite: np.ndarray) -> np.ndarray:
        """Adds a column for NOTHING, set in the rows that only have errors of the opposite kind."""
        return np.column_stack([errors, opposite.any(1) & ~errors.any(1)]).astype(np.float32)

    missed, spurious, right = gold & ~chosen, chosen & ~gold, (gold & chosen).sum(0)
    matrix = (or_nothing(missed, spurious).T @ or_nothing(spurious, missed)).astype(np.int64)
    return ByClass(names, right, chosen.sum(0), gold.sum(0), matrix + np.diag([*right, 0]))


def score_sets(gold: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    """Returns multi-label metrics.

    `precision` and `recall` are micro averages. `accuracy` is the share of rows whose labels are
    all correct.
    """
    counts = np.stack([gold & chosen, chosen, gold]).sum(1)  # [3, labels]
    precision, recall, f1 = precision_recall_f1(*counts.sum(1)).tolist()
    return {
        "micro_f1": f1,
        "macro_f1": float(_macro(precision_recall_f1(*counts), counts[2])[2]),
        "precision": precision,
        "recall": recall,
        "accuracy": float((gold == chosen).all(1).mean()),
    }


def confusion(gold: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Returns the confusion matrix, [gold, predicted]."""
    cells = gold.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """Returns `part / whole`, or 0 where both are 0."""
    return np.asarray(part) / np.where(whole, whole, 1)


def precision_recall_f1(right: np.ndarray, predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    return np.stack(
        [ratio(right, predicted), ratio(right, gold), ratio(2 * right, predicted + gold)]
    )


def _macro(scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Averages [scores, classes] over the classes that occur in the gold labels."""
    return ratio(scores[:, gold > 0].sum(1), int(np.count_nonzero(gold)))


def score_classes(matrix: np.ndarray) -> dict[str, float]:
    """Returns single-label metrics, from a confusion matrix.

    With two classes, `f1`, `precision` and `recall` are for the second class. With more, they are
    macro averages.
    """
    right, predicted, gold = np.diag(matrix) * 1.0, matrix.sum(0) * 1.0, matrix.sum(1) * 1.0
    total, by_class = gold.sum(), precision_recall_f1(right, predicted, gold)
    macro = _macro(by_class, gold)
    precision, recall, f1 = by_class[:, 1] if len(matrix) == 2 else macro
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - gold @ gold))
    scores = {
        "accuracy": right.sum() / total,
        "f1": f1,
        "precision": precision,
        "recall": recall,
        "mcc": ratio(right.sum() * total - predicted @ gold, spread),
        "macro_f1": macro[2],
        "weighted_f1": by_class[2] @ gold / total,
    }
    return {name: float(value) for name, value in scores.items()}


def score_regression(gold: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Returns the Pearson and Spearman correlations. Both are 0 if either array is constant."""
    import scipy.stats  # imported late, because that takes half a second

    gold, predicted = gold.astype(np.float64), predicted.astype(np.float64)
    if not (np.ptp(gold) and np.ptp(predicted)):
        return {"pearson": 0.0, "spearman": 0.0}
    return {
        "pearson": float(scipy.stats.pearsonr(gold, predicted).statistic),
        "spearman": float(scipy.stats.spearmanr(gold, predicted).statistic),
    }


def by_class_table(
    names: Sequence[str], right: np.ndarray, predicted: np.ndarray, gold: np.ndarray
) -> str:
    scores = precision_recall_f1(right, predicted, gold).T.tolist()
    rows = [
        [name, *values, int(count)] for name, values, count in zip(names, scores, gold, strict=True)
    ]
    return aligned([["", "precision", "recall", "f1", "gold"], *rows])


def class_report(matrix: np.ndarray, names: Sequence[str]) -> str:
    report = by_class_table(names, np.diag(matrix), matrix.sum(0), matrix.sum(1))
    if len(names) > MAX_CLASSES_IN_PRINTED_MATRIX:
        return report
    rows = [[name, *counts] for name, counts in zip(names, matrix.tolist(), strict=True)]
    return f"{report}\n\n" + aligned([["gold \\ predicted", *names], *rows])
