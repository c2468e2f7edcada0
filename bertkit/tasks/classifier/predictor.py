"""A classifier in Python: what `bertkit.load` gives."""

import dataclasses
import itertools
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import UsageError
from ...interface.predictor import Predictor, Row, checked_texts
from .explanation import Explanation, explain
from .label_kinds import are_no_and_yes


@dataclasses.dataclass(frozen=True)
class Classification:
    label: str
    probability: float
    probabilities: dict[str, float]
    is_sure: bool | None = dataclasses.field(default=None, kw_only=True)  # with a min_precision
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class MultiLabel(Classification):
    """`labels` are those whose own probability is over their threshold. `label` is the best."""

    labels: list[str]


@dataclasses.dataclass(frozen=True)
class Score:
    score: float
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


class Ranked(NamedTuple):
    index: int  # type: ignore[assignment]
    score: float


class TextClassifier(Predictor[Classification | Score]):
    def result_of(self, row: Row) -> Classification | Score:
        if "score" in row:
            return Score(row["score"])
        names = map(sys.intern, row["labels"])  # one copy, however many results there are
        probabilities = dict(zip(names, row["probabilities"].tolist(), strict=True))
        best = row["label"], probabilities[row["label"]], probabilities
        if "chosen" in row:
            return MultiLabel(*best, list(itertools.compress(row["labels"], row["chosen"])))
        return Classification(*best, is_sure=row.get("is_sure"))

    def explain(
        self, text: str, text_pair: str | None = None, *, label: str | None = None
    ) -> Explanation:
        """Each word's weight for the label, which is by default the model's answer.

        A pair's second text stays as it is.
        """
        return explain(lambda texts: self(texts, text_pair), text, label)

    def rank(self, query: str, passages: Sequence[str]) -> list[Ranked]:
        """Each passage's index and score, the best first. It takes a model of pairs."""
        passages = checked_texts(passages, "passages")
        if not isinstance(query, str) or not isinstance(passages, list):
            raise UsageError("rank takes one query, and a list of passages.")
        if "relevance" in self.signatures:
            scores = self._run("relevance", _relevance, {"query": query, "passage": passages})
        else:
            inputs = {"text": query, "text_pair": passages}
            scores = self._run(self._signature(inputs), _relevance, inputs)
        return sorted(itertools.starmap(Ranked, enumerate(scores)), key=lambda one: -one.score)


def _relevance(row: Row) -> float:
    if "score" in row:
        return float(row["score"])
    if "chosen" in row or not are_no_and_yes(row.get("labels", ())):
        raise UsageError("rank needs a model that gives one score, or whose labels are 0 and 1.")
    return float(row["probabilities"][1])
