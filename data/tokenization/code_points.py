"""A batch of texts as one array of code points, with the original offset of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
import tensorflow as tf

from ..io import ragged
from . import characters as table

# Ends each text. A larger point encodes the added token with id point - BREAK - 1.
BREAK = 0x110000


class Characters(NamedTuple):
    """Point i came from characters starts[i]:ends[i] of the concatenated texts."""

    points: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor

    def take(self, places: tf.Tensor) -> "Characters":
        return Characters(*(tf.gather(values, places) for values in self))

    def with_before(self, wanted: tf.Tensor, point: int) -> tuple["Characters", tf.Tensor]:
        """Inserts `point` before each wanted character, with that character's offsets.

        Also returns a mask of the inserted characters.
        """
        places = ragged.where(wanted)
        places += tf.range(tf.size(places))
        is_new = marked(places, tf.size(wanted) + tf.size(places))
        grown = self.take(tf.cumsum(tf.cast(~is_new, tf.int32), exclusive=True))
        return grown._replace(points=tf.where(is_new, point, grown.points)), is_new


class Table:
    """Maps each code point to an integer. All points from BREAK on map to `beyond`."""

    def __init__(self, entries: np.ndarray, beyond: int) -> None:
        whole = np.append(entries, [beyond] * 2**table.BLOCK_BITS).astype(np.int32)
        self.blocks = [*map(tf.constant, table.in_blocks(whole))]

    def __call__(self, points: tf.Tensor) -> tf.Tensor:
        return look_up(self.blocks, tf.minimum(points, BREAK))


def classes(patterns: dict[int, str]) -> np.ndarray:
    """Returns, for each code point, the key of the last pattern that matches it, or 0."""
    every = np.arange(BREAK, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    kinds = np.zeros(BREAK, np.int32)
    for kind, pattern in patterns.items():
        for match in regex.finditer(f"[{pattern}]+", every):
            kinds[match.start() : match.end()] = kind
    return kinds


def decode(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the text boundaries and the code points."""
    return tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)


def look_up(blocks: Sequence[tf.Tensor], points: tf.Tensor) -> tf.Tensor:
    block = tf.gather(blocks[0], tf.bitwise.right_shift(points, table.BLOCK_BITS))
    return tf.gather(blocks[1], block + (points & (1 << table.BLOCK_BITS) - 1))


def marked(places: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """[0, 2], 4 → [T, F, T, F]"""
    return tf.math.unsorted_segment_sum(tf.ones_like(places), places, size) > 0


def before(values: tf.Tensor, first: int | bool) -> tf.Tensor:
    """[7, 8, 9], 0 → [0, 7, 8]"""
    return tf.concat([[first], values], 0)[:-1]


def after(values: tf.Tensor, last: int | bool | tf.Tensor) -> tf.Tensor:
    """[7, 8, 9], 0 → [8, 9, 0]"""
    return tf.concat([values, [last]], 0)[1:]


def compose(points: tf.Tensor, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Composes letters with the marks after them, as NFC does: one mark a round, up to three."""
    marks, classes, keys, composed = map(tf.constant, table.composition_tables())

    def find(sorted_values: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row = tf.minimum(tf.searchsorted(sorted_values, values), tf.size(sorted_values) - 1)
        return tf.gather(sorted_values, row) == values, row

    def one_round(_: tf.Tensor, points: tf.Tensor, starts: tf.Tensor) -> list[tf.Tensor]:
        places = ragged.where(points[1:] >= table.MARKS.start) + 1
        is_mark, mark = find(marks, tf.gather(points, places))
        places, mark = keep(is_mark, places, mark)  # [marks]
        mark_class = tf.gather(classes, mark)
        # A mark composes across marks of a lower class, as Arabic's hamza does across a vowel.
        previous_class = tf.gather(
            tf.scatter_nd(places[:, None] + 1, mark_class, tf.shape(points) + 1), places
        )
        run = tf.cumsum(tf.cast(previous_class == 0, tf.int32)) - 1
        letters = tf.gather(keep(previous_class == 0, places)[0], run) - 1
        joins, row = find(keys, tf.gather(points, letters) * tf.size(marks) + mark)
        places, letters, row = keep(
            joins & ((previous_class == 0) | (previous_class < mark_class)), places, letters, row
        )
        is_first = letters != tf.pad(letters, [[1, 0]], constant_values=-1)[:-1]
        places, letters, row = keep(is_first, places, letters, row)

        points = tf.tensor_scatter_nd_update(points, letters[:, None], tf.gather(composed, row))
        absorbed = tf.scatter_nd(places[:, None], tf.ones_like(places), tf.shape(points))
        return [tf.size(places) > 0, *keep(absorbed == 0, points, starts)]

    _, points, starts = tf.while_loop(
        lambda changed, *_: changed,
        one_round,
        [tf.reduce_any(points >= table.MARKS.start), points, starts],
        shape_invariants=[tf.TensorShape([]), *[tf.TensorShape([None])] * 2],
        maximum_iterations=3,
    )
    return points, starts


def to_nfc(points: tf.Tensor, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies full NFC.

    Unlike `compose`, this also replaces singletons such as the Ohm sign, and reorders marks.
    """
    entries, rows = table.decomposition_tables()
    entry_of = Table(entries, 0)

    def decomposed() -> tuple[tf.Tensor, tf.Tensor]:
        row = entry_of(points) // 512
        whole = tf.pad(tf.where(row == 0, points + 1, 0)[:, None], [[0, 0], [0, rows.shape[1] - 1]])
        grid = tf.reshape(tf.gather(np.where(rows > 0, rows + 1, 0), row) + whole, [-1])
        used = ragged.where(grid > 0)
        parts = tf.gather(grid, used) - 1
        classes = entry_of(parts) & 255
        keys = tf.cumsum(tf.cast(classes == 0, tf.int64)) * 256 + tf.cast(classes, tf.int64)
        order = tf.argsort(keys, stable=True)
        return tf.gather(parts, order), tf.gather(starts, tf.gather(used, order) // rows.shape[1])

    is_plain = tf.reduce_all(entry_of(points) & 511 == 0)
    joined, places = compose(*tf.cond(is_plain, lambda: (points, starts), decomposed))
    return joined, tf.sort(places)  # keeps the offsets in ascending order


def keep(condition: tf.Tensor, *arrays: tf.Tensor) -> list[tf.Tensor]:
    kept = ragged.where(condition)
    return [tf.gather(array, kept) for array in arrays]
