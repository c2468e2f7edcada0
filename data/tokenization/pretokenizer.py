"""The tokenizer's first half: clean, lower-case, strip accents, split at spaces and punctuation.

Each character that survives keeps its place in the text as it was given:

    text     C a f e ◌́ ,        characters   c a f e ,       words   cafe ,
                                starts       0 1 2 3 5
                                ends         1 2 3 5 6
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from ..io import ragged
from . import added_token_matching
from . import characters as table
from .tokenizer_settings import AddedToken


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
        split_cjk: bool = True,
        added: Sequence[AddedToken] = (),
    ) -> None:
        super().__init__()
        self.do_lower_case = do_lower_case
        self.composes = normalize and not strip_accents
        tables = table.character_tables(do_lower_case, strip_accents, keep_underscores, split_cjk)
        self.tables = [tf.constant(values) for values in tables]

        def normalized(text: str) -> str:
            text = text.lower() if do_lower_case else text
            return table.without_accents(text) if strip_accents else text

        numbered = list(enumerate(added))
        self._found_as_typed = {t.content: (i, t) for i, t in numbered if not t.normalized}
        self._found_normalized = {
            text: (i, t) for i, t in numbered if t.normalized and (text := normalized(t.content))
        }
        self._has_added = bool(added)

    def __call__(self, texts: tf.Tensor) -> Words:
        # All texts become one array. The space after each keeps them from touching.
        bounds, points = tf.raw_ops.UnicodeDecode(
            input=texts + " ", input_encoding="UTF-8", Tsplits=tf.int32
        )
        size = tf.size(points)
        starts = tf.range(size)

        def ends_a_text(places: tf.Tensor) -> tf.Tensor:
            return tf.gather(bounds, tf.searchsorted(bounds, places, side="right")) == places + 1

        if self._has_added:
            is_taken = added_token_matching.is_stand_in(points)
            points = tf.where(is_taken, added_token_matching.OTHER_PRIVATE, points)
        if self.composes:
            points, starts = _compose(points, starts)
        if self._found_as_typed:
            points, firsts, _ = added_token_matching.replace_matches(
                points, ends_a_text(starts), self._found_as_typed
            )
            starts = tf.gather(starts, firsts)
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

        starts, ends = tf.gather(starts, sources), tf.gather(ends, sources)

        kinds = self._look_up(points) & table.KIND
        if self._found_normalized:
            spaced = tf.where(kinds == table.SPACE, ord(" "), points)
            points, firsts, lasts = added_token_matching.replace_matches(
                spaced, ends_a_text(starts), self._found_normalized
            )
            kinds, starts = tf.gather(kinds, firsts), tf.gather(starts, firsts)
            ends = tf.gather(ends, lasts)
        if self._has_added:
            kinds = tf.where(added_token_matching.is_stand_in(points), table.ALONE, kinds)
        after_letter = tf.pad(kinds, [[1, 0]], constant_values=table.SPACE)[:-1] == table.LETTER
        opens_word = ~(after_letter & (kinds == table.LETTER))
        points, starts, ends, opens_word = _keep(
            kinds != table.SPACE, points, starts, ends, opens_word
        )
        word_splits = tf.concat([ragged.where(opens_word), [tf.size(points)]], 0)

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
    """Joins letters to the marks after them, as NFC does: a mark a round, three at most."""
    marks, classes, keys, composed = map(tf.constant, table.composition_tables())

    def find(sorted_values: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row = tf.minimum(tf.searchsorted(sorted_values, values), tf.size(sorted_values) - 1)
        return tf.gather(sorted_values, row) == values, row

    def one_round(_: tf.Tensor, points: tf.Tensor, starts: tf.Tensor) -> list[tf.Tensor]:
        places = ragged.where(points[1:] >= table.MARKS.start) + 1
        is_mark, mark = find(marks, tf.gather(points, places))
        places, mark = _keep(is_mark, places, mark)  # [marks]
        own = tf.gather(classes, mark)
        # A mark reaches its letter past marks of a lower class, as Arabic's hamza does a vowel.
        before = tf.gather(tf.scatter_nd(places[:, None] + 1, own, tf.shape(points) + 1), places)
        run = tf.cumsum(tf.cast(before == 0, tf.int32)) - 1
        letters = tf.gather(_keep(before == 0, places)[0], run) - 1
        joins, row = find(keys, tf.gather(points, letters) * tf.size(marks) + mark)
        places, letters, row = _keep(joins & ((before == 0) | (before < own)), places, letters, row)
        is_first = letters != tf.pad(letters, [[1, 0]], constant_values=-1)[:-1]
        places, letters, row = _keep(is_first, places, letters, row)

        points = tf.tensor_scatter_nd_update(points, letters[:, None], tf.gather(composed, row))
        absorbed = tf.scatter_nd(places[:, None], tf.ones_like(places), tf.shape(points))
        return [tf.size(places) > 0, *_keep(absorbed == 0, points, starts)]

    _, points, starts = tf.while_loop(
        lambda changed, *_: changed,
        one_round,
        [tf.reduce_any(points >= table.MARKS.start), points, starts],
        shape_invariants=[tf.TensorShape([]), *[tf.TensorShape([None])] * 2],
        maximum_iterations=3,
    )
    return points, starts


def _keep(condition: tf.Tensor, *arrays: tf.Tensor) -> list[tf.Tensor]:
    kept = ragged.where(condition)
    return [tf.gather(array, kept) for array in arrays]
