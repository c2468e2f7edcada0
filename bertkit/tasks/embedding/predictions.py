"""Evaluates an embedding model, on retrieval or on semantic similarity."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...data.readers.tables import table_lines
from ...data.readers.text_pairs import Pairs
from ...display.reporting import aligned
from ...interface import Baseline, Predictions
from ...interface.predictions import Errors, Resampler
from ...options.fine_tuning import vector_sizes
from ...runtime.search.index import KEYWORD_WEIGHT, Index, blocks
from ...runtime.search.judgments import Judgments, best_weight, cross_validated
from ...runtime.vectors import in_256_levels, unit
from ..common.classes import score_regression

MIN_COSINE = 0.99  # at which two models' vectors for a text count as agreeing
Embed = Callable[[Sequence[str], str], np.ndarray]  # (texts, "query" or "passage") → unit vectors


class Vectors(Predictions):
    """The unit vectors of some texts."""

    unit, agreement = "texts", f"a cosine of {MIN_COSINE} or more"
    precisions: Sequence[str] = ()  # of the table of smaller vectors
    sizes: Sequence[int] = ()  # those that the model was trained to be truncated to
    start: Baseline | None = None  # the score before training

    def __init__(self, *vectors: np.ndarray) -> None:
        self.vectors = vectors

    @functools.cached_property
    def answers(self) -> np.ndarray:
        return np.concatenate(self.vectors)

    def agree(self, others: np.ndarray) -> np.ndarray:
        return np.asarray(np.sum(self.answers * others, 1) >= MIN_COSINE)

    def main_score(self, size: int | None = None, precision: str = "float32") -> float:
        """Returns the score of `best_by`, if the vectors are truncated and quantized."""
        raise NotImplementedError

    def table(self) -> str:
        """Shows what smaller vectors lose."""
        if not self.precisions or not self.scores():
            return ""
        whole = self.vectors[0].shape[1]
        sizes = sorted({whole, *(self.sizes or (whole // 2, whole // 4))} - {0}, reverse=True)
        rows = [
            [f"{size} dimensions", *(self.main_score(size, p) for p in self.precisions)]
            for size in sizes
        ]
        return aligned([[self.best_by, *self.precisions], *rows])

    def baseline(self, train: Any) -> Baseline | None:
        return self.start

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
    """Retrieval: ranks every passage that is known, for each query.

    If a query occurs in several rows, the passages of all those rows are relevant to it.
    """

    best_by, precisions = "ndcg_at_10", ("float32", "int8", "binary")

    def __init__(self, data: Pairs, embed: Embed, settings: Mapping[str, Any]) -> None:
        self.data, self.passages = data, data.passages()
        queries, passages = _numbered([row.query for row in data.rows]), _numbered(self.passages)
        self.queries = list(queries)
        self.pairs = [(queries[row.query], passages[row.passage]) for row in data.rows]
        grades = [data.grades.get((row.query, row.passage), 1.0) for row in data.rows]
        self.judgments = Judgments(dict(zip(self.pairs, grades, strict=True)))
        self.keyword_weight = settings.get("keyword_weight", KEYWORD_WEIGHT)
        self.sizes = vector_sizes(settings.get("matryoshka_dims"))
        super().__init__(embed(self.queries, "query"), embed(self.passages, "passage"))

    @functools.cached_property
    def index(self) -> Index:
        return Index(self.passages, self.vectors[1])

    @functools.cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The relevant passages' ranks by cosine, BM25 and the mix, and each query's top one."""
        parts = []
        for block, scores in self.index.scores(self.queries, self.vectors[0]):
            methods = (*scores, scores.mixed(self.keyword_weight))
            ranks = [self.judgments.ranks(block, method) for method in methods]
            parts.append([*ranks, scores.cosines.argmax(1)])
        by_cosine, by_bm25, by_mix, firsts = map(np.concatenate, zip(*parts, strict=True))
        return by_cosine, by_bm25, by_mix, firsts

    @functools.cached_property
    def _by_query(self) -> dict[str, np.ndarray]:
        (ranks, by_bm25, by_mix, _), judgments = self._ranked, self.judgments
        return {
            "recall_at_1": judgments.recall(ranks, 1),
            "recall_at_10": judgments.recall(ranks, 10),
            "mrr": judgments.reciprocal_rank(ranks),
            "ndcg_at_10": judgments.ndcg(ranks),
            "bm25_ndcg_at_10": judgments.ndcg(by_bm25),
            "hybrid_ndcg_at_10": judgments.ndcg(by_mix),
        }

    def fit_mix(self) -> float:
        """Returns the best weight of the keywords. If it is new, its score is cross-validated."""
        ndcg = self.judgments.ndcg_of_mixes(self.index, self.queries, self.vectors[0])
        if (weight := best_weight(ndcg)) != self.keyword_weight:
            self._by_query["hybrid_ndcg_at_10"] = cross_validated(ndcg)
        return weight

    def main_score(self, size: int | None = None, precision: str = "float32") -> float:
        queries, passages = (vectors[:, :size] for vectors in self.vectors)
        queries, passages = _as_stored(unit(queries), unit(passages), precision)
        ranks = [
            self.judgments.ranks(block, queries[block] @ passages.T)
            for block in blocks(len(queries), len(passages))
        ]
        return float(self.judgments.ndcg(np.concatenate(ranks)).mean())

    def resampler(self) -> Resampler:
        return Resampler(len(self.queries), self._means)

    def _means(self, queries: Any) -> dict[str, float]:
        return {name: float(scores[queries].mean()) for name, scores in self._by_query.items()}

    def scores(self) -> dict[str, float]:
        counts = {"eval_examples": len(self.queries), "passages": len(self.passages)}
        return self._means(slice(None)) | counts

    def notes(self) -> list[str]:
        scores = self.scores()
        return [
            f"Among {len(self.passages):,} passages, nDCG@10 is {scores['ndcg_at_10']:.4f} for the "
            f"vectors, {scores['bm25_ndcg_at_10']:.4f} for BM25, and "
            f"{scores['hybrid_ndcg_at_10']:.4f} for the mix that Retriever uses."
        ]

    def rows(self, only_errors: bool = False) -> Errors:
        """An error is a row whose top passage is not relevant. The worst rank comes first."""
        by_cosine, _, _, firsts = self._ranked
        ranks = dict(zip(self.judgments.pairs, by_cosine.tolist(), strict=True))
        rows = [*zip(self.data.rows, self.pairs, strict=True)]
        if only_errors:
            rows = [(row, pair) for row, pair in rows if (pair[0], firsts[pair[0]]) not in ranks]
            rows.sort(key=lambda item: -ranks[item[1]])
        cells = (
            [row.place, row.query, row.passage, ranks[pair], self.passages[firsts[pair[0]]]]
            for row, pair in rows
        )
        return ["line", "query", "passage", "rank", "first_passage"], cells


def _as_stored(
    queries: np.ndarray, passages: np.ndarray, precision: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns floats whose products rank as quantized passages would.

    Binary vectors are compared by their Hamming distance, and int8 ones with a float query.
    """
    if precision == "binary":
        return np.sign(queries), np.sign(passages)
    if precision == "int8" and len(passages) > 1:
        levels, steps = in_256_levels(passages)
        return queries * steps, levels.astype(np.float32)
    return queries, passages


def _numbered(texts: Sequence[str]) -> dict[str, int]:
    """Numbers the distinct texts in order of first occurrence."""
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}


class Similarity(Vectors):
    """Semantic similarity: compares the cosine of each pair of texts with its gold score."""

    best_by, precisions = "spearman", ("float32", "binary")

    def __init__(self, data: Pairs, embed: Embed, settings: Mapping[str, Any]) -> None:
        self.data, self.sizes = data, vector_sizes(settings.get("matryoshka_dims"))
        texts = _numbered([text for row in data.rows for text in (row.query, row.passage)])
        vectors = embed(list(texts), "text")
        super().__init__(vectors)
        self.pairs = np.array([(texts[row.query], texts[row.passage]) for row in data.rows]).T
        self.cosines = np.einsum("ij,ij->i", *vectors[self.pairs])

    def main_score(self, size: int | None = None, precision: str = "float32") -> float:
        first, second = unit(self.vectors[0][:, :size])[self.pairs]
        if precision == "binary":
            first, second = np.sign(first), np.sign(second)
        return score_regression(self.data.scores, np.sum(first * second, 1))["spearman"]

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
