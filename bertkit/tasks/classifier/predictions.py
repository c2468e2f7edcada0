"""A classifier's predictions beside its data: their scores, and the files that show them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...data.readers import glue, workbooks
from ...data.readers.labelled import Labelled
from ...data.readers.tables import table_lines
from ...display.reporting import listed, log
from ...interface.predictions import MARGIN, Baseline, Errors, Resampler
from ..common import classes
from ..common.classes import ByClass
from . import label_kinds
from .label_kinds import LabelKind

ROWS_AT_ONCE = 2**12
MOST_DIFFERENCE = 0.1  # of two scores that agree, in standard deviations of all of them


def baseline_of(gold: np.ndarray, names: Sequence[str]) -> Baseline:
    """`gold` is class numbers, scores, or [rows, labels] of 0 and 1."""
    if gold.dtype.kind == "f":
        return Baseline("Guessing", "spearman", 0.0)
    counts = gold.sum(0) if gold.ndim == 2 else np.bincount(gold)
    what = f"Always answering {names[int(counts.argmax())]!r}"
    if gold.ndim == 1:
        chance = max(2 / len(gold) ** 0.5, MARGIN)  # two standard errors
        return Baseline(what, "accuracy", counts.max() / len(gold), chance_mcc=chance)
    always = np.broadcast_to(np.arange(len(counts)) == counts.argmax(), gold.shape)
    return Baseline(what, "micro_f1", classes.score_sets(gold > 0, always)["micro_f1"])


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


class Labels(classes.WithClasses):
    """`gold` is class numbers or scores, if the data has labels."""

    unknown = 0  # how many of the `labels`, at their end, the model lacks
    positive = 1  # of two classes, the one that `f1`, `precision` and `recall` are for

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
        self.best_by = self.kind.supervision.best_by
        if self.kind.is_score:
            self.agreement = f"a score within {MOST_DIFFERENCE} standard deviations"

    def _chunks(self) -> Iterator[slice]:
        return (slice(at, at + ROWS_AT_ONCE) for at in range(0, len(self.logits), ROWS_AT_ONCE))

    def _values(self, rows: slice) -> np.ndarray:
        """Probabilities, or scores."""
        return np.asarray(self.kind.values(self.logits[rows]))

    @functools.cached_property
    def values(self) -> np.ndarray:
        return self._values(slice(None))

    @functools.cached_property
    def answers(self) -> list[Any]:
        """Each row's label, list of labels, or score."""
        return [self.kind.cells(values, self.labels)[0] for values in self.values]

    def agree(self, others: Any) -> Any:
        if not self.kind.is_score:
            return super().agree(others)
        own = self.values[:, 0]
        return np.abs(own - others) <= MOST_DIFFERENCE * own.std() + 1e-4

    def scores(self) -> dict[str, float]:
        if not len(self.gold):
            return {}
        return self._scores_of(slice(None)) | {"eval_examples": len(self.gold)}

    @functools.cached_property
    def _losses(self) -> np.ndarray:
        losses = self.kind.supervision.losses
        return np.concatenate([losses(self.logits[r], self.gold[r]) for r in self._chunks()])

    def _scores_of(self, rows: Any) -> dict[str, float]:
        scores = self.kind.supervision.scores(self.gold[rows], self.logits[rows])
        scores |= self._of_positive_class(rows)
        if self.unknown:  # so the loss is infinite
            return scores
        return scores | {"loss": float(self._losses[rows].mean(dtype=np.float64))}

    @property
    def _is_binary(self) -> bool:
        return len(self.labels) - self.unknown == 2 and self.gold.ndim == 1

    def _of_positive_class(self, rows: Any) -> dict[str, float]:
        if not self._is_binary:
            return {}
        gold, given = self.gold[rows] == self.positive, self.logits[rows].argmax(1) == self.positive
        values = classes.precision_recall_f1((gold & given).sum(), given.sum(), gold.sum())
        return dict(zip(("precision", "recall", "f1"), values.tolist(), strict=True))

    def resampler(self) -> Resampler:
        return Resampler(len(self.gold), self._scores_of, {"accuracy": 1, "answered": 1})

    def googles_scores(self, scores: Mapping[str, float]) -> dict[str, float]:
        names = [name for name in ("accuracy", "pearson", "spearman", "loss") if name in scores]
        return {f"eval_{name}": scores[name] for name in names} | {"loss": scores["loss"]}

    def baseline(self, train: Any) -> Baseline:
        return baseline_of(self.gold, self.labels)

    @functools.cached_property
    def by_class(self) -> ByClass | None:
        count = self.kind.supervision.by_class
        return count(self.gold, self.logits, self.labels) if count and len(self.gold) else None

    def table(self) -> str:
        return self.by_class.text() if self.by_class else ""

    def notes(self) -> list[str]:
        notes, by_class = [], self.by_class
        if absent := by_class and [*itertools.compress(self.labels, by_class.gold == 0)]:
            notes += [f"Not scored, since none of these rows has them: {listed(absent)}."]
        if self._is_binary:
            notes += [f"f1, precision and recall are those of {self.labels[self.positive]!r}."]
        return notes

    def errors(self) -> Errors:
        data = self.data
        columns, rows, cells = self.kind.supervision.mistakes(self.gold, self.values, self.labels)
        texts = {"text": data.texts} | ({"text_pair": data.pairs} if data.pairs else {})
        lines = (
            [data.table.lines[row], *(column[row] for column in texts.values()), *own]
            for row, own in zip(rows, cells, strict=True)
        )
        return ["line", *texts, *columns], lines

    def files(self, split: str, task: glue.Task | None = None) -> dict[str, Any]:
        """Those of a test set are made as they are written."""
        found: dict[str, Any] = {}
        if split == "dev":
            found |= self.errors_file()
        else:
            names = file_names(self.data, split, task)
            found[names["googles"]] = self._googles_file()
            if task:
                found[names["leaderboard"]] = self._leaderboard_file(task)
            if name := names.get("rows"):
                found[name] = self._with_input_rows(name.endswith(".xlsx"))
        if split in ("dev", "test") and self.by_class:
            found |= self.by_class.files(split)
        return found

    def _googles_file(self) -> Iterator[str]:
        """test_results.tsv: each row's probabilities, in the order of the labels, or its score."""
        for rows in self._chunks():
            yield "".join("\t".join(map(str, row)) + "\n" for row in self._values(rows))

    def _leaderboard_file(self, task: glue.Task) -> Iterator[str]:
        if self.kind.is_score:
            answers = [f"{score:.3f}" for score in self.logits[:, 0].clip(0, 5)]
        else:
            # The leaderboard wants the task's own names, whatever the checkpoint calls its labels.
            folded = [label.casefold() for label in self.labels]
            names = folded if set(folded) == set(task.labels) else list(task.labels)
            answers = [names[index] for index in self.logits.argmax(1)]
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
