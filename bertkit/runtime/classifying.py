"""Classification, regression and reranking of texts or pairs, which may need several windows."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .errors import UsageError
from .explanation import Explanation, explain
from .export import Export, Framed
from .functions import ACTIVATIONS, sigmoid, softmax
from .predictor import Predictor, Row, Served, checked_texts, for_texts_or_pairs

NO_AND_YES = [("0", "1"), ("false", "true"), ("no", "yes")]
NOVEL = 0.5  # no answer is sure whose novelty is above this


@dataclasses.dataclass(frozen=True)
class Classification:
    """The result of a `TextClassifier` that predicts one class for each text.

    Attributes:
        label: The most probable class.
        probability: The probability of `label`.
        probabilities: The probability of every class, by name.
        novelty: How unlike the training rows the text is, from 0 to 1. About one in twenty texts of
            the same kind as those rows is above 0.5. It is None if the model has no novelty.
        is_sure: Whether `probability` is above the threshold that was chosen for `min_precision`,
            and `novelty` is not above 0.5. It is None if the model was trained without that option.
        truncated: Whether the text was cut to fit `max_seq_length`. It is None for a SavedModel
            that does not report truncation.
    """

    label: str
    probability: float
    probabilities: dict[str, float]
    novelty: float | None = dataclasses.field(default=None, kw_only=True)
    is_sure: bool | None = dataclasses.field(default=None, kw_only=True)
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class MultiLabel(Classification):
    """The result of a multi-label `TextClassifier`.

    It also has the fields of `Classification`. Each label has an independent probability, so the
    probabilities do not sum to 1. `label` is the most probable label, even if `labels` is empty.

    Attributes:
        labels: The labels whose probability is above their threshold.
    """

    labels: list[str]


@dataclasses.dataclass(frozen=True)
class Score:
    """The result of a `TextClassifier` that predicts a number, as in regression.

    Attributes:
        score: The predicted value.
        truncated: Whether the text was cut to fit `max_seq_length`. It is None for a SavedModel
            that does not report truncation.
    """

    score: float
    truncated: bool | None = dataclasses.field(default=False, kw_only=True)


class Ranked(NamedTuple):
    """One passage in the result of `TextClassifier.rank`.

    Attributes:
        index: The position of the passage in the input list.
        score: The relevance of the passage to the query. Higher is more relevant.
    """

    index: int  # type: ignore[assignment]
    score: float


class TextClassifier(Predictor[Classification | Score]):
    """Classifies or scores a text, or a pair of texts.

    Call `model(text)`, or `model(text, text_pair)` if the model was trained on pairs. The result is
    a `Classification`, a `MultiLabel` for a multi-label model, or a `Score` for a regression model
    or a reranker. With lists of texts or a table, it is a list of these.
    """

    def result_of(self, row: Row) -> Classification | Score:
        if "score" in row:
            return Score(row["score"])
        names = map(sys.intern, row["labels"])  # all results then share one copy of each name
        probabilities = dict(zip(names, row["probabilities"].tolist(), strict=True))
        fields = row["label"], probabilities[row["label"]], probabilities
        if "chosen" in row:
            chosen = list(itertools.compress(row["labels"], row["chosen"]))
            return MultiLabel(*fields, chosen, novelty=row.get("novelty"))
        return Classification(*fields, novelty=row.get("novelty"), is_sure=row.get("is_sure"))

    def explain(
        self, text: str, text_pair: str | None = None, *, label: str | None = None
    ) -> Explanation:
        """Measures how much each word contributes to a prediction, by leaving that word out.

        Args:
            text: The text to explain, with at most 1,000 words. The model runs once for each word.
            text_pair: The second text, for a model that takes pairs. Its words are not left out.
            label: The class to explain. The default is the predicted class.

        Returns:
            An `Explanation`, which lists the words and their weights.

        Raises:
            ValueError: If the model has no such label, or the text has too many words.
        """
        return explain(lambda texts: self(texts, text_pair), text, label)

    def rank(self, query: str, passages: Sequence[str]) -> list[Ranked]:
        """Sorts passages by their relevance to a query.

        The model must take pairs. It must predict one score, or have two classes that are named
        0 and 1, false and true, or no and yes.

        Args:
            query: The query.
            passages: The passages to score against the query.

        Returns:
            A `Ranked` for each passage, with the most relevant first.
        """
        passages = checked_texts(passages, "passages")
        if not isinstance(query, str) or not isinstance(passages, list):
            raise UsageError("rank takes one query and a list of passages.")
        scores = self._score_pairs(query, passages, _relevance)
        return sorted(itertools.starmap(Ranked, enumerate(scores)), key=lambda hit: -hit.score)

    def relevance(self, queries: Sequence[str], passages: Sequence[str]) -> list[Score]:
        """Returns the score that `rank` gives each passage, for the query at the same index."""
        return self._score_pairs(queries, passages, lambda row: Score(_relevance(row)))

    def _score_pairs(self, query: Any, passages: Any, to_result: Callable[[Row], Any]) -> list[Any]:
        if "relevance" in self.served:
            return [*self._run("relevance", to_result, {"query": query, "passage": passages})]
        inputs = {"text": query, "text_pair": passages}
        return [*self._run(self._signature(inputs), to_result, inputs)]


def _relevance(row: Row) -> float:
    if "score" in row:
        return float(row["score"])
    if "chosen" in row or not are_no_and_yes(row.get("labels", ())):
        raise UsageError("rank needs a model that predicts one score, or whose labels are 0 and 1.")
    return float(row["probabilities"][1])


def are_no_and_yes(labels: Sequence[str]) -> bool:
    return tuple(map(str.casefold, labels)) in NO_AND_YES


def is_sure(probability: Any, threshold: float, novelty: Any = 0) -> Any:
    """For numbers, arrays or tensors. `probability` is that of the most probable class."""
    return (probability > np.float32(threshold)) & (novelty <= NOVEL)


def served(export: Export) -> dict[str, Served]:
    activation = export.about["head"]["score_activation"]

    def classify(text: Sequence[str], text_pair: Sequence[str] = ()) -> Iterator[Row]:
        for logits, facts in _logits(export, text, text_pair or [""] * len(text)):
            outputs = _decode(logits, export.about) | facts
            if "sure_above" in export.about:
                threshold, novelty = export.about["sure_above"], facts.get("novelty", 0)
                outputs["is_sure"] = bool(
                    is_sure(outputs["probabilities"].max(), threshold, novelty)
                )
            yield outputs

    def relevance(query: Sequence[str], passage: Sequence[str]) -> Iterator[Row]:
        for logits, facts in _logits(export, query, passage):
            yield {"score": ACTIVATIONS[activation](float(logits[0]))} | facts

    signatures = for_texts_or_pairs(export.about, classify)
    if activation and export.about.get("pairs") is not False:
        signatures["relevance"] = Served({"query": 1, "passage": 1}, relevance)
    return signatures


def _logits(
    export: Export, texts: Sequence[str], pairs: Sequence[str]
) -> Iterator[tuple[np.ndarray, Row]]:
    """Yields each text's logits, pooled over its windows, and its `truncated` and any `novelty`."""
    examples = [_windows(export, text, pair) for text, pair in zip(texts, pairs, strict=True)]
    outputs = export.run((row for rows, _ in examples for row in rows), *export.about["outputs"])
    pool = np.mean if export.about.get("window_pooling") == "mean" else np.max
    for rows, truncated in examples:
        windows = [next(outputs) for _ in rows]
        facts: Row = {"truncated": truncated}
        if "novelty" in windows[0]:
            facts["novelty"] = float(windows[0]["novelty"])
        yield pool([window["logits"] for window in windows], 0), facts


def _windows(export: Export, text: str, pair: str) -> tuple[list[Framed], bool]:
    """Returns the model's input rows for one example, and whether they leave out any token."""
    strategy = export.about.get("long_texts")
    first, second = export.tokenize.ids(text), export.tokenize.ids(pair)
    # For each segment: its ids, and how many of them fit in a row.
    segments = [*zip((first, second), export.shares(len(first), len(second)), strict=True)]
    count = 1
    if strategy == "windows":  # neighbouring windows overlap by at least a quarter
        needed = (1 - (kept - len(ids)) // max(kept * 3 // 4, 1) for ids, kept in segments)
        count = min(max(needed), export.about.get("max_windows", 64))

    def select(ids: list[int], kept: int, window: int) -> list[int]:
        if strategy == "head_and_tail":
            return ids[: kept // 4] + ids[len(ids) - kept + kept // 4 :]
        start = (len(ids) - kept) * window // max(count - 1, 1)
        return ids[start : start + kept]

    rows = [
        export.frame(*(select(ids, kept, window) for ids, kept in segments))
        for window in range(count)
    ]
    return rows, any(len(ids) > kept * count for ids, kept in segments)


def _decode(logits: np.ndarray, about: Mapping[str, Any]) -> Row:
    """Converts one example's logits to the outputs that the SavedModel would return."""
    labels = about.get("classes") or about["head"]["labels"]
    if "grades" in about:
        low, high = about["grades"]
        return {"score": float(low + (high - low) * sigmoid(logits)[0])}
    if "classes" in about:  # a reranker has one logit for its two classes
        logits = np.pad(logits, (1, 0))
    outputs = {"label": labels[logits.argmax()], "labels": labels}
    if about["head"]["problem_type"] == "multi_label_classification":
        thresholds = np.array(about.get("thresholds") or 0.5)
        cutoffs = np.asarray(np.log(thresholds) - np.log1p(-thresholds), np.float32)
        return outputs | {"probabilities": sigmoid(logits), "chosen": logits > cutoffs}
    if len(logits) == 1:
        return {"score": float(logits[0])}
    return outputs | {"probabilities": softmax(logits)}
