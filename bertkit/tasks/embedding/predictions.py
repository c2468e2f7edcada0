"""Evaluates an embedding model, on retrieval or on semantic similarity."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.readers.tables import table_lines
from ...data.readers.text_pairs import Pairs
from ...interface import Predictions
from ...interface.predictions import Errors, Resampler
from ..common.classes import score_regression

COSINES_AT_ONCE = 2**24
MIN_COSINE = 0.99  # at which two models' vectors for a text count as agreeing
Embed = Callable[[Sequence[str], str], np.ndarray]  # (texts, "query" or "passage") → unit vectors


class Vectors(Predictions):
    """The unit vectors of some texts."""

    unit, agreement = "texts", f"a cosine of {MIN_COSINE} or more"

    def __init__(self, *vectors: np.ndarray) -> None:
        self.vectors = vectors

    @functools.cached_property
    def answers(self) -> np.ndarray:
        return np.concatenate(self.vectors)

    def agree(self, others: np.ndarray) -> np.ndarray:
        return np.asarray(np.sum(self.answers * others, 1) >= MIN_COSINE)

    def files(self, split: str) -> dict[str, Any]:
        if split == "dev":
            return self.errors_file()
        return {"predictions.tsv": table_lines(*self.rows())}

    def errors(self) -> Errors:
        return self.rows(only_errors=True)

    def rows(self, only_errors: bool = False) -> Errors:
        """Returns the header and the rows of predictions.tsv, or of errors.tsv."""
        raise NotImplementedError


class Ranking(Vectors):
    """Retrieval: ranks all distinct passages, including negatives and any corpus, for each query.

    If a query occurs in several rows, the passages of all those rows are relevant to it.
    """

    best_by = "ndcg_at_10"

    def __init__(self, data: Pairs, embed: Embed) -> None:
        self.data = data
        queries = _numbered([row.query for row in data.rows])
        row_passages = (text for row in data.rows for text in (row.passage, *row.negatives))
        passages = _numbered([*data.corpus, *row_passages])
        self.passages = list(passages)
        self.pairs = np.array([(queries[row.query], passages[row.passage]) for row in data.rows])
        query_vectors = embed(list(queries), "query")
        passage_vectors = embed(self.passages, "passage")
        super().__init__(query_vectors, passage_vectors)
        self.ranks, self.best = _rank(self.pairs, query_vectors, passage_vectors)

    def _query_scores(self) -> list[dict[str, float]]:
        ranks_by_query = collections.defaultdict(set)
        for query, rank in zip(self.pairs[:, 0].tolist(), self.ranks.tolist(), strict=True):
            ranks_by_query[query].add(rank)
        return [_scores_of(np.array(sorted(ranks))) for ranks in ranks_by_query.values()]

    def resampler(self) -> Resampler:
        return Resampler.of_means(self._query_scores(), {})

    def scores(self) -> dict[str, float]:
        by_query = self._query_scores()
        means = {
            name: float(np.mean([scores[name] for scores in by_query])) for name in by_query[0]
        }
        return means | {"eval_examples": len(by_query), "passages": len(self.passages)}

    def rows(self, only_errors: bool = False) -> Errors:
        """An error is a row whose top passage is not relevant. The worst rank comes first."""
        rows = list(range(len(self.pairs)))
        if only_errors:
            relevant = set(map(tuple, self.pairs.tolist()))
            rows = [row for row in rows if (self.pairs[row, 0], self.best[row]) not in relevant]
            rows.sort(key=lambda row: -self.ranks[row])
        return ["line", "query", "passage", "rank", "first_passage"], map(self._cells, rows)

    def _cells(self, row: int) -> list[Any]:
        pair, top_passage = self.data.rows[row], self.passages[self.best[row]]
        return [pair.place, pair.query, pair.passage, int(self.ranks[row]), top_passage]


def _rank(
    pairs: np.ndarray, query_vectors: np.ndarray, passage_vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each (query, passage) of `pairs`, the passage's rank and the top passage.

    `pairs` is [rows, 2] of indices into the vectors. Ranks start at 1.
    """
    ranks, best = np.empty((2, len(pairs)), np.int64)
    step = max(COSINES_AT_ONCE // len(passage_vectors), 1)
    passage_ids = np.arange(len(passage_vectors))
    for start in range(0, len(pairs), step):
        rows = slice(start, start + step)
        query, passage = pairs[rows].T
        cosines = query_vectors[query] @ passage_vectors.T  # [rows, passages]
        target = np.take_along_axis(cosines, passage[:, None], 1)  # [rows, 1]
        # A tie goes to the earlier passage, so that equal vectors do not all rank first.
        is_ahead = (cosines > target) | ((cosines == target) & (passage_ids < passage[:, None]))
        ranks[rows], best[rows] = is_ahead.sum(1) + 1, cosines.argmax(1)
    return ranks, best


def _numbered(texts: Sequence[str]) -> dict[str, int]:
    """Numbers the distinct texts in order of first occurrence."""
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}


def _scores_of(ranks: np.ndarray) -> dict[str, float]:
    """Returns the scores of one query, from the sorted ranks of its relevant passages."""

    def gain(ranks: np.ndarray) -> float:
        return float(np.sum((ranks <= 10) / np.log2(ranks + 1)))

    return {
        "recall_at_1": np.mean(ranks <= 1),
        "recall_at_10": np.mean(ranks <= 10),
        "mrr": 1 / ranks[0],
        "ndcg_at_10": gain(ranks) / gain(np.arange(len(ranks)) + 1),
    }


class Similarity(Vectors):
    """Semantic similarity: compares the cosine of each pair of texts with its gold score."""

    best_by = "spearman"

    def __init__(self, data: Pairs, embed: Embed) -> None:
        self.data = data
        texts = _numbered([text for row in data.rows for text in (row.query, row.passage)])
        vectors = embed(list(texts), "text")
        super().__init__(vectors)
        self.cosines = np.array(
            [vectors[texts[row.query]] @ vectors[texts[row.passage]] for row in data.rows]
        )

    def scores(self) -> dict[str, float]:
        if not self.data.has_scores:
            return {}
        correlations = score_regression(self.data.scores, self.cosines)
        return correlations | {"eval_examples": len(self.cosines)}

    def resampler(self) -> Resampler:
        gold = self.data.scores
        return Resampler(len(gold), lambda rows: score_regression(gold[rows], self.cosines[rows]))

    def rows(self, only_errors: bool = False) -> Errors:
        """The errors are the 10% of rows whose ranks by cosine and by gold score differ most."""
        rows = np.arange(len(self.cosines))
        if only_errors:
            distances = np.abs(_positions(self.data.scores) - _positions(self.cosines))
            rows = np.argsort(-distances, kind="stable")[: math.ceil(len(rows) / 10)]
        return ["line", "text", "text_pair", "score", "cosine"], map(self._cells, rows.tolist())

    def _cells(self, row: int) -> list[Any]:
        pair = self.data.rows[row]
        score = f"{pair.score:g}" if self.data.has_scores else ""
        return [pair.place, pair.query, pair.passage, score, f"{self.cosines[row]:.4f}"]


def _positions(values: np.ndarray) -> np.ndarray:
    """Returns the position of each value in sorted order."""
    return np.argsort(np.argsort(values, kind="stable"))


def measure_for(data: Pairs) -> type[Ranking] | type[Similarity]:
    return Similarity if data.has_scores or data.wants_cosines else Ranking
