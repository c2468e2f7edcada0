"""Finding a checkpoint's added tokens in an array of code points, before words are split.

Each match becomes one private-use character, which is a word by itself and an entry of WordPiece's
table:

    text     a [ E 1 ] b        points   a ① b        firsts   0 1 5        lasts   0 4 5
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..io import ragged
from .tokenizer_settings import AddedToken

FIRST_STAND_IN, OTHER_PRIVATE = 0x100000, 0x10FFFD  # Unicode's last plane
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
    """The new points, and the first and last old point of each.

    `tokens` has each one's index, by the text to look for. No match covers a `blocked` point. The
    leftmost match wins, and of those the longest.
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
    """Walks a trie of the texts from every point at once. A negative point matches nothing."""
    nodes: dict[int, int] = {}  # by edge: parent × CODE_POINTS + point. The root is 0.
    spelled: dict[int, int] = {}  # the text that a node completes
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
        going = ragged.where(tf.gather(keys, edge) == key)
        active, edge = tf.gather(active, going), tf.gather(edge, going)
        whole = ragged.where(tf.gather(completed, edge) >= 0)
        found = tf.gather(completed, tf.gather(edge, whole))
        best = tf.tensor_scatter_nd_update(best, tf.gather(active, whole)[:, None], found)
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
    """The first match, the first that begins after its end, and so on. Each round doubles them."""
    count = tf.size(starts)
    _, chain = tf.while_loop(
        lambda _, chain: chain[-1] < count,
        lambda jump, chain: [tf.gather(jump, jump), tf.concat([chain, tf.gather(jump, chain)], 0)],
        [tf.concat([tf.searchsorted(starts, ends), [count]], 0), tf.constant([0])],
        shape_invariants=[tf.TensorShape([None])] * 2,
    )
    return tf.gather(chain, ragged.where(chain < count))
