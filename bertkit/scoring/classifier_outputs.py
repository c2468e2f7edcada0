"""A classifier's predictions beside its data: their scores, and the files that show them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..data.readers import glue, workbooks
from ..data.readers.labelled import Labelled
from ..data.readers.tables import format_table, table_lines
from ..reporting import log
from . import label_kinds
from .classes import ByClass
from .label_kinds import LabelKind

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
        kind: LabelKind | None = None,
        separator: str | None = None,
    ) -> None:
        self.separator = separator or "|"  # between the labels of a row
        self.data, self.logits, self.labels = data, logits, labels
        self.kind = kind or label_kinds.of_head(len(labels))
        self.gold = np.empty(0) if gold is None else gold
        self.is_regression = self.kind.is_score
        self.predicted = logits[:, 0] if self.is_regression else logits.argmax(1)

    def _chunks(self) -> Iterator[slice]:
        return (slice(at, at + ROWS_AT_ONCE) for at in range(0, len(self.logits), ROWS_AT_ONCE))

    def _values(self, rows: slice) -> np.ndarray:
        """Probabilities, or scores."""
        return np.asarray(self.kind.values(self.logits[rows]))

    @functools.cached_property
    def values(self) -> np.ndarray:
        return self._values(slice(None))

    def scores(self) -> dict[str, float]:
        if not len(self.gold):
            return {}
        how = self.kind.supervision
        losses = np.concatenate([how.losses(self.logits[r], self.gold[r]) for r in self._chunks()])
        loss = float(losses.mean(dtype=np.float64))
        return how.scores(self.gold, self.logits) | {"loss": loss, "eval_examples": len(losses)}

    @functools.cached_property
    def _by_class(self) -> ByClass | None:
        count = self.kind.supervision.by_class
        return count(self.gold, self.logits, self.labels) if count and len(self.gold) else None

    def by_class(self) -> str:
        """A table for the terminal, if the labels are classes."""
        return self._by_class.text() if self._by_class else ""

    def class_files(self, prefix: str = "") -> dict[str, str | bytes]:
        """Each class's scores, and the picture of their confusions."""
        return self._by_class.files(prefix) if self._by_class else {}

    def errors(self) -> str:
        data = self.data
        columns, rows, cells = self.kind.supervision.mistakes(self.gold, self.values, self.labels)
        texts = {"text": data.texts} | ({"text_pair": data.pairs} if data.pairs else {})
        lines = (
            [data.table.lines[row], *(column[row] for column in texts.values()), *own]
            for row, own in zip(rows, cells, strict=True)
        )
        return format_table(["line", *texts, *columns], lines)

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
        for rows in self._chunks():
            yield "".join("\t".join(map(str, row)) + "\n" for row in self._values(rows))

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
        names = list(self.kind.columns)
        while table.find(names):
            names = [f"predicted_{name}" for name in names]

        def added(values: np.ndarray) -> list[Any]:
            cells = self.kind.cells(values, self.labels)
            return [
                self.separator.join(c) if isinstance(c, list) and table.separator else c
                for c in cells
            ]

        rows = (
            row + added(values)
            for some in self._chunks()
            for row, values in zip(table.rows[some], self._values(some), strict=True)
        )
        if as_workbook:
            yield workbooks.format_workbook(itertools.chain([[*table.header, *names]], rows))
        else:
            yield from table_lines([*table.header, *names], rows, table.separator)
