"""A model's answers beside their data, and what a task scores without learning anything."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.readers.tables import table_lines
from ..display.reporting import log

MARGIN = 0.05  # of the way from a baseline to a perfect score, which a useful model gains


class Baseline(NamedTuple):
    what: str  # the start of a sentence
    name: str  # of the score
    value: float
    perfect: float = 1.0
    is_trivial: bool = True  # or else it may be a good model, which little training cannot beat
    # Where one class has most rows, accuracy hides a gain. A correlation above this shows one.
    chance_mcc: float = 1.0

    def report(self, metrics: Mapping[str, float], cause: str) -> None:
        score, said = metrics[self.name], f"{self.what} gives {self.name} {self.value:.4f}."
        needed = self.value + MARGIN * (self.perfect - self.value) * self.is_trivial
        has_gained = score > needed or (score == needed and not self.is_trivial)
        if has_gained or metrics.get("mcc", 0) > self.chance_mcc:
            log.info(said)
        else:
            log.warning(f"{said} This model's {score:.4f} is no real gain on that. {cause}")


Errors = tuple[Sequence[str], Iterable[Sequence[Any]]]  # a header, and rows


class Resampler(NamedTuple):
    """For intervals. Its units are independent of each other, as sentences or queries are."""

    size: int
    scores: Callable[[Any], Mapping[str, float]]  # of the units of these numbers, which may repeat
    shares: Mapping[str, float] = {}  # the scores that count right units, and their best values

    @classmethod
    def of_means(cls, each: Sequence[Mapping[str, float]], shares: Mapping[str, float]) -> Self:
        """For scores that are means, each over the units that have it."""
        names = {
            name: None for own in each for name, value in own.items() if isinstance(value, float)
        }
        columns = {name: np.array([own.get(name, np.nan) for own in each]) for name in names}

        def scores(rows: np.ndarray) -> dict[str, float]:
            drawn = {name: own[rows][~np.isnan(own[rows])] for name, own in columns.items()}
            return {name: float(own.mean()) for name, own in drawn.items() if len(own)}

        return cls(len(each), scores, shares)


class Predictions:
    """What `Task.predict` gives."""

    answers: Any  # a sequence, in the order of the data
    best_by = "accuracy"  # the main one of its scores
    unit = "rows"  # what has one answer
    agreement = "the same answer"  # what two models must give a row

    def agree(self, others: Any) -> Any:
        """Whether each of another model's answers is as good as the same."""
        return [*map(operator.eq, self.answers, others)]

    def scores(self) -> dict[str, float]:
        """Empty if the data has no labels."""
        return {}

    def googles_scores(self, scores: Mapping[str, float]) -> Mapping[str, float]:
        """Those that eval_results.txt holds."""
        return scores

    def baseline(self, train: Any) -> Baseline | None:
        """`train` is the training set, if the run has read one."""
        return None

    def table(self) -> str:
        """Details of the scores, for the terminal."""
        return ""

    def notes(self) -> list[str]:
        """Sentences that a reader of the scores needs."""
        return []

    def resampler(self) -> Resampler | None:
        return None

    def errors(self) -> Errors:
        """The wrong rows."""
        return (), ()

    def errors_file(self) -> dict[str, Any]:
        header, rows = self.errors()
        return {"errors.tsv": table_lines(header, rows)} if header else {}

    def class_scores(self) -> dict[str, dict[str, float]]:
        return {}

    def picture(self) -> bytes | None:
        """A PNG of what each class is mistaken for."""
        return None

    def files(self, split: str) -> dict[str, Any]:
        """The results to write of this split, by name."""
        return {}
