"""Compares what a default classifier reports with what it delivers, for docs/auto.md.

    python benchmarks/delivered.py sst 0      # or banking, lopsided, more_training; and a seed

Each call is one draw of the rows, so that its time is that of a whole process.
"""

import collections
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import samples
from samples import Rows

BEGAN = time.perf_counter()
ROOT = Path(os.environ.get("BERTKIT_DATA", "."))
OTHER_ROWS = 1500  # of the same file, on which the delivered model is scored
Figures = dict[str, float]


def _shuffled(path: str, delimiter: str, draw: random.Random) -> Rows:
    rows = samples.table(ROOT / path, delimiter)
    return draw.sample(rows, len(rows))


def _by_class(draw: random.Random) -> list[Rows]:
    """BANKING77's training rows."""
    classes = collections.defaultdict(list)
    for row in _shuffled(samples.BANKING[0], ",", draw):
        classes[row["label"]].append(row)
    return [*classes.values()]


def _twenty_classes(draw: random.Random) -> tuple[list[Rows], Rows]:
    """Their rows to train on, and 40 others of each."""
    classes = draw.sample([rows for rows in _by_class(draw) if len(rows) >= 80], 20)
    return [rows[40:] for rows in classes], [row for rows in classes for row in rows[:40]]


def _train(rows: Rows, **options: Any) -> Any:
    import bertkit

    return bertkit.train("classifier", rows, verbose=False, **options)


def _judged(model: Any, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Whether each answer is right, and its probability."""
    answers = model([row["text"] for row in rows])
    is_right = [answer.label == row["label"] for answer, row in zip(answers, rows, strict=True)]
    return np.array(is_right), np.array([answer.probability for answer in answers])


def _stored_and_delivered(train: Rows, others: Rows) -> Figures:
    from bertkit.tasks.classifier import calibration

    result, seconds = _train(train), time.perf_counter() - BEGAN
    is_right, probabilities = _judged(result.model, others[:OTHER_ROWS])
    return {
        "stored": result.metrics["accuracy"],
        "delivered": is_right.mean(),
        "calibration error": calibration.error(probabilities, is_right),
        "seconds": seconds,
    }


def sst(draw: random.Random) -> Figures:
    rows = _shuffled(samples.SST[0], "\t", draw)
    return _stored_and_delivered(rows[:100], rows[100:])


def banking(draw: random.Random) -> Figures:
    classes = _by_class(draw)
    others = [row for rows in classes for row in rows[8:]]
    train = [row for rows in classes for row in rows[:8]]
    return _stored_and_delivered(train, draw.sample(others, len(others)))


def lopsided(draw: random.Random) -> Figures:
    """20 classes of 1 to 12 rows, beside scikit-learn at the best of several penalties."""
    from sklearn.linear_model import LogisticRegression

    import bertkit

    classes, others = _twenty_classes(draw)
    sizes = [1, 12, *(draw.randint(1, 12) for _ in classes[2:])]
    train = [row for rows, size in zip(classes, sizes, strict=True) for row in rows[:size]]
    result = _train(train)
    embedder: Any = bertkit.load(result.options.init_checkpoint)
    (x, y), (other_x, other_y) = (
        (embedder.encode([row["text"] for row in rows]), [row["label"] for row in rows])
        for rows in (train, others)
    )
    fits = (
        LogisticRegression(C=c, class_weight="balanced", max_iter=1000).fit(x - x.mean(0), y)
        for c in (1, 10, 100, 1000)
    )
    return {
        "delivered": _judged(result.model, others)[0].mean(),
        "logistic regression": max(fit.score(other_x - x.mean(0), other_y) for fit in fits),
    }


def more_training(draw: random.Random) -> Figures:
    """8 rows of each of 20 classes, and then 16 more of 12 of them."""
    classes, others = _twenty_classes(draw)
    with tempfile.TemporaryDirectory() as folder:
        first = _train([row for rows in classes for row in rows[:8]])
        first.save(folder)
        more = _train([row for rows in classes[:12] for row in rows[8:24]], init_checkpoint=folder)
    figures: Figures = {}
    for when, result in (("before", first), ("after", more)):
        present, absent = np.split(_judged(result.model, others)[0], [12 * 40])
        figures |= {f"present {when}": present.mean(), f"absent {when}": absent.mean()}
    return figures


if __name__ == "__main__":
    name, seed = sys.argv[1:]
    figures = globals()[name](random.Random(int(seed)))
    print(name, seed, ", ".join(f"{what} {value:.3f}" for what, value in figures.items()))
