"""The base class of a task's predictions, and the baselines that their scores are compared with."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.readers.tables import table_lines
from ..display.reporting import log

MARGIN = 0.05  # a useful model closes this share of the gap between a baseline and a perfect score
Errors = tuple[Sequence[str], Iterable[Sequence[Any]]]  # a header and rows


class Baseline(NamedTuple):
    """A score that needs no training, such as that of always predicting the commonest class."""

    what: str  # describes the baseline, as the subject of a sentence
    name: str  # the name of the score
    value: float
    perfect: float = 1.0
    # False for a baseline that is itself a good model. Matching its score is then enough.
    is_trivial: bool = True
    # With imbalanced classes, accuracy can hide a gain. An MCC above this value also counts as one.
    chance_mcc: float = 1.0

    def report(self, metrics: Mapping[str, float], cause: str) -> None:
        """Logs the baseline. If the model does not beat it, warns and adds the likely `cause`."""
        score = metrics[self.name]
        if self.is_trivial:
            has_gained = score > self.value + MARGIN * (self.perfect - self.value)
        else:
            has_gained = score >= self.value
        message = f"{self.what} gives {self.name} {self.value:.4f}."
        if has_gained or metrics.get("mcc", 0) > self.chance_mcc:
            log.info(message)
        else:
            log.warning(f"{message} This model's {score:.4f} is no real gain on that. {cause}")


class Resampler(NamedTuple):
    """Scores bootstrap samples, for confidence intervals.

    A sample is drawn from units that are independent of each other, such as sentences or queries.

    Attributes:
        size: The number of units.
        scores: Computes the scores from an array of the units' indices, which may repeat.
        shares: The scores that are a proportion of the units, each with its perfect value.
    """

    size: int
    scores: Callable[[Any], Mapping[str, float]]
    shares: Mapping[str, float] = {}

    @classmethod
    def of_means(
        cls, unit_scores: Sequence[Mapping[str, float]], shares: Mapping[str, float]
    ) -> Self:
        """Makes a resampler for scores that are means. A unit that lacks a score is left out."""
        columns: dict[str, np.ndarray] = {}  # each is [units], with NaN for a missing score
        for unit, scores in enumerate(unit_scores):
            for name, value in scores.items():
                if not isinstance(value, float):  # a count
                    continue
                if name not in columns:
                    columns[name] = np.full(len(unit_scores), np.nan)
                columns[name][unit] = value

        def score_sample(units: np.ndarray) -> dict[str, float]:
            means = {}
            for name, column in columns.items():
                values = column[units]
                values = values[~np.isnan(values)]
                if len(values):
                    means[name] = float(values.mean())
            return means

        return cls(len(unit_scores), score_sample, shares)


class Predictions:
    """A model's answers for a data set, as returned by `Task.predict`."""

    answers: Any  # a sequence, in the order of the data
    best_by = "accuracy"  # the name of the main score, with "-" in front if lower is better
    unit = "rows"  # what one answer is for, as a plural noun in messages
    agreement = "the same answer"  # describes the test in `agree`, for messages

    def agree(self, others: Any) -> Any:
        """Returns, for each answer, whether it matches the answer of another model."""
        return list(map(operator.eq, self.answers, others))

    def scores(self) -> dict[str, float]:
        """Returns the scores by name, or an empty dict if the data has no labels."""
        return {}

    def googles_scores(self, scores: Mapping[str, float]) -> Mapping[str, float]:
        """Returns the scores for eval_results.txt, under the names in Google's BERT code."""
        return scores

    def baseline(self, train: Any) -> Baseline | None:
        """Returns a baseline for this data. `train` is the training set, if the run read one."""
        return None

    def table(self) -> str:
        """Returns details for the terminal, such as the scores by class."""
        return ""

    def notes(self) -> list[str]:
        """Returns sentences that help to interpret the scores."""
        return []

    def resampler(self) -> Resampler | None:
        """Returns a `Resampler` for confidence intervals, or None if the scores have none."""
        return None

    def errors(self) -> Errors:
        """Returns the header and the rows of errors.tsv, which lists the wrong answers."""
        return (), ()

    def errors_file(self) -> dict[str, Any]:
        header, rows = self.errors()
        return {"errors.tsv": table_lines(header, rows)} if header else {}

    def class_scores(self) -> dict[str, dict[str, float]]:
        """Returns the scores and counts of each class."""
        return {}

    def picture(self) -> bytes | None:
        """Returns the confusion matrix as a PNG image."""
        return None

    def files(self, split: str) -> dict[str, Any]:
        """Returns the contents of the result files for this split, by file name."""
        return {}
