"""A classifier's predictions beside its data: their scores, and the files that show them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data import classification, glue, workbooks
from ..data.labelled import Labelled
from ..data.tables import format_table
from ..training import cross_entropy
from . import classes


def in_googles_names(metrics: Mapping[str, float]) -> dict[str, float]:
    """The scores that eval_results.txt holds."""
    names = [name for name in ("accuracy", "pearson", "spearman", "loss") if name in metrics]
    return {f"eval_{name}": metrics[name] for name in names} | {"loss": metrics["loss"]}


class Predictions:
    """`gold` is class numbers or scores, if the data has labels."""

    def __init__(
        self, data: Labelled, gold: np.ndarray | None, logits: np.ndarray, labels: Sequence[str]
    ) -> None:
        self.data, self.logits, self.labels = data, logits, labels
        self.gold = np.empty(0) if gold is None else gold
        self.is_regression = len(labels) == 1
        decoded = classification.decode(logits, labels)
        self.values = logits if self.is_regression else decoded["probabilities"].numpy()
        self.predicted = logits[:, 0] if self.is_regression else logits.argmax(1)

    def scores(self) -> dict[str, float]:
        if not len(self.gold):
            return {}
        if self.is_regression:
            metrics, losses = (
                classes.score_regression(self.gold, self.predicted),
                (self.predicted - self.gold) ** 2,
            )
        else:
            metrics, losses = (
                classes.score_classes(self._matrix()),
                cross_entropy(self.logits, self.gold).numpy(),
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

    def files(self, split: str = "test", task: glue.Task | None = None) -> dict[str, Any]:
        """What to write for a test set, by file name."""
        files = {
            split.replace("test", "test_results").replace(" ", "_") + ".tsv": self._googles_file()
        }
        if task:
            name = glue.LEADERBOARD_NAMES.get((task.name, split), task.name)
            files[f"{name}.tsv"] = self._leaderboard_file(task)
        return files | (self._with_input_rows() if split == "test" else {})

    def _googles_file(self) -> str:
        """test_results.tsv: each row's probabilities, in the order of the labels, or its score."""
        return "".join("\t".join(map(str, row)) + "\n" for row in self.values)

    def _leaderboard_file(self, task: glue.Task) -> str:
        if self.is_regression:
            answers = [f"{score:.3f}" for score in self.predicted.clip(0, 5)]
        else:
            # The leaderboard wants the task's own names, whatever the checkpoint calls its labels.
            folded = [label.casefold() for label in self.labels]
            names = folded if set(folded) == set(task.labels) else list(task.labels)
            answers = [names[index] for index in self.predicted]
        return format_table(["index", "prediction"], enumerate(answers))

    def _with_input_rows(self) -> dict[str, Any]:
        """The input in its own format, with the predictions as further columns."""
        table = self.data.table
        names = ["score"] if self.is_regression else ["label", "probability"]
        while table.find(names):
            names = [f"predicted_{name}" for name in names]
        best = [round(value, 6) for value in self.values.max(1).tolist()]
        added = [
            [v] if self.is_regression else [self.labels[i], v]
            for i, v in zip(self.predicted, best, strict=True)
        ]
        extension = {None: "jsonl", "\t": "tsv"}.get(table.separator, "csv")
        rows = (row + cells for row, cells in zip(table.rows, added, strict=True))
        if table.is_workbook:
            return {"predictions.xlsx": workbooks.format_workbook([[*table.header, *names], *rows])}
        text = format_table([*table.header, *names], rows, table.separator)
        return {f"predictions.{extension}": text}
