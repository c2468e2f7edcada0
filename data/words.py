"""The tokenizer's first half: clean, lower-case, strip accents, split at spaces and punctuation.

Each character that survives keeps its place in the text as it was given:

    text     C a f e ◌́ ,        characters   c a f e ,       words   cafe ,
                                starts       0 1 2 3 5
                                ends         1 2 3 5 6
"""

from typing import NamedTuple

import tensorflow as tf

from . import characters as table
from . import ragged


class Words(NamedTuple):
    """The words of a batch of texts. Offsets count characters from the start of each text."""

    text: tf.Tensor  # [words]
    word_splits: tf.Tensor  # [words + 1]: where each word's characters begin
    text_splits: tf.Tensor  # [texts + 1]: where each text's characters begin
    starts: tf.Tensor  # [characters]
    ends: tf.Tensor  # [characters]
    text_lengths: tf.Tensor  # [texts]: in characters, as given


class WordSplitter(tf.Module):
    def __init__(
        self,
        do_lower_case: bool,
        strip_accents: bool,
        normalize: bool = True,
        keep_underscores: bool = False,
    ) -> None:
        super().__init__()
        self.do_lower_case = do_lower_case
        self.composes = normalize and not strip_accents
        tables = table.character_tables(do_lower_case, strip_accents, keep_underscores)
        self.tables = [tf.constant(values) for values in tables]

    def __call__(self, texts: tf.Tensor) -> Words:
        # All texts become one array. The space after each keeps them from touching.
        bounds, points = tf.raw_ops.UnicodeDecode(
            input=texts + " ", input_encoding="UTF-8", Tsplits=tf.int32
        )
        size = tf.size(points)
        starts = tf.range(size)
        if self.composes:
            points, starts = _compose(points, starts)
        if self.do_lower_case:
            points = self._mark_final_sigmas(points)

        entries = self._look_up(points)
        points, entries, starts = _keep(
            entries & table.KIND != table.ACCENT, points, entries, starts
        )
        ends = tf.concat([starts, [size]], 0)[1:]
        visible = entries & table.KIND != table.CONTROL
        points, entries, starts, ends = _keep(visible, points, entries, starts, ends)
        points, sources = self._replace(points, entries)

        kinds = self._look_up(points) & table.KIND
        after_letter = tf.pad(kinds, [[1, 0]], constant_values=table.SPACE)[:-1] == table.LETTER
        opens_word = ~(after_letter & (kinds == table.LETTER))
        points, sources, opens_word = _keep(kinds != table.SPACE, points, sources, opens_word)
        word_splits = tf.concat([ragged.where(opens_word), [tf.size(points)]], 0)

        starts, ends = tf.gather(starts, sources), tf.gather(ends, sources)
        text_splits = tf.searchsorted(starts, bounds)
        origins = tf.gather(bounds, ragged.row_of_each(ragged.differences(text_splits)))
        text = tf.raw_ops.UnicodeEncode(
            input_values=points, input_splits=word_splits, output_encoding="UTF-8"
        )
        lengths = ragged.differences(bounds) - 1
        return Words(text, word_splits, text_splits, starts - origins, ends - origins, lengths)

    def _look_up(self, points: tf.Tensor) -> tf.Tensor:
        block_starts, entries, _ = self.tables
        block = tf.gather(block_starts, tf.bitwise.right_shift(points, table.BLOCK_BITS))
        return tf.gather(entries, block + (points & (1 << table.BLOCK_BITS) - 1))

    def _replace(self, points: tf.Tensor, entries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The new characters, and which old one each came from. 한 becomes three."""
        replacements = self.tables[2]
        width = replacements.shape[1]
        if width == 1 and replacements.shape[0] == 1:
            return points, tf.range(tf.size(points))
        rows = tf.bitwise.right_shift(entries, table.REPLACEMENT_SHIFT)
        grid = tf.gather(replacements, rows)  # [characters, width]
        grid += tf.where(rows == 0, points, 0)[:, None] * tf.one_hot(0, width, dtype=tf.int32)
        flat = tf.reshape(grid, [-1])
        used = ragged.where(flat != 0)
        return tf.gather(flat, used), used // width

    def _mark_final_sigmas(self, points: tf.Tensor) -> tf.Tensor:
        """Σ is the one letter whose lower case depends on its neighbours: ς ends a word."""

        def mark() -> tf.Tensor:
            entries = self._look_up(points)
            places = tf.range(tf.size(points))
            places, seen, entries = _keep(entries & table.TRANSPARENT == 0, places, points, entries)
            cased = tf.pad(entries & table.CASED != 0, [[1, 1]])
            (final,) = _keep((seen == ord("Σ")) & cased[:-2] & ~cased[2:], places)
            return tf.tensor_scatter_nd_update(
                points, final[:, None], tf.zeros_like(final) + ord("ς")
            )

        return tf.cond(tf.reduce_any(points == ord("Σ")), mark, lambda: points)


def _compose(points: tf.Tensor, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins Latin letters to the marks after them, as NFC does: a mark a round, three at most."""
    keys, composed = map(tf.constant, table.compositions())

    def is_mark(values: tf.Tensor) -> tf.Tensor:
        return (values >= table.MARKS.start) & (values < table.MARKS.stop)

    def one_round(points: tf.Tensor, starts: tf.Tensor) -> list[tf.Tensor]:
        letters = ragged.where(is_mark(points[1:]))
        key = tf.gather(points, letters) * 1024 + tf.gather(points, letters + 1)
        row = tf.minimum(tf.searchsorted(keys, key), tf.size(keys) - 1)
        letters, row = _keep(tf.gather(keys, row) == key, letters, row)
        points = tf.tensor_scatter_nd_update(points, letters[:, None], tf.gather(composed, row))
        absorbed = tf.scatter_nd(letters[:, None] + 1, tf.ones_like(letters), tf.shape(points))
        return _keep(absorbed == 0, points, starts)

    points, starts = tf.while_loop(
        lambda points, _: tf.reduce_any(is_mark(points)),
        one_round,
        [points, starts],
        shape_invariants=[tf.TensorShape([None])] * 2,
        maximum_iterations=3,
    )
    return points, starts


def _keep(condition: tf.Tensor, *arrays: tf.Tensor) -> list[tf.Tensor]:
    kept = ragged.where(condition)
    return [tf.gather(array, kept) for array in arrays]
