"""How well vectors find each query's passages, or order pairs of texts as their scores do."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.readers.tables import table_lines
from ...data.readers.text_pairs import Pairs
from ...interface import Predictions
from ...interface.predictions import Errors, Resampler
from ..common.classes import score_regression

COSINES_AT_ONCE = 2**24
LEAST_COSINE = 0.99  # of two vectors that agree
Embed = Callable[[Sequence[str], str], np.ndarray]  # (texts, "query" or "passage") → unit vectors


class Vectors(Predictions):
    """Those of some texts. Each has length 1."""

    unit, agreement = "texts", f"a cosine of {LEAST_COSINE} or more"

    def __init__(self, *vectors: np.ndarray) -> None:
        self.vectors = vectors

    @functools.cached_property
    def answers(self) -> np.ndarray:
        return np.concatenate(self.vectors)

    def agree(self, others: np.ndarray) -> np.ndarray:
        return np.asarray(np.sum(self.answers * others, 1) >= LEAST_COSINE)

    def files(self, split: str) -> dict[str, Any]:
        return (
            self.errors_file() if split == "dev" else {"predictions.tsv": table_lines(*self.rows())}
        )

    def errors(self) -> Errors:
        return self.rows(only_errors=True)

    def rows(self, only_errors: bool = False) -> Errors:
        raise NotImplementedError


class Ranking(Vectors):
    """Each distinct query against all distinct passages, the negatives and any corpus included.

    A query that stands in several rows has all their passages as its right ones.
    """

    best_by = "ndcg_at_10"

    def __init__(self, data: Pairs, embed: Embed) -> None:
        self.data = data
        queries = _numbered([row.query for row in data.rows])
        named = (text for row in data.rows for text in (row.passage, *row.negatives))
        passages = _numbered([*data.corpus, *named])
        self.passages = [*passages]
        self.pairs = np.array([(queries[row.query], passages[row.passage]) for row in data.rows])
        asked, found = embed([*queries], "query"), embed(self.passages, "passage")
        super().__init__(asked, found)
        self.ranks, self.best = np.empty((2, len(self.pairs)), np.int64)  # by row
        step, places = max(COSINES_AT_ONCE // len(found), 1), np.arange(len(found))
        for first in range(0, len(self.pairs), step):
            query, passage = self.pairs[first : first + step].T
            cosines = asked[query] @ found.T
            own = np.take_along_axis(cosines, passage[:, None], 1)
            # A tie goes to the earlier passage, so that equal vectors do not all rank first.
            ahead = (cosines > own) | ((cosines == own) & (places < passage[:, None]))
            self.ranks[first : first + step] = ahead.sum(1) + 1
            self.best[first : first + step] = cosines.argmax(1)

    def _each(self) -> list[dict[str, float]]:
        """Each query's scores."""
        ranks = collections.defaultdict(set)
        for query, rank in zip(self.pairs[:, 0].tolist(), self.ranks.tolist(), strict=True):
            ranks[query].add(rank)
        return [_scores_of(np.array(sorted(own))) for own in ranks.values()]

    def resampler(self) -> Resampler:
        return Resampler.of_means(self._each(), {})

    def scores(self) -> dict[str, float]:
        each = self._each()
        means = {name: float(np.mean([own[name] for own in each])) for name in each[0]}
        return means | {"eval_examples": len(each), "passages": len(self.passages)}

    def rows(self, only_errors: bool = False) -> Errors:
        """Each row's rank. The errors are the rows that a wrong passage leads, the worst first."""
        right, rows = {*map(tuple, self.pairs.tolist())}, [*range(len(self.pairs))]
        if only_errors:
            rows = [row for row in rows if (self.pairs[row, 0], self.best[row]) not in right]
            rows.sort(key=lambda row: -self.ranks[row])
        cells = (
            [*self.data.rows[r][:3], int(self.ranks[r]), self.passages[self.best[r]]] for r in rows
        )
        return ["line", "query", "passage", "rank", "first_passage"], cells


def _numbered(texts: Sequence[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}


def _scores_of(ranks: np.ndarray) -> dict[str, float]:
    """Of one query, from the ranks of its right passages, the best first."""

    def gain(ranks: np.ndarray) -> float:
        return float(np.sum((ranks <= 10) / np.log2(ranks + 1)))

    return {
        "recall_at_1": np.mean(ranks <= 1),
        "recall_at_10": np.mean(ranks <= 10),
        "mrr": 1 / ranks[0],
        "ndcg_at_10": gain(ranks) / gain(np.arange(len(ranks)) + 1),
    }


class Similarity(Vectors):
    """Each pair's cosine, beside its score."""

    best_by = "spearman"

    def __init__(self, data: Pairs, embed: Embed) -> None:
        self.data = data
        texts = _numbered([text for row in data.rows for text in (row.query, row.passage)])
        super().__init__(vectors := embed([*texts], "text"))
        self.cosines = np.array(
            [vectors[texts[r.query]] @ vectors[texts[r.passage]] for r in data.rows]
        )

    def scores(self) -> dict[str, float]:
        if not self.data.has_scores:
            return {}
        return score_regression(self.data.scores, self.cosines) | {
            "eval_examples": len(self.cosines)
        }

    def resampler(self) -> Resampler:
        gold = self.data.scores
        return Resampler(len(gold), lambda rows: score_regression(gold[rows], self.cosines[rows]))

    def rows(self, only_errors: bool = False) -> Errors:
        """The errors are the tenth of the rows whose cosine is furthest from its score's place."""
        rows = np.arange(len(self.cosines))
        if only_errors:
            gold, own = (
                np.argsort(np.argsort(v, kind="stable")) for v in (self.data.scores, self.cosines)
            )
            rows = np.argsort(-np.abs(gold - own), kind="stable")[: -(-len(rows) // 10)]
        cells = (
            [
                *self.data.rows[r][:3],
                f"{self.data.rows[r].score:g}" if self.data.has_scores else "",
                f"{self.cosines[r]:.4f}",
            ]
            for r in rows
        )
        return ["line", "text", "text_pair", "score", "cosine"], cells


def measure_for(data: Pairs) -> type[Ranking] | type[Similarity]:
    return Similarity if data.has_scores or data.wants_cosines else Ranking
