"""GLUE's measures, for classes and for scores, and the tables that show where a model errs."""

from collections.abc import Sequence

import numpy as np

MOST_IN_A_MATRIX = 20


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


def score_classes(matrix: np.ndarray) -> dict[str, float]:
    """Of two classes, `f1`, `precision` and `recall` are the second's. Of more, they are means."""
    right, predicted, gold = np.diag(matrix) * 1.0, matrix.sum(0) * 1.0, matrix.sum(1) * 1.0
    total, by_class = gold.sum(), precision_recall_f1(right, predicted, gold)
    macro = by_class[:, predicted + gold > 0].mean(1)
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

    def pearson(a: np.ndarray, b: np.ndarray) -> float:
        a, b = a - a.mean(), b - b.mean()
        return float(ratio(a @ b, np.sqrt((a @ a) * (b @ b))))

    def ranks(values: np.ndarray) -> np.ndarray:
        _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(sizes) - (sizes - 1) / 2)[group]  # ties share their mean rank

    gold, predicted = gold.astype(np.float64), predicted.astype(np.float64)
    return {"pearson": pearson(gold, predicted), "spearman": pearson(ranks(gold), ranks(predicted))}


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """A table for the terminal: the first column to the left, the others to the right."""
    cells = [
        [f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in cells
    )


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
