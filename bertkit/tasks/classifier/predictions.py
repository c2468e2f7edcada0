"""A classifier's predictions, with their scores and result files."""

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
from ...runtime.classifying import is_sure
from ..common import classes
from ..common.classes import ByClass
from . import label_kinds
from .label_kinds import LabelKind

ROWS_AT_ONCE = 2**12
# Two models' regression outputs agree if they are within this many standard deviations.
MAX_DIFFERENCE = 0.1


def baseline_of(gold: np.ndarray, names: Sequence[str]) -> Baseline:
    """Returns the score of always predicting the commonest label, or of guessing a score.

    `gold` is [rows] of class ids, [rows] of scores, or [rows, labels] of 0 and 1.
    """
    if gold.dtype.kind == "f":
        return Baseline("Guessing", "spearman", 0.0)
    counts = gold.sum(0) if gold.ndim == 2 else np.bincount(gold)
    what = f"Always answering {names[int(counts.argmax())]!r}"
    if gold.ndim == 1:
        chance = max(2 / len(gold) ** 0.5, MARGIN)  # two standard errors of the MCC
        return Baseline(what, "accuracy", counts.max() / len(gold), chance_mcc=chance)
    always = np.broadcast_to(np.arange(len(counts)) == counts.argmax(), gold.shape)
    return Baseline(what, "micro_f1", classes.score_sets(gold > 0, always)["micro_f1"])


def file_names(
    data: Labelled, split: str = "test", task: glue.Task | None = None
) -> dict[str, str]:
    """Returns the names of the files that are written for a test set, by their purpose.

    "googles" holds probabilities in the format of Google's BERT code, "leaderboard" is a GLUE
    submission, and "rows" is the input with the predictions added.
    """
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
                f"{table.path} has a text of more than {workbooks.MAX_CELL:,} characters, which "
                "does not fit in an Excel cell, so the predictions are written as CSV."
            )
        names["rows"] = f"predictions.{extension}"
    return names


class Labels(classes.WithClasses):
    """A classifier's logits for a data set. `gold` is None if the data has no labels."""

    unknown = 0  # the number of labels, at the end of `labels`, that only the data has
    positive = 1  # with two classes, the one that `f1`, `precision` and `recall` refer to
    sure_above: float | None = None  # the threshold of a model that abstains
    novelty: np.ndarray | None = None  # of each row

    def __init__(
        self,
        data: Labelled,
        gold: np.ndarray | None,
        logits: np.ndarray,
        labels: Sequence[str],
        kind: LabelKind | None = None,
        separator: str | None = None,
    ) -> None:
        self.separator = separator or "|"  # joins multiple labels in the predictions file
        self.data, self.logits, self.labels = data, logits, labels
        self.kind = kind or label_kinds.of_head(len(labels))
        self.gold = np.empty(0) if gold is None else gold
        self.best_by = self.kind.supervision.best_by
        if self.kind.is_score:
            self.agreement = f"a score within {MAX_DIFFERENCE} standard deviations"

    def _chunks(self) -> Iterator[slice]:
        for start in range(0, len(self.logits), ROWS_AT_ONCE):
            yield slice(start, start + ROWS_AT_ONCE)

    def _values(self, rows: slice) -> np.ndarray:
        """Returns the probabilities of these rows, or their scores in regression."""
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
        predicted = self.values[:, 0]
        return np.abs(predicted - others) <= MAX_DIFFERENCE * predicted.std() + 1e-4

    def scores(self) -> dict[str, float]:
        if not len(self.gold):
            return {}
        return self._scores_of(slice(None)) | {"eval_examples": len(self.gold)}

    @functools.cached_property
    def _losses(self) -> np.ndarray:
        losses = self.kind.supervision.losses
        return np.concatenate(
            [losses(self.logits[rows], self.gold[rows]) for rows in self._chunks()]
        )

    def _scores_of(self, rows: Any) -> dict[str, float]:
        scores = self.kind.supervision.scores(self.gold[rows], self.logits[rows])
        scores |= self._of_positive_class(rows) | self._of_sure_answers(rows)
        if self.unknown:  # The loss would be infinite.
            return scores
        return scores | {"loss": float(self._losses[rows].mean(dtype=np.float64))}

    @functools.cached_property
    def _are_sure(self) -> np.ndarray:
        assert self.sure_above is not None
        confidence = np.concatenate([self._values(rows).max(1) for rows in self._chunks()])
        novelty = 0 if self.novelty is None else self.novelty
        return np.asarray(is_sure(confidence, self.sure_above, novelty))

    def _of_sure_answers(self, rows: Any) -> dict[str, float]:
        if self.sure_above is None:
            return {}
        are_sure = self._are_sure[rows]
        scores = {"answered": float(are_sure.mean())}
        if are_sure.any():
            is_right = self.logits[rows].argmax(1) == self.gold[rows]
            scores["sure_accuracy"] = float(is_right[are_sure].mean())
        return scores

    @property
    def _is_binary(self) -> bool:
        return len(self.labels) - self.unknown == 2 and self.gold.ndim == 1

    def _of_positive_class(self, rows: Any) -> dict[str, float]:
        if not self._is_binary:
            return {}
        gold = self.gold[rows] == self.positive
        predicted = self.logits[rows].argmax(1) == self.positive
        values = classes.precision_recall_f1((gold & predicted).sum(), predicted.sum(), gold.sum())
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
        notes = []
        if self.by_class:
            absent = list(itertools.compress(self.labels, self.by_class.gold == 0))
            if absent:
                notes.append(
                    f"These labels are not scored, because no row has them: {listed(absent)}."
                )
        if self._is_binary:
            positive = self.labels[self.positive]
            notes.append(f"f1, precision and recall are for the positive class, {positive!r}.")
        return notes

    def errors(self) -> Errors:
        columns, rows, cells = self.kind.supervision.mistakes(self.gold, self.values, self.labels)
        inputs: dict[str, Sequence[Any]] = {"line": self.data.table.lines, "text": self.data.texts}
        if self.data.pairs:
            inputs["text_pair"] = self.data.pairs
        table = (
            [*(column[row] for column in inputs.values()), *row_cells]
            for row, row_cells in zip(rows, cells, strict=True)
        )
        return [*inputs, *columns], table

    def files(self, split: str, task: glue.Task | None = None) -> dict[str, Any]:
        contents = self.errors_file() if split == "dev" else self._test_files(split, task)
        if split in ("dev", "test") and self.by_class:
            contents |= self.by_class.files(split)
        return contents

    def _test_files(self, split: str, task: glue.Task | None) -> dict[str, Any]:
        """The contents are generators, so that a large file is never all in memory."""
        names = file_names(self.data, split, task)
        contents: dict[str, Any] = {names["googles"]: self._googles_file()}
        if task:
            contents[names["leaderboard"]] = self._leaderboard_file(task)
        if name := names.get("rows"):
            contents[name] = self._with_input_rows(as_workbook=name.endswith(".xlsx"))
        return contents

    def _googles_file(self) -> Iterator[str]:
        """Yields test_results.tsv: each row's probabilities in label order, or its score."""
        for rows in self._chunks():
            yield "".join("\t".join(map(str, row)) + "\n" for row in self._values(rows))

    def _leaderboard_file(self, task: glue.Task) -> Iterator[str]:
        if self.kind.is_score:
            answers = [f"{score:.3f}" for score in self.logits[:, 0].clip(0, 5)]
        else:
            # The leaderboard needs GLUE's label names, whatever the checkpoint calls its labels.
            folded = [label.casefold() for label in self.labels]
            names = folded if set(folded) == set(task.labels) else list(task.labels)
            answers = [names[index] for index in self.logits.argmax(1)]
        return table_lines(["index", "prediction"], enumerate(answers))

    def _with_input_rows(self, as_workbook: bool) -> Iterator[str | bytes]:
        """Yields the input file in its original format, with added columns for the predictions."""
        table = self.data.table
        names = [*self.kind.columns, *([] if self.sure_above is None else ["is_sure"])]
        while table.find(names):
            names = [f"predicted_{name}" for name in names]

        header = [*table.header, *names]
        rows = (
            table.rows[row] + self._prediction_cells(row, values)
            for chunk in self._chunks()
            for row, values in enumerate(self._values(chunk), chunk.start)
        )
        if as_workbook:
            yield workbooks.format_workbook(itertools.chain([header], rows))
        else:
            yield from table_lines(header, rows, table.separator)

    def _prediction_cells(self, row: int, values: np.ndarray) -> list[Any]:
        cells = self.kind.cells(values, self.labels)
        if self.sure_above is not None:
            cells.append(bool(self._are_sure[row]))
        if not self.data.table.separator:  # JSON can hold a list of labels.
            return cells
        return [self.separator.join(cell) if isinstance(cell, list) else cell for cell in cells]
