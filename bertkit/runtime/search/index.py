"""Scores every passage for a query. Searching, evaluation and mining all use these scores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .keywords import Keywords

KEYWORD_WEIGHT = 1 / 3
# BM25's scores are log odds, so small ones are weak evidence. Standardizing must not inflate them.
MIN_BM25_SPREAD = 1.5
SCORES_AT_ONCE = 2**23


class Scores(NamedTuple):
    """Both arrays are [queries, passages]."""

    cosines: np.ndarray
    bm25: np.ndarray

    def mixed(self, keyword_weight: float) -> np.ndarray:
        by_vectors = _standardized(self.cosines, 1e-6)
        by_keywords = _standardized(self.bm25, MIN_BM25_SPREAD)
        return (1 - keyword_weight) * by_vectors + keyword_weight * by_keywords


def _standardized(scores: np.ndarray, min_spread: float) -> np.ndarray:
    spread = np.maximum(scores.std(1, keepdims=True), min_spread)
    return np.asarray((scores - scores.mean(1, keepdims=True)) / spread)


class Index:
    """All vectors, of the passages and of the queries, must have unit length."""

    def __init__(self, passages: Sequence[str], vectors: np.ndarray) -> None:
        self.vectors, self.keywords = vectors, Keywords(passages)

    def scores(self, queries: Sequence[str], vectors: np.ndarray) -> Iterator[tuple[slice, Scores]]:
        """Yields the scores of one block of queries at a time."""
        for block in blocks(len(queries), len(self.vectors)):
            bm25 = np.array([self.keywords.scores(query) for query in queries[block]])
            yield block, Scores(vectors[block] @ self.vectors.T, bm25)


def blocks(count: int, passages: int) -> Iterator[slice]:
    """Divides `count` rows, each with a score for every passage, so that they fit in memory."""
    size = max(SCORES_AT_ONCE // passages, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of the highest scores, in order. A tie goes to the earlier passage."""
    count = min(count, len(scores))
    candidates = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return candidates[np.argsort(-scores[candidates], kind="stable")[:count]]
