"""A class, a score or a set of labels for a text or a pair, which may be too long for one row."""

import dataclasses
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .errors import UsageError
from .explanation import Explanation, explain
from .export import Export, Framed
from .functions import ACTIVATIONS, sigmoid, softmax
from .predictor import Predictor, Row, Served, checked_texts, for_texts_or_pairs

NO_AND_YES = [("0", "1"), ("false", "true"), ("no", "yes")]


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
        if "relevance" in self.served:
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


def are_no_and_yes(labels: Sequence[str]) -> bool:
    return tuple(map(str.casefold, labels)) in NO_AND_YES


def served(export: Export) -> dict[str, Served]:
    def classify(text: Sequence[str], text_pair: Sequence[str] = ()) -> Iterator[Row]:
        for logits, is_cut in _logits(export, text, text_pair or [""] * len(text)):
            yield _decoded(logits, export.about) | {"truncated": is_cut}

    def relevance(query: Sequence[str], passage: Sequence[str]) -> Iterator[Row]:
        for logits, is_cut in _logits(export, query, passage):
            yield {"score": ACTIVATIONS[activation](float(logits[0])), "truncated": is_cut}

    found, activation = (
        for_texts_or_pairs(export.about, classify),
        export.about["head"]["score_activation"],
    )
    if activation and export.about.get("pairs") is not False:
        found["relevance"] = Served({"query": 1, "passage": 1}, relevance)
    return found


def _logits(
    export: Export, texts: Sequence[str], pairs: Sequence[str]
) -> Iterator[tuple[np.ndarray, bool]]:
    """Those of each text's rows, pooled, and whether any of its tokens are in none of them."""
    each = [_rows(export, *both) for both in zip(texts, pairs, strict=True)]
    outputs = export.run((row for rows, _ in each for row in rows), "logits")
    pool = np.mean if export.about.get("window_pooling") == "mean" else np.max
    for rows, is_cut in each:
        yield pool([own["logits"] for own in itertools.islice(outputs, len(rows))], 0), is_cut


def _rows(export: Export, text: str, pair: str) -> tuple[list[Framed], bool]:
    both, way = [*map(export.tokenize.ids, (text, pair))], export.about.get("long_texts")
    sides, count = [*zip(both, export.shares(*map(len, both)), strict=True)], 1
    if way == "windows":  # whose neighbours share a quarter of their tokens, or more
        needed = (1 - (kept - len(ids)) // max(kept * 3 // 4, 1) for ids, kept in sides)
        count = min(max(needed), export.about.get("max_windows", 64))

    def part(ids: list[int], kept: int, number: int) -> list[int]:
        if way == "head_and_tail":
            return ids[: kept // 4] + ids[len(ids) - kept + kept // 4 :]
        start = (len(ids) - kept) * number // max(count - 1, 1)
        return ids[start : start + kept]

    rows = [export.frame(*(part(*side, number) for side in sides)) for number in range(count)]
    return rows, any(len(ids) > kept * count for ids, kept in sides)


def _decoded(logits: np.ndarray, about: Mapping[str, Any]) -> Row:
    labels = about.get("classes") or about["head"]["labels"]
    if "grades" in about:
        low, high = about["grades"]
        return {"score": float(low + (high - low) * sigmoid(logits)[0])}
    if "classes" in about:  # a reranker's one logit, for two of them
        logits = np.pad(logits, (1, 0))
    found = {"label": labels[logits.argmax()], "labels": labels}
    if about["head"]["problem_type"] == "multi_label_classification":
        thresholds = np.array(about.get("thresholds") or 0.5)
        cutoffs = np.asarray(np.log(thresholds) - np.log1p(-thresholds), np.float32)
        return found | {"probabilities": sigmoid(logits), "chosen": logits > cutoffs}
    if len(logits) == 1:
        return {"score": float(logits[0])}
    found["probabilities"] = softmax(logits)
    if "sure_above" in about:
        found["is_sure"] = bool(found["probabilities"].max() > np.float32(about["sure_above"]))
    return found
