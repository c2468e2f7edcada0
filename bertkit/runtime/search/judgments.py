"""Measures a ranking against relevance judgments, and fits the weight of the keywords to them."""

from collections.abc import Mapping, Sequence

import numpy as np

from .index import KEYWORD_WEIGHT, Index, blocks

WEIGHTS = (KEYWORD_WEIGHT, 0.0, 0.1, 0.2, 0.5, 0.65, 0.8, 1.0)  # the default comes first
CLEAR_LEAD = 1.5  # standard errors, by which another weight must beat the default
FOLDS = 5


class Judgments:
    """The grade of each relevant (query, passage). The queries are numbered from 0, with no gap."""

    def __init__(self, grades: Mapping[tuple[int, int], float]) -> None:
        self.pairs = sorted(grades, key=lambda pair: (pair[0], -grades[pair]))
        self.queries, self.passages = np.array(self.pairs).T
        self.grades = np.array([grades[pair] for pair in self.pairs])
        self.firsts = np.searchsorted(self.queries, range(self.queries[-1] + 2))  # [queries + 1]

    def ranks(self, block: slice, scores: np.ndarray) -> np.ndarray:
        """Returns the rank, from 1, of each passage that is relevant to this block of queries."""
        pairs = slice(self.firsts[block.start], self.firsts[block.stop])
        queries, passages = self.queries[pairs] - block.start, self.passages[pairs, None]
        ranks, numbers = [], np.arange(scores.shape[1])
        for part in blocks(len(queries), len(numbers)):
            rows = scores[queries[part]]  # [pairs, passages]
            target = np.take_along_axis(rows, passages[part], 1)
            # A tie goes to the earlier passage, so that equal scores do not all rank first.
            is_ahead = (rows > target) | ((rows == target) & (numbers < passages[part]))
            ranks.append(np.count_nonzero(is_ahead, 1) + 1)
        return np.concatenate(ranks)

    def ndcg(self, ranks: np.ndarray) -> np.ndarray:
        """Returns each query's nDCG@10. As in trec_eval, a passage's gain is its grade."""

        def gain(ranks: np.ndarray) -> np.ndarray:
            return np.bincount(self.queries, self.grades * (ranks <= 10) / np.log2(ranks + 1))

        ideal = np.arange(len(ranks)) - self.firsts[self.queries] + 1
        return np.asarray(gain(ranks) / gain(ideal))

    def recall(self, ranks: np.ndarray, count: int) -> np.ndarray:
        return np.asarray(np.bincount(self.queries, ranks <= count) / np.diff(self.firsts))

    def reciprocal_rank(self, ranks: np.ndarray) -> np.ndarray:
        return np.asarray(1 / np.minimum.reduceat(ranks, self.firsts[:-1]))

    def ndcg_of_mixes(
        self, index: Index, queries: Sequence[str], vectors: np.ndarray
    ) -> np.ndarray:
        """Returns [weights, queries]."""
        ranks = [
            [self.ranks(block, scores.mixed(weight)) for weight in WEIGHTS]
            for block, scores in index.scores(queries, vectors)
        ]
        return np.array([self.ndcg(row) for row in np.concatenate(ranks, 1)])


def best_weight(ndcg: np.ndarray) -> float:
    """Returns the best of `WEIGHTS`, or the default if chance could explain the difference."""
    best, count = ndcg.mean(1).argmax(), ndcg.shape[1]
    gains = ndcg[best] - ndcg[0]
    error = np.hypot(gains.std() / np.sqrt(count), 0.5 / count)  # few queries understate the spread
    return WEIGHTS[best if gains.mean() > CLEAR_LEAD * error else 0]


def cross_validated(ndcg: np.ndarray) -> np.ndarray:
    """Returns each query's nDCG with the weight that was fitted to other queries."""
    folds, scores = np.arange(ndcg.shape[1]) % FOLDS, ndcg[0].copy()
    for fold in range(FOLDS if len(folds) >= FOLDS else 0):
        weight = best_weight(ndcg[:, folds != fold])
        scores[folds == fold] = ndcg[WEIGHTS.index(weight), folds == fold]
    return np.asarray(scores)
