"""SentencePiece's Unigram, on all words at once: the split whose tokens have the best total score.

    tokens    ▁un -4,  ▁unk -7,  kind -5,  ind -6
    splits    ▁un kind  -9  (the best)       ▁unk ind  -13

The axes are characters (of all words, end to end) and sizes (of a token, the longest first).
"""

import numpy as np
import tensorflow as tf

from ..io import ragged
from . import code_points
from .bpe import Pieces
from .code_points import after, before, keep, marked
from .vocabulary import Vocabulary

UNKNOWN_PENALTY = 10.0  # subtracted from the lowest score, for a character that has no token
POINTS = 2**21
FLAT = tf.TensorShape([None])


class Unigram(tf.Module):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        assert vocabulary.scheme
        self.unknown, scores = vocabulary.special.unknown, np.array(vocabulary.scheme.scores)
        scores[self.unknown] = scores.min() - UNKNOWN_PENALTY
        self.scores = tf.constant(np.append(-np.inf, scores))  # by id + 1; 0 is no token
        edges, completed = _trie(vocabulary.pieces())
        children = np.arange(1, len(edges) + 1)
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(edges, children), 0
        )
        self.completed = tf.constant(completed)

    def __call__(self, words: tf.Tensor) -> Pieces:
        bounds, points = code_points.decode(words)
        tokens = self._tokens_ending_at(points, bounds)
        best = self._best_columns(tokens, bounds)
        firsts = tf.range(tf.size(points)) + 1 - (tf.shape(tokens)[1] - best)
        opens = marked(bounds[:-1], tf.size(points))
        lasts = _trace_back(tf.where(tf.gather(opens, firsts), -1, firsts - 1), bounds[1:] - 1)

        ids = tf.gather_nd(tokens, tf.stack([lasts, tf.gather(best, lasts)], 1)) - 1
        firsts, is_unknown = tf.gather(firsts, lasts), ids == self.unknown
        is_fused = is_unknown & before(is_unknown, False) & ~tf.gather(opens, firsts)
        ids, firsts = keep(~is_fused, ids, firsts)
        return ids, firsts, after(firsts, tf.size(points)) - 1

    def _tokens_ending_at(self, points: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
        """Returns [characters, sizes]: the id + 1 of the token of that size that ends there, or 0.

        Walks the trie from every character at once.
        """
        size, points = tf.size(points), tf.cast(points, tf.int64)
        goes_on = ~marked(bounds[1:] - 1, size)

        def step(
            depth: tf.Tensor, at: tf.Tensor, nodes: tf.Tensor, matches: tf.Tensor
        ) -> list[tf.Tensor]:
            nodes = self.table.lookup(nodes * POINTS + tf.gather(points, at))
            completed = tf.gather(self.completed, nodes)
            ends, tokens = keep(completed > 0, at, completed)
            matches = tf.concat(
                [matches, tf.stack([ends, tf.zeros_like(ends) + depth, tokens], 1)], 0
            )
            at, nodes = keep((nodes > 0) & tf.gather(goes_on, at), at, nodes)
            return [depth + 1, at + 1, nodes, matches]

        *_, matches = tf.while_loop(
            lambda _, at, *__: tf.size(at) > 0,
            step,
            [1, tf.range(size), tf.zeros_like(points), tf.zeros([0, 3], tf.int32)],
            shape_invariants=[tf.TensorShape([]), FLAT, FLAT, tf.TensorShape([None, 3])],
        )
        ends, sizes, tokens = tf.unstack(matches, axis=1)
        width = tf.maximum(tf.reduce_max(sizes), 1)
        grid = tf.scatter_nd(tf.stack([ends, width - sizes], 1), tokens, [size, width])
        return tf.concat(
            [grid[:, :-1], tf.where(grid[:, -1:] > 0, grid[:, -1:], self.unknown + 1)], 1
        )

    def _best_columns(self, tokens: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
        """Viterbi: returns the last token of the best split up to each character.

        On a tie, the longer token wins.
        """
        lengths, order = tf.math.top_k(ragged.differences(bounds), tf.size(bounds) - 1)
        firsts, steps = tf.gather(bounds, order), tf.maximum(tf.reduce_max(lengths), 1)
        # Words are sorted longest first, so the words that reach a step are a prefix of them.
        reaching = tf.searchsorted(-lengths, -tf.range(steps))

        def step(place: tf.Tensor, totals: tf.Tensor, chosen: tf.TensorArray) -> list[tf.Tensor]:
            """`totals` is [words, sizes]: the best score up to where each token would begin."""
            at, totals = firsts[: reaching[place]] + place, totals[: reaching[place]]
            offers = totals + tf.gather(self.scores, tf.gather(tokens, at))
            chosen = chosen.write(place, tf.stack([at, tf.argmax(offers, 1, tf.int32)], 1))
            return [
                place + 1,
                tf.concat([totals[:, 1:], tf.reduce_max(offers, 1, True)], 1),
                chosen,
            ]

        totals = tf.zeros([tf.size(firsts), tf.shape(tokens)[1]], tf.float64)
        chosen = tf.TensorArray(tf.int32, steps, infer_shape=False, element_shape=[None, 2])
        *_, chosen = tf.while_loop(lambda place, *_: place < steps, step, [0, totals, chosen])
        at, columns = tf.unstack(chosen.concat(), 2, axis=1)
        return tf.math.unsorted_segment_sum(columns, at, tf.shape(tokens)[0])


def _trace_back(links: tf.Tensor, lasts: tf.Tensor) -> tf.Tensor:
    """Follows `links` from `lasts`, and returns all positions visited, in order.

    A link of -1 ends a chain. Each round doubles the length of the chains.
    """

    def double(_: tf.Tensor, links: tf.Tensor, visited: tf.Tensor) -> list[tf.Tensor]:
        (new,) = keep((reached := tf.gather(links, visited)) >= 0, reached)
        links = tf.gather(tf.concat([[-1], links], 0), links + 1)
        return [tf.size(new) > 0, links, tf.concat([visited, new], 0)]

    *_, visited = tf.while_loop(
        lambda grew, *_: grew, double, [True, links, lasts], [tf.TensorShape([]), FLAT, FLAT]
    )
    return ragged.where(marked(visited, tf.size(links)))


def _trie(pieces: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the edges of a trie, and for each node the id + 1 of the token that ends there.

    Edge i is parent × POINTS + point, and leads to node i + 1.
    """
    points = np.frombuffer("".join(pieces).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.array([*map(len, pieces)])
    firsts, nodes = np.cumsum(lengths) - lengths, np.zeros(len(pieces), np.int64)
    edges = np.zeros(0, np.int64)
    for depth in range(lengths.max()):
        going = lengths > depth
        new, which = np.unique(
            nodes[going] * POINTS + points[firsts[going] + depth], return_inverse=True
        )
        nodes[going], edges = len(edges) + 1 + which, np.append(edges, new)
    completed = np.zeros(len(edges) + 1, np.int32)
    completed[nodes] = np.array([*pieces.values()]) + 1
    return edges, completed
