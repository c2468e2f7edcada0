"""The results of `bertkit.evaluate`, and their display in a terminal or a notebook."""

import dataclasses
import functools
from typing import Any, NamedTuple

from ..data.io.inputs import InMemory, Input
from ..display import notebook
from ..display.reporting import aligned, amount
from ..interface import Predictions
from .intervals import Interval

ERRORS_SHOWN = 10
CLASSES_SHOWN = 20
UNKNOWN_LABELS_SHOWN = 20
CHARACTERS_SHOWN = 300  # in a cell of the table of errors
Rows = list[list[Any]]


class Difference(NamedTuple):
    """The difference between two models' scores on the same rows.

    Attributes:
        value: This model's score minus the first model's score.
        interval: The 95% confidence interval of `value`, as `(low, high)`.
    """

    value: float
    interval: Interval

    @property
    def is_within_noise(self) -> bool:
        """True if the interval includes 0, so that the difference is not significant."""
        return self.interval[0] <= 0 <= self.interval[1]


@dataclasses.dataclass(repr=False)
class Report:
    """The evaluation of one model on labelled rows, as returned by `bertkit.evaluate`.

    Print a report to see its scores, overall and by class. In a notebook, it also shows the
    confusion matrix and the first errors.

    Attributes:
        model: The model's folder or name. A model without one is called "The model", or
            "model 0", "model 1" and so on in a comparison.
        path: The file that was evaluated. For rows in memory, an object that holds the rows.
        predictions: The model's outputs. `predictions.answers` holds its answers in the order of
            the data, and `predictions.best_by` is the name of the task's main score.
        metrics: The scores by name, such as `metrics["accuracy"]`. They are the same as in a
            training run's `metrics.json`. `eval_examples` is the number of rows scored,
            `truncated` the number of texts that were too long for the model (if any), and
            `also_in_training` the number of rows that the model was trained on (if known).
        intervals: The 95% confidence interval of each score, as `(low, high)`. An interval
            reflects the sampling of the rows, but not the random seed of training. Counts and
            tuned thresholds have no interval.
        unknown_labels: The labels in the data that the model cannot predict, with the number of
            times that each occurs. They count as errors.
        size: The size of the model's weights, in bytes.
        speed: The number of rows predicted per second. Only the model is timed, and not reading
            or tokenizing.
        differences: For each score, the `Difference` from the first model of a `Comparison`.
            Empty for the first model, and for a model that is evaluated alone.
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
        """The scores of each class or entity type, such as `classes["billing"]["recall"]`.

        Each class has `precision`, `recall` and `f1`, and two counts: `gold` is how often the data
        has the class, and `predicted` is how often the model predicted it. The dict is empty for
        a task without classes, such as regression.
        """
        return self.predictions.class_scores()

    @functools.cached_property
    def errors(self) -> list[dict[str, Any]]:
        """The rows that the model got wrong, as dicts with the columns of `errors.tsv`.

        For a classifier, each dict has `text`, `gold` (the label in the data), `predicted` and
        `confidence`, and the most confident error comes first. An error's position is its `line`
        in the file, counted from 1, or its `row` among rows in memory, counted from 0. An error in
        question answering has the question's `id` instead.
        """
        header, rows = self.predictions.errors()
        errors = [dict(zip(header, row, strict=True)) for row in rows]
        if isinstance(self.path, InMemory) and "line" in header:
            return [{"row": error.pop("line") - 1, **error} for error in errors]
        return errors

    def __repr__(self) -> str:
        parts = [self._title(), aligned(self._scores()), self.predictions.table(), *self._notes()]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        parts = [notebook.paragraph(self._title()), notebook.table(self._scores())]
        parts += map(notebook.paragraph, self._notes())
        if self.classes:
            parts.append(self._classes_as_html())
        if png := self.predictions.picture():
            parts.append(notebook.picture(png, "Confusion matrix"))
        if self.errors:
            parts.append(self._errors_as_html())
        return "".join(parts)

    def _title(self) -> str:
        return f"{self.model} on {self.path}: {amount(self.size)}, {_format_speed(self)}."

    def _scores(self) -> Rows:
        rows: Rows = [["", "score", "95% interval"]]
        for name, score in self.metrics.items():
            rows.append([name, score, _format_interval(self.intervals.get(name))])
        return rows

    def _notes(self) -> list[str]:
        if not self.unknown_labels:
            return self.predictions.notes()
        shown = list(self.unknown_labels.items())[:UNKNOWN_LABELS_SHOWN]
        counts = ", ".join(f"{label!r:.40} ({count:,})" for label, count in shown)
        unknown = f"The model does not know these labels, so they count as errors: {counts}."
        return [unknown, *self.predictions.notes()]

    def _classes_as_html(self) -> str:
        worst = sorted(self.classes, key=lambda name: self.classes[name]["f1"])[:CLASSES_SHOWN]
        title = "Scores by class, lowest F1 first:"
        if len(worst) < len(self.classes):
            title = f"The {len(worst)} of {len(self.classes):,} classes with the lowest F1:"
        header = ["", *self.classes[worst[0]]]
        rows = [[name, *self.classes[name].values()] for name in worst]
        return notebook.paragraph(title) + notebook.table([header, *rows])

    def _errors_as_html(self) -> str:
        shown = self.errors[:ERRORS_SHOWN]
        title = f"{len(shown)} of {len(self.errors):,} errors:"
        rows = [[_shorten(cell) for cell in error.values()] for error in shown]
        return notebook.paragraph(title) + notebook.table([list(shown[0]), *rows])


class Comparison(list[Report]):
    """A list with one `Report` per model, as returned by `bertkit.evaluate` for a list of models.

    The reports are in the order of the models, and every model is compared with the first on the
    same rows. For example, `comparison[1].differences["accuracy"]` is the `Difference` between the
    second model's accuracy and the first model's.

    Print a comparison to see each model's main score, size and speed, and whether the model is
    significantly better or worse than the first.
    """

    def __repr__(self) -> str:
        return "\n".join([aligned(self._table()), "", *self._verdicts(), *self._notes()])

    def _repr_html_(self) -> str:
        paragraphs = map(notebook.paragraph, [*self._verdicts(), *self._notes()])
        return notebook.table(self._table()) + "".join(paragraphs)

    def _main_score(self) -> tuple[str, bool]:
        """Returns the name of the task's main score, and whether a higher value is better."""
        best_by = self[0].predictions.best_by
        return best_by.removeprefix("-"), not best_by.startswith("-")

    def _table(self) -> Rows:
        name, _ = self._main_score()
        rows: Rows = [["", name, "95% interval", "difference", "95% interval", "size", "speed"]]
        for report in self:
            score = [report.metrics[name], _format_interval(report.intervals.get(name))]
            change = ["", ""]
            if difference := report.differences.get(name):
                change = [f"{difference.value:+.4f}", _format_interval(difference.interval, "+")]
            rows.append([report.model, *score, *change, amount(report.size), _format_speed(report)])
        return rows

    def _verdicts(self) -> list[str]:
        name, higher_is_better = self._main_score()
        first, verdicts = self[0].model, []
        for report in self:
            difference = report.differences.get(name)
            if difference is None:
                continue
            if difference.is_within_noise:
                verdict = f"is comparable to {first}: the difference is within the noise"
            elif (difference.value > 0) == higher_is_better:
                verdict = f"is better than {first}"
            else:
                verdict = f"is worse than {first}"
            verdicts.append(f"In {name}, {report.model} {verdict}.")
        return verdicts

    def _notes(self) -> list[str]:
        return [f"{report.model}: {note}" for report in self for note in report._notes()]


def _format_interval(interval: Interval | None, sign: str = "") -> str:
    if interval is None:
        return ""
    low, high = interval
    return f"{low:{sign}.4f} to {high:{sign}.4f}"


def _format_speed(report: Report) -> str:
    return f"{report.speed:,.0f} {report.predictions.unit} per second"


def _shorten(cell: Any) -> Any:
    if isinstance(cell, str) and len(cell) > CHARACTERS_SHOWN:
        return f"{cell[:CHARACTERS_SHOWN]}…"
    return cell
