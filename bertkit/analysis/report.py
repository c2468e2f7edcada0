"""What `bertkit.evaluate` gives, and how it shows itself."""

import dataclasses
import functools
from typing import Any, NamedTuple

from ..data.io.inputs import InMemory, Input
from ..display import notebook
from ..display.reporting import aligned, amount
from ..interface import Predictions
from .intervals import Interval

ERRORS_SHOWN, CLASSES_SHOWN = 10, 20
Rows = list[list[Any]]


class Difference(NamedTuple):
    """Of a score from the first model's, on the same rows."""

    value: float
    interval: Interval

    @property
    def is_within_noise(self) -> bool:
        return self.interval[0] <= 0 <= self.interval[1]


@dataclasses.dataclass(repr=False)
class Report:
    """One model's results on some rows.

    Attributes:
        metrics: the scores, as in a training run's metrics.json.
        intervals: the 95% interval of each.
        differences: from the first of several models, by the score's name.
        unknown_labels: how often the data has each label that the model lacks.
        size: of the weights, in bytes.
        speed: in rows a second.
    """

    model: str
    path: Input
    predictions: Predictions
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    unknown_labels: dict[str, int]
    size: int
    speed: float
    differences: dict[str, Difference] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def classes(self) -> dict[str, dict[str, float]]:
        """Each class's precision, recall and F1, and how often it is gold and is predicted."""
        return self.predictions.class_scores()

    @functools.cached_property
    def errors(self) -> list[dict[str, Any]]:
        """The wrong rows. Each has its file's `line` or, if it was in memory, its `row` from 0."""
        header, rows = self.predictions.errors()
        found = [dict(zip(header, row, strict=True)) for row in rows]
        if isinstance(self.path, InMemory) and "line" in header:
            return [{"row": own.pop("line") - 1, **own} for own in found]
        return found

    def _title(self) -> str:
        return f"{self.model} on {self.path}: {amount(self.size)}, {_speed(self)}."

    def _scores(self) -> Rows:
        rows = ([n, value, _range(self.intervals.get(n))] for n, value in self.metrics.items())
        return [["", "score", "95% interval"], *rows]

    def _notes(self) -> list[str]:
        if not self.unknown_labels:
            return self.predictions.notes()
        counts = ", ".join(f"{n!r:.40} ({c:,})" for n, c in [*self.unknown_labels.items()][:20])
        unknown = f"The model does not know these labels, which count as errors: {counts}."
        return [unknown, *self.predictions.notes()]

    def __repr__(self) -> str:
        parts = [self._title(), aligned(self._scores()), self.predictions.table(), *self._notes()]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        parts = [notebook.paragraph(self._title()), notebook.table(self._scores())]
        parts += map(notebook.paragraph, self._notes())
        worst = sorted(self.classes.items(), key=lambda item: item[1]["f1"])[:CLASSES_SHOWN]
        if worst:
            title = f"The weakest {len(worst)} of {len(self.classes):,} classes:"
            is_all = len(worst) == len(self.classes)
            parts += [notebook.paragraph("By class, the weakest first:" if is_all else title)]
            parts += [
                notebook.table([["", *worst[0][1]], *([n, *own.values()] for n, own in worst)])
            ]
        if png := self.predictions.picture():
            parts += [notebook.picture(png, "What each class is mistaken for")]
        if some := self.errors[:ERRORS_SHOWN]:
            parts += [notebook.paragraph(f"{len(some)} of {len(self.errors):,} errors:")]
            cells = ([_cut(cell) for cell in row.values()] for row in some)
            parts += [notebook.table([[*some[0]], *cells])]
        return "".join(parts)


class Comparison(list[Report]):
    """A report for each model, with its differences from the first."""

    def _table(self) -> Rows:
        name = self[0].predictions.best_by
        rows: Rows = [["", name, "95% interval", "difference", "95% interval", "size", "speed"]]
        for own in self:
            change = own.differences.get(name)
            gap = [f"{change.value:+.4f}", _range(change.interval, "+")] if change else ["", ""]
            score = own.metrics[name], _range(own.intervals.get(name))
            rows.append([own.model, *score, *gap, amount(own.size), _speed(own)])
        return rows

    def _verdicts(self) -> list[str]:
        first, name, found = self[0], self[0].predictions.best_by, []
        for own in (own for own in self if name in own.differences):
            change = own.differences[name]
            verdict = f"is {'better' if change.value > 0 else 'worse'} than {first.model}"
            if change.is_within_noise:
                verdict = f"cannot be told from {first.model}: the difference is within the noise"
            found.append(f"In {name}, {own.model} {verdict}.")
        return found + [f"{own.model}: {note}" for own in self for note in own._notes()]

    def __repr__(self) -> str:
        return "\n".join([aligned(self._table()), "", *self._verdicts()])

    def _repr_html_(self) -> str:
        return notebook.table(self._table()) + "".join(map(notebook.paragraph, self._verdicts()))


def _range(interval: Interval | None, sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.4f}" for end in interval or ())


def _speed(report: Report) -> str:
    return f"{report.speed:,.0f} {report.predictions.unit} a second"


def _cut(cell: Any) -> Any:
    return f"{cell[:300]}…" if isinstance(cell, str) and len(cell) > 300 else cell
