"""A classifier's predictions beside its data: their scores, and the files that show them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..cli.console import log
from ..data.features import classification
from ..data.readers import glue, workbooks
from ..data.readers.labelled import Labelled
from ..data.readers.tables import format_table, table_lines
from ..training import cross_entropy
from . import classes

ROWS_AT_ONCE = 2**12


def in_googles_names(metrics: Mapping[str, float]) -> dict[str, float]:
    """The scores that eval_results.txt holds."""
    names = [name for name in ("accuracy", "pearson", "spearman", "loss") if name in metrics]
    return {f"eval_{name}": metrics[name] for name in names} | {"loss": metrics["loss"]}


def file_names(
    data: Labelled, split: str = "test", task: glue.Task | None = None
) -> dict[str, str]:
    """What is written for a test set, by its purpose."""
    names = {"googles": split.replace("test", "test_results").replace(" ", "_") + ".tsv"}
    if task:
        names["leaderboard"] = f"{glue.LEADERBOARD_NAMES.get((task.name, split), task.name)}.tsv"
    if split == "test":
        table = data.table
        extension = {None: "jsonl", "\t": "tsv"}.get(table.separator, "csv")
        if table.is_workbook and workbooks.can_hold(table.rows):
            extension = "xlsx"
        elif table.is_workbook:
            log.warning(
                f"{table.path} has a text of over {workbooks.MAX_CELL:,} characters, which a "
                "workbook would cut. So the predictions are written as CSV."
            )
        names["rows"] = f"predictions.{extension}"
    return names


class Predictions:
    """`gold` is class numbers or scores, if the data has labels."""

    def __init__(
        self,
        data: Labelled,
        gold: np.ndarray | None,
        logits: np.ndarray,
        labels: Sequence[str],
        multi_label: bool = False,
    ) -> None:
        self.data, self.logits, self.labels, self.multi_label = data, logits, labels, multi_label
        self.gold = np.empty(0) if gold is None else gold
        self.is_regression = len(labels) == 1 and not multi_label
        self.predicted = logits[:, 0] if self.is_regression else logits.argmax(1)

    def _turns(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, with their probabilities or scores."""
        for first in range(0, len(self.logits), ROWS_AT_ONCE):
            logits = self.logits[rows := slice(first, first + ROWS_AT_ONCE)]
            decoded = classification.decode(logits, self.labels, self.multi_label)
            yield rows, logits if self.is_regression else decoded["probabilities"].numpy()

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.concatenate([values for _, values in self._turns()])

    def scores(self) -> dict[str, float]:
        if not len(self.gold):
            return {}
        if self.is_regression:
            metrics, losses = (
                classes.score_regression(self.gold, self.predicted),
                (self.predicted - self.gold) ** 2,
            )
        else:
            metrics = classes.score_classes(self._matrix())
            losses = np.concatenate(
                [cross_entropy(self.logits[rows], self.gold[rows]) for rows, _ in self._turns()]
            )
        return metrics | {
            "loss": float(losses.mean(dtype=np.float64)),
            "eval_examples": len(self.gold),
        }

    def _matrix(self) -> np.ndarray:
        return classes.confusion(self.gold, self.predicted, len(self.labels))

    def by_class(self) -> str:
        return classes.class_report(self._matrix(), self.labels)

    def errors(self) -> str:
        """The wrong rows, the surest first; of a regression, the tenth that are furthest off."""
        data, columns = self.data, ["gold", "predicted", "confidence"]
        if self.is_regression:
            miss = np.abs(self.predicted - self.gold)
            rows, columns[2] = np.argsort(-miss, kind="stable")[: -(-len(miss) // 10)], "difference"
            cells = [
                [f"{value[row]:.4f}" for value in (self.gold, self.predicted, miss)] for row in rows
            ]
        else:
            sure = self.values.max(1)
            rows = np.array(
                [r for r in np.argsort(-sure, kind="stable") if self.predicted[r] != self.gold[r]],
                int,
            )
            cells = [
                [self.labels[self.gold[r]], self.labels[self.predicted[r]], f"{sure[r]:.4f}"]
                for r in rows
            ]
        texts = [[data.texts[row], *([data.pairs[row]] if data.pairs else [])] for row in rows]
        header = ["line", "text", *(["text_pair"] if data.pairs else []), *columns]
        return format_table(
            header,
            ([data.table.lines[r], *t, *c] for r, t, c in zip(rows, texts, cells, strict=True)),
        )

    def streams(self, split: str = "test", task: glue.Task | None = None) -> dict[str, Any]:
        """What to write for a test set, by file name. Each is made as it is written."""
        names = file_names(self.data, split, task)
        streams: dict[str, Any] = {names["googles"]: self._googles_file()}
        if task:
            streams[names["leaderboard"]] = self._leaderboard_file(task)
        if name := names.get("rows"):
            streams[name] = self._with_input_rows(name.endswith(".xlsx"))
        return streams

    def files(self, split: str = "test", task: glue.Task | None = None) -> dict[str, Any]:
        """The same, each as one text or, of a workbook, its bytes."""
        streams = self.streams(split, task).items()
        return {name: (b"" if name.endswith(".xlsx") else "").join(s) for name, s in streams}

    def _googles_file(self) -> Iterator[str]:
        """test_results.tsv: each row's probabilities, in the order of the labels, or its score."""
        for _, values in self._turns():
            yield "".join("\t".join(map(str, row)) + "\n" for row in values)

    def _leaderboard_file(self, task: glue.Task) -> Iterator[str]:
        if self.is_regression:
            answers = [f"{score:.3f}" for score in self.predicted.clip(0, 5)]
        else:
            # The leaderboard wants the task's own names, whatever the checkpoint calls its labels.
            folded = [label.casefold() for label in self.labels]
            names = folded if set(folded) == set(task.labels) else list(task.labels)
            answers = [names[index] for index in self.predicted]
        return table_lines(["index", "prediction"], enumerate(answers))

    def _with_input_rows(self, as_workbook: bool) -> Iterator[str | bytes]:
        """The input in its own format, with the predictions as further columns."""
        table = self.data.table
        names = ["score"] if self.is_regression else ["label", "probability"]
        names = ["labels"] if self.multi_label else names
        while table.find(names):
            names = [f"predicted_{name}" for name in names]

        def added(values: np.ndarray) -> list[Any]:
            if self.multi_label:
                chosen = [self.labels[index] for index in np.flatnonzero(values > 0.5).tolist()]
                return [chosen if table.separator is None else "|".join(chosen)]
            best = round(float(values[index := int(values.argmax())]), 6)
            return [best] if self.is_regression else [self.labels[index], best]

        rows = (
            row + added(own)
            for some, values in self._turns()
            for row, own in zip(table.rows[some], values, strict=True)
        )
        if as_workbook:
            yield workbooks.format_workbook(itertools.chain([[*table.header, *names]], rows))
        else:
            yield from table_lines([*table.header, *names], rows, table.separator)
