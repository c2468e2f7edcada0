"""The most plausible of a context's endings."""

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
    choice: int
    probabilities: list[float]
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


class Chooser(Predictor[Choice]):
    inputs, needed = ("context", "endings"), 2

    def _batches(
        self, signature: str, rows: list[int], width: Callable[[int], int]
    ) -> list[list[int]]:
        """The rows of a batch must have the same number of endings."""
        if rows and not width(rows[0]):
            raise UsageError("Each context needs endings to choose from.")
        groups = ([row for row in rows if width(row) == n] for n in sorted({*map(width, rows)}))
        return [batch for group in groups for batch in in_batches(group, self.batch_size)]

    def result_of(self, row: Row) -> Choice:
        return Choice(row["choice"], row["probabilities"].tolist())


def served(export: Export) -> dict[str, Served]:
    def choose(context: Sequence[str], endings: Sequence[Sequence[str]]) -> Iterator[Row]:
        each = [[export.encode(a, b) for b in own] for a, own in zip(context, endings, strict=True)]
        outputs = export.run((row for own in each for row, _ in own), "logits")
        for own in each:
            logits = np.concatenate([one["logits"] for one in itertools.islice(outputs, len(own))])
            is_cut = any(is_cut for _, is_cut in own)
            yield {
                "choice": int(logits.argmax()),
                "probabilities": softmax(logits),
                "truncated": is_cut,
            }

    return {"serving_default": Served({"context": 1, "endings": 2}, choose)}
