"""Multiple choice: picks the most plausible ending for a context."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .errors import UsageError
from .export import Export
from .functions import softmax
from .predictor import Predictor, Row, Served, in_batches


@dataclasses.dataclass(frozen=True)
class Choice:
    """The result of a `Chooser`.

    Attributes:
        choice: The index of the most plausible ending.
        probabilities: The probability of each ending, in input order. They sum to 1.
        truncated: Whether the context or an ending was cut to fit `max_seq_length`. It is None
            for a SavedModel that does not report truncation.
    """

    choice: int
    probabilities: list[float]
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


class Chooser(Predictor[Choice]):
    """Picks the most plausible of several endings for a context, as in SWAG.

    `model(context, endings)` takes a string and a list of strings, and returns a `Choice`. With a
    list of contexts and a list of lists of endings, it returns a list. The number of endings may
    differ from one context to the next.
    """

    inputs, needed = ("context", "endings"), 2

    def _batches(
        self, signature: str, rows: list[int], width: Callable[[int], int]
    ) -> list[list[int]]:
        """Keeps rows apart that have different numbers of endings. `rows` is sorted by that."""
        if rows and not width(rows[0]):
            raise UsageError("Each context needs endings to choose from.")
        groups = ([*group] for _, group in itertools.groupby(rows, width))
        return [batch for group in groups for batch in in_batches(group, self.batch_size)]

    def result_of(self, row: Row) -> Choice:
        return Choice(row["choice"], row["probabilities"].tolist())


def served(export: Export) -> dict[str, Served]:
    def choose(context: Sequence[str], endings: Sequence[Sequence[str]]) -> Iterator[Row]:
        examples = [
            [export.encode(text, ending) for ending in candidates]
            for text, candidates in zip(context, endings, strict=True)
        ]
        outputs = export.run((row for pairs in examples for row, _ in pairs), "logits")
        for pairs in examples:
            logits = np.concatenate([next(outputs)["logits"] for _ in pairs])
            yield {
                "choice": int(logits.argmax()),
                "probabilities": softmax(logits),
                "truncated": any(truncated for _, truncated in pairs),
            }

    return {"serving_default": Served({"context": 1, "endings": 2}, choose)}
