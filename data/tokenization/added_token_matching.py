"""Finds a checkpoint's added tokens in an array of code points, before words are split.

Each match is replaced by one private-use character, its stand-in. A stand-in is a word by itself
and has an entry in the WordPiece table:

    text     a [ E 1 ] b        points   a ① b        firsts   0 1 5        lasts   0 4 5
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..io import ragged
from .tokenizer_settings import AddedToken

FIRST_STAND_IN, OTHER_PRIVATE = 0x100000, 0x10FFFD  # in Unicode's last plane
MOST_TOKENS = OTHER_PRIVATE - FIRST_STAND_IN
WORD_CHARACTER = r"[\pL\pN\pM\p{Pc}]"
CODE_POINTS = 0x110000


def stand_in(index: int) -> str:
    return chr(FIRST_STAND_IN + index)


def is_stand_in(points: tf.Tensor) -> tf.Tensor:
    return (points >= FIRST_STAND_IN) & (points < OTHER_PRIVATE)


def replace_matches(
    points: tf.Tensor, blocked: tf.Tensor, tokens: Mapping[str, tuple[int, AddedToken]]
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Replaces each match by its stand-in. The leftmost match wins, then the longest.

    Args:
        points: the code points to search.
        blocked: the points that no match may cover.
        tokens: maps the text to search for to the token's index and the token.

    Returns:
        The new points, and for each the index of the first and the last old point that it covers.
    """
    size = tf.size(points)
    starts, ends, which = _longest_matches(tf.where(blocked, -1, points), list(tokens))
    kept = _left_to_right(starts, ends)
    starts, ends, which = (tf.gather(values, kept) for values in (starts, ends, which))

    around = tf.gather(tf.pad(points, [[1, 1]], constant_values=ord(" ")), [starts, ends + 1])
    neighbours = tf.strings.unicode_encode(tf.reshape(around, [-1, 1]), "UTF-8")
    in_word = tf.reshape(tf.strings.regex_full_match(neighbours, WORD_CHARACTER), [2, -1])
    stands_alone = tf.gather([token.single_word for _, token in tokens.values()], which)
    kept = ragged.where(~(stands_alone & tf.reduce_any(in_word, 0)))
    starts, ends, which = (tf.gather(values, kept) for values in (starts, ends, which))

    stand_ins = tf.gather([FIRST_STAND_IN + index for index, _ in tokens.values()], which)
    points = tf.tensor_scatter_nd_update(points, starts[:, None], stand_ins)
    inside = ragged.ranges(starts + 1, ends - starts - 1)
    firsts = ragged.where(tf.math.unsorted_segment_sum(tf.ones_like(inside), inside, size) == 0)
    return tf.gather(points, firsts), firsts, tf.concat([firsts, [size]], 0)[1:] - 1


def _longest_matches(points: tf.Tensor, texts: list[str]) -> tuple[tf.Tensor, ...]:
    """Returns the start, end and text index of the longest match at each point that has one.

    Walks a trie of the texts from every point at once. A negative point matches nothing.
    """
    nodes: dict[int, int] = {}  # edge (parent × CODE_POINTS + point) -> child. The root is 0.
    spelled: dict[int, int] = {}  # node -> the index of the text that ends there
    for index, text in enumerate(texts):
        node = 0
        for character in text:
            node = nodes.setdefault(node * CODE_POINTS + ord(character), len(nodes) + 1)
        spelled[node] = index
    edges = sorted(nodes)
    keys, children = tf.constant(edges, tf.int64), tf.constant([nodes[e] for e in edges], tf.int64)
    completed = tf.constant([spelled.get(nodes[edge], -1) for edge in edges])
    padded = tf.cast(tf.pad(points, [[0, 1]], constant_values=-1), tf.int64)

    def step(depth: tf.Tensor, active: tf.Tensor, node: tf.Tensor, best: tf.Tensor) -> list[Any]:
        key = node * CODE_POINTS + tf.gather(padded, active + depth)
        edge = tf.minimum(tf.searchsorted(keys, key), len(edges) - 1)
        continuing = ragged.where(tf.gather(keys, edge) == key)
        active, edge = tf.gather(active, continuing), tf.gather(edge, continuing)
        complete = ragged.where(tf.gather(completed, edge) >= 0)
        matched = tf.gather(completed, tf.gather(edge, complete))
        best = tf.tensor_scatter_nd_update(best, tf.gather(active, complete)[:, None], matched)
        return [depth + 1, active, tf.gather(children, edge), best]

    *_, best = tf.while_loop(
        lambda _, active, *__: tf.size(active) > 0,
        step,
        [0, tf.range(tf.size(points)), tf.zeros_like(points, tf.int64), tf.zeros_like(points) - 1],
        shape_invariants=[tf.TensorShape([]), *[tf.TensorShape([None])] * 3],
    )
    starts = ragged.where(best >= 0)
    which = tf.gather(best, starts)
    return starts, starts + tf.gather([*map(len, texts)], which), which


def _left_to_right(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Selects the first match, the first one that starts after its end, and so on.

    Each round doubles the length of the chain.
    """
    count = tf.size(starts)
    _, chain = tf.while_loop(
        lambda _, chain: chain[-1] < count,
        lambda jump, chain: [tf.gather(jump, jump), tf.concat([chain, tf.gather(jump, chain)], 0)],
        [tf.concat([tf.searchsorted(starts, ends), [count]], 0), tf.constant([0])],
        shape_invariants=[tf.TensorShape([None])] * 2,
    )
    return tf.gather(chain, ragged.where(chain < count))
