"""GLUE's measures, for classes and for scores, and the tables that show where a model errs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.readers.tables import format_table
from ...display import pictures
from ...display.reporting import aligned
from ...interface import Predictions

MOST_IN_A_MATRIX = 20
NOTHING = "(none)"
COLUMNS = ("precision", "recall", "f1", "gold", "predicted")
RESULTS = {
    "dev": ["class_scores.tsv", "confusions.png"],
    "test": ["test_class_scores.tsv", "test_confusions.png"],
}


class ByClass(NamedTuple):
    """Counts for each class. The matrix is [gold, predicted], and may end with NOTHING."""

    names: Sequence[str]
    right: np.ndarray
    predicted: np.ndarray
    gold: np.ndarray
    matrix: np.ndarray

    def text(self) -> str:
        """For the terminal."""
        if len(self.matrix) == len(self.names):
            return class_report(self.matrix, self.names)
        return by_class_table(*self[:4])

    def scores(self) -> dict[str, dict[str, float]]:
        columns = [
            *precision_recall_f1(self.right, self.predicted, self.gold),
            self.gold,
            self.predicted,
        ]
        rows = zip(self.names, *(column.tolist() for column in columns), strict=True)
        return {name: dict(zip(COLUMNS, own, strict=True)) for name, *own in rows}

    def picture(self) -> bytes:
        return pictures.confusions(self.matrix, [*self.names, NOTHING][: len(self.matrix)])

    def files(self, split: str) -> dict[str, str | bytes]:
        rows = ([name, *(round(x, 4) for x in own.values())] for name, own in self.scores().items())
        table = format_table(["label", *COLUMNS], rows)
        return dict(zip(RESULTS[split], (table, self.picture()), strict=True))


class WithClasses(Predictions):
    by_class: Any  # a ByClass, or None

    def class_scores(self) -> dict[str, dict[str, float]]:
        return self.by_class.scores() if self.by_class else {}

    def picture(self) -> bytes | None:
        return self.by_class.picture() if self.by_class else None


def of_classes(matrix: np.ndarray, names: Sequence[str]) -> ByClass:
    return ByClass(names, np.diag(matrix), matrix.sum(0), matrix.sum(1), matrix)


def of_sets(gold: np.ndarray, chosen: np.ndarray, names: Sequence[str]) -> ByClass:
    """Both are [rows, labels] of bool. A missed label is confused with each one that its row has in
    error, or else with NOTHING."""

    def or_nothing(some: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.column_stack([some, others.any(1) & ~some.any(1)]).astype(np.float32)

    missed, spurious, right = gold & ~chosen, chosen & ~gold, (gold & chosen).sum(0)
    matrix = (or_nothing(missed, spurious).T @ or_nothing(spurious, missed)).astype(np.int64)
    return ByClass(names, right, chosen.sum(0), gold.sum(0), matrix + np.diag([*right, 0]))


def score_sets(gold: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    """`precision` and `recall` are over all labels at once. `accuracy` needs a whole row right."""
    counts = np.stack([gold & chosen, chosen, gold]).sum(1)
    precision, recall, f1 = precision_recall_f1(*counts.sum(1)).tolist()
    return {
        "micro_f1": f1,
        "macro_f1": float(_macro(precision_recall_f1(*counts), counts[2])[2]),
        "precision": precision,
        "recall": recall,
        "accuracy": float((gold == chosen).all(1).mean()),
    }


def confusion(gold: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[gold, predicted]"""
    return np.bincount(gold.astype(np.int64) * classes + predicted, minlength=classes**2).reshape(
        classes, classes
    )


def ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """0 where there is no whole."""
    return np.asarray(part) / np.where(whole, whole, 1)


def precision_recall_f1(right: np.ndarray, predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    return np.stack(
        [ratio(right, predicted), ratio(right, gold), ratio(2 * right, predicted + gold)]
    )


def _macro(scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """The means of [scores, classes], over the classes that have gold rows to be judged by."""
    return ratio(scores[:, gold > 0].sum(1), int(np.count_nonzero(gold)))


def score_classes(matrix: np.ndarray) -> dict[str, float]:
    """Of two classes, `f1`, `precision` and `recall` are the second's. Of more, they are means."""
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
    """A correlation with something constant is 0."""
    import scipy.stats  # which takes half a second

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
    if len(names) > MOST_IN_A_MATRIX:
        return report
    rows = [[name, *counts] for name, counts in zip(names, matrix.tolist(), strict=True)]
    return f"{report}\n\n" + aligned([["gold \\ predicted", *names], *rows])
