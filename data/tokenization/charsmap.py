"""SentencePiece's normalization table, applied as the `tokenizers` library applies it.

The result is close to NFKC, except that a grapheme under 6 bytes is replaced as a whole if it
starts with a key of the table:

    x ² ,   →   x 2 ,            ² ◌́ ,   →   2 ,
"""

import base64
import functools

import numpy as np
import tensorflow as tf

from ..io import ragged
from . import code_points
from .code_points import BREAK, Characters, before

SHORT = 5  # bytes, which is at most three characters
# A character's role in a grapheme. The omitted Unicode rules only affect longer graphemes.
BASE, MARK, PREFIX, CONTROL = range(4)
GRAPHEMES = {
    MARK: r"\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}",
    PREFIX: r"\p{GCB=Prepend}",
    CONTROL: r"\p{GCB=Control}\r\n",
}
KIND_BITS, POINT_BITS = 2, 21
SAME, DROPPED = 0, 1  # the first two rows of replacements


@functools.lru_cache(4)
def read(charsmap: str) -> dict[str, str]:
    """Returns the replacement for each short key that has no other key as a prefix.

    The stored table is the size of a trie, the trie as a Darts double array, and the replacements.
    """
    content = base64.b64decode(charsmap)
    size = 4 + int.from_bytes(content[:4], "little")
    units, texts = np.frombuffer(content, "<u4", size // 4 - 1, 4).astype(np.int64), content[size:]
    offsets = units >> 10 << ((units & 512) >> 6)
    labels, replacements = np.arange(1, 256), {}
    keys, nodes = np.zeros((1, 0), np.uint8), offsets[:1]
    for _ in range(SHORT):
        children = nodes[:, None] ^ labels
        parent, label = np.nonzero(units.take(children, mode="clip") & 0x800000FF == labels)
        keys = np.column_stack([keys[parent], labels[label].astype(np.uint8)])
        children = children[parent, label]
        nodes, is_leaf = children ^ offsets[children], units[children] & 256 > 0
        for key, start in zip(keys[is_leaf], units[nodes[is_leaf]] & 0x7FFFFFFF, strict=True):
            replacements[key.tobytes().decode()] = texts[start : texts.index(0, start)].decode()
        keys, nodes = keys[~is_leaf], nodes[~is_leaf]
    return replacements


class Normalizer:
    def __init__(self, charsmap: str) -> None:
        self.replacements = read(charsmap)
        entries, longer = code_points.classes(GRAPHEMES), {-1: SAME}
        for row, key in enumerate(self.replacements, DROPPED + 1):
            if len(key) == 1:
                entries[ord(key)] |= row << KIND_BITS
            elif len(key) <= 3:
                longer[sum(ord(c) << POINT_BITS * i for i, c in enumerate(key))] = row
        self.entry_of = code_points.Table(entries, CONTROL)
        self.keys = tf.constant(sorted(longer), tf.int64)
        self.rows = tf.constant([longer[k] for k in sorted(longer)])
        texts = ["\0", "", *self.replacements.values()]
        self.points = tf.constant([*map(ord, "".join(texts))])
        self.splits = ragged.splits(tf.constant([*map(len, texts)]))

    def of(self, text: str) -> str:
        return "".join(self.replacements.get(character, character) for character in text)

    def __call__(self, text: Characters) -> Characters:
        entries = self.entry_of(text.points)
        rows, text = self._by_graphemes(text, entries)
        sizes = tf.gather(ragged.differences(self.splits), rows)
        sources = ragged.row_of_each(sizes)
        within = tf.range(tf.size(sources)) - tf.gather(ragged.splits(sizes), sources)
        rows, text = tf.gather(rows, sources), text.take(sources)
        replaced = tf.gather(self.points, tf.gather(self.splits, rows) + within)
        return text._replace(points=tf.where(rows == SAME, text.points, replaced))

    def _by_graphemes(self, text: Characters, entries: tf.Tensor) -> tuple[tf.Tensor, Characters]:
        """Returns each character's replacement row, and the text with updated end offsets.

        The first character of a replaced grapheme represents the whole grapheme.
        """
        points, rows = text.points, tf.bitwise.right_shift(entries, KIND_BITS)
        kinds = entries & (1 << KIND_BITS) - 1
        previous = before(kinds, CONTROL)
        joins = ((kinds == MARK) & (previous != CONTROL)) | (
            (previous == PREFIX) & (kinds != CONTROL)
        )
        joins |= (points == ord("\n")) & (before(points, 0) == ord("\r"))

        firsts = ragged.where(~joins & code_points.after(joins, False))
        places = firsts[:, None] + tf.range(4)  # [graphemes, 4]
        is_inside = tf.gather(tf.pad(joins, [[0, 3]]), places) | (tf.range(4) == 0)
        inside = tf.math.cumprod(tf.cast(is_inside, tf.int32), 1)
        grapheme = tf.gather(tf.pad(points, [[0, 3]], constant_values=BREAK), places) * inside
        extra = tf.reduce_sum(tf.cast(grapheme[:, :, None] >= [0x80, 0x800, 0x10000], tf.int32), 2)
        whole = tf.gather(rows, firsts)
        prefixes = tf.cumsum(
            tf.cast(grapheme[:, :3], tf.int64) * 2 ** (POINT_BITS * np.arange(3)), 1
        )
        for key in (prefixes[:, 1], prefixes[:, 2]):
            place = tf.searchsorted(self.keys, key, side="right") - 1
            is_key = (whole == SAME) & (tf.gather(self.keys, place) == key)
            whole = tf.where(is_key, tf.gather(self.rows, place), whole)

        is_replaced = (tf.reduce_sum(inside + extra, 1) <= SHORT) & (whole != SAME)
        firsts, sizes, whole = code_points.keep(
            is_replaced, firsts, tf.reduce_sum(inside, 1), whole
        )
        absorbed = ragged.ranges(firsts + 1, sizes - 1)
        rows = tf.tensor_scatter_nd_update(
            rows, absorbed[:, None], tf.zeros_like(absorbed) + DROPPED
        )
        rows = tf.tensor_scatter_nd_update(rows, firsts[:, None], whole)
        ends = tf.gather(text.ends, firsts + sizes - 1)
        return rows, text._replace(
            ends=tf.tensor_scatter_nd_update(text.ends, firsts[:, None], ends)
        )
