"""Measures what class names, unlabelled text, suggestions, novelty and retyped rows are worth.

    python benchmarks/few_labels.py names_and_pool hwu64 1 [init_checkpoint=MODEL …]

The arguments are a trial, its data under $BERTKIT_DATA, a seed, and any options of `bertkit.train`.
`make benchmark` runs all of TRIALS, each in a process of its own.
"""

import json
import os
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import samples
import scipy.stats
from common import answer, keyword_arguments
from samples import Rows

sys.path.insert(0, str(Path(__file__).parents[1]))

ROOT = Path(os.environ.get("BERTKIT_DATA", "."))
SETS = {"banking77": "BANKING77", "hwu64": "HWU64", "ag_news": "AG News"}
ROUNDS, ROWS_A_ROUND, LEFT_OUT_CLASSES = 4, 50, 15
Figures = dict[str, float]


def _rows(data: str, part: str) -> Rows:
    lines = (ROOT / "few_labels" / data / f"{part}.jsonl").read_text("utf-8").splitlines()
    return [*map(json.loads, lines)]


def _texts(rows: Rows) -> list[str]:
    return [row["text"] for row in rows]


def _classes(data: str) -> list[str]:
    return sorted({row["label"] for row in _rows(data, "train_5")})


def _train(train: Any, dev: Any, options: dict[str, Any]) -> Any:
    from bertkit.cli import process

    with process.lasting_imports():
        process.import_tensorflow(to_train=True)
    import bertkit

    return bertkit.train("classifier", train, dev, **options)


def _accuracy(train: Rows | None, test: Rows, options: dict[str, Any]) -> Figures:
    return {"accuracy": _train(train, test, options).metrics["accuracy"]}


def names_and_pool(data: str, **options: Any) -> Figures:
    given = {"classes": _classes(data), "unlabelled": _texts(_rows(data, "pool"))}
    return _accuracy(None, _rows(data, "test"), given | options)


def five_rows(data: str, **options: Any) -> Figures:
    return _accuracy(_rows(data, "train_5"), _rows(data, "test"), options)


def five_rows_and_pool(data: str, **options: Any) -> Figures:
    return five_rows(data, unlabelled=_texts(_rows(data, "pool")), **options)


def no_names(data: str, **options: Any) -> Figures:
    return five_rows(data, learn_class_names=False, **options)


def shuffled_names(data: str, **options: Any) -> Figures:
    classes = _classes(data)
    renamed = dict(zip(classes, random.sample(classes, len(classes)), strict=True))
    train, test = (
        [row | {"label": renamed[row["label"]]} for row in _rows(data, part)]
        for part in ("train_5", "test")
    )
    return _accuracy(train, test, options)


def foreign_pool(data: str, **options: Any) -> Figures:
    """The run gets no dev set, with which it could tell that self-training did harm."""
    own, foreign = (
        random.sample(_texts(_rows(name, "pool")), 500)
        for name in (data, "hwu64" if data == "banking77" else "banking77")
    )
    result = _train(_rows(data, "train_5"), None, {"unlabelled": own + foreign} | options)
    return {"accuracy": _accuracy_of(result.model, _rows(data, "test"))}


def _accuracy_of(model: Any, rows: Rows) -> float:
    pairs = zip(model(_texts(rows)), rows, strict=True)
    return sum(bool(result.label == row["label"]) for result, row in pairs) / len(rows)


def suggested_rows(data: str, **options: Any) -> Figures:
    """The pool's labels stand in for a person."""
    pool, test = _rows(data, "pool"), _rows(data, "test")
    labelled: Rows = []
    options = {"classes": _classes(data)} | options
    for _ in range(ROUNDS):
        result = _train(labelled or None, test[::10], options)
        import bertkit

        labelled += [pool[row] for row in bertkit.suggest(result, _texts(pool), ROWS_A_ROUND)]
    return _accuracy(labelled, test, options)


def _random_rows(data: str, count: int, options: dict[str, Any]) -> Figures:
    rows = random.sample(_rows(data, "pool"), count)
    return _accuracy(rows, _rows(data, "test"), {"classes": _classes(data)} | options)


def random_rows(data: str, **options: Any) -> Figures:
    return _random_rows(data, ROUNDS * ROWS_A_ROUND, options)


def twice_the_random_rows(data: str, **options: Any) -> Figures:
    return _random_rows(data, 2 * ROUNDS * ROWS_A_ROUND, options)


def novelty(data: str, **options: Any) -> Figures:
    """The AUROC with which each output tells the rows of classes that training did not have."""
    left_out, test = random.sample(_classes(data), LEFT_OUT_CLASSES), _rows(data, "test")
    train, dev = (
        [row for row in rows if row["label"] not in left_out]
        for rows in (_rows(data, "train_5"), _rows(data, "pool")[:300])
    )
    results = _train(train, dev, options).model(_texts(test))
    is_new = [row["label"] in left_out for row in test]

    def auroc(scores: list[float]) -> float:
        new, known = ([s for s, n in zip(scores, is_new, strict=True) if n == i] for i in (1, 0))
        return float(scipy.stats.mannwhitneyu(new, known).statistic / len(new) / len(known))

    return {
        "novelty": auroc([result.novelty for result in results]),
        "largest probability": auroc([-result.probability for result in results]),
    }


def typed(data: str, **options: Any) -> Figures:
    """Macro F1 of a model that is trained on 500 rows of ViHSD."""
    with tempfile.TemporaryDirectory() as work:
        paths = samples.Sample(*samples.VIHSD, 500).write(ROOT, options["seed"], work)
        train, dev = ([*map(json.loads, path.read_text("utf-8").splitlines())] for path in paths)
    result = _train(train, dev, options)
    import bertkit
    from bertkit.tasks.common.retyping import without_accents

    figures = {"as written": result.metrics["macro_f1"]}
    for name, retype in {"without accents": without_accents, "in capitals": str.upper}.items():
        rows = [row | {"text": retype(row["text"])} for row in dev]
        figures[name] = bertkit.evaluate(result, rows).metrics["macro_f1"]
    return figures


def typed_without_copies(data: str, **options: Any) -> Figures:
    return typed(data, retype_rows=False, **options)


INTENTS = "banking77", "hwu64"
# By the benchmark's section: each trial's title, its function and its data.
TRIALS: dict[str, dict[str, tuple[Callable[..., Figures], tuple[str, ...]]]] = {
    "few_labels": {
        "Class names and unlabelled text": (names_and_pool, (*SETS,)),
        "5 rows per class": (five_rows, (*SETS,)),
        "5 rows per class and unlabelled text": (five_rows_and_pool, (*SETS,)),
        "5 rows per class, names not learned": (no_names, ("hwu64",)),
        "5 rows per class, names shuffled": (shuffled_names, ("hwu64",)),
        "5 rows per class, and text of which half is off topic": (foreign_pool, ("hwu64",)),
        "4 rounds of 50 suggested rows": (suggested_rows, INTENTS),
        "200 random rows": (random_rows, INTENTS),
        "400 random rows": (twice_the_random_rows, INTENTS),
    },
    "novelty": {"BANKING77 with 15 classes left out": (novelty, ("banking77",))},
    "typing": {
        "Default": (typed, ("vihsd",)),
        "`--retype_rows=false`": (typed_without_copies, ("vihsd",)),
    },
}


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    trial, data, seed, *given = sys.argv[1:]
    random.seed(int(seed))
    answer(globals()[trial](data, seed=int(seed), **keyword_arguments(given)))


if __name__ == "__main__":
    main()
