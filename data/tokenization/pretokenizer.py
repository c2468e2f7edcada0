"""The tokenizer's first half: clean, lower-case, strip accents, split at spaces and punctuation.

Each remaining character keeps its offsets in the original text:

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
from .code_points import compose, decode, keep, look_up
from .tokenizer_settings import AddedToken


class Words(NamedTuple):
    """The words of a batch of texts. Offsets count characters from the start of each text."""

    text: tf.Tensor  # [words]
    word_splits: tf.Tensor  # [words + 1]: where each word's characters begin
    text_splits: tf.Tensor  # [texts + 1]: where each text's characters begin
    starts: tf.Tensor  # [characters]
    ends: tf.Tensor  # [characters]
    text_lengths: tf.Tensor  # [texts]: in characters of the original text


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
        self._raw_tokens = {t.content: (i, t) for i, t in numbered if not t.normalized}
        self._normalized_tokens = {
            text: (i, t) for i, t in numbered if t.normalized and (text := normalized(t.content))
        }
        self._has_added = bool(added)

    def __call__(self, texts: tf.Tensor) -> Words:
        # All texts become one array, with a space after each to separate them.
        bounds, points = decode(texts + " ")
        size = tf.size(points)
        starts = tf.range(size)

        def ends_a_text(places: tf.Tensor) -> tf.Tensor:
            return tf.gather(bounds, tf.searchsorted(bounds, places, side="right")) == places + 1

        if self._has_added:
            is_reserved = added_token_matching.is_stand_in(points)
            points = tf.where(is_reserved, added_token_matching.OTHER_PRIVATE, points)
        if self.composes:
            points, starts = compose(points, starts)
        if self._raw_tokens:
            points, firsts, _ = added_token_matching.replace_matches(
                points, ends_a_text(starts), self._raw_tokens
            )
            starts = tf.gather(starts, firsts)
        if self.do_lower_case:
            points = self._mark_final_sigmas(points)

        entries = look_up(self.tables, points)
        points, entries, starts = keep(
            entries & table.KIND != table.ACCENT, points, entries, starts
        )
        ends = tf.concat([starts, [size]], 0)[1:]
        visible = entries & table.KIND != table.CONTROL
        points, entries, starts, ends = keep(visible, points, entries, starts, ends)
        points, sources = self._replace(points, entries)

        starts, ends = tf.gather(starts, sources), tf.gather(ends, sources)

        kinds = look_up(self.tables, points) & table.KIND
        if self._normalized_tokens:
            spaced = tf.where(kinds == table.SPACE, ord(" "), points)
            points, firsts, lasts = added_token_matching.replace_matches(
                spaced, ends_a_text(starts), self._normalized_tokens
            )
            kinds, starts = tf.gather(kinds, firsts), tf.gather(starts, firsts)
            ends = tf.gather(ends, lasts)
        if self._has_added:
            kinds = tf.where(added_token_matching.is_stand_in(points), table.ALONE, kinds)
        after_letter = tf.pad(kinds, [[1, 0]], constant_values=table.SPACE)[:-1] == table.LETTER
        opens_word = ~(after_letter & (kinds == table.LETTER))
        points, starts, ends, opens_word = keep(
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

    def _replace(self, points: tf.Tensor, entries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the replaced characters and the source index of each. 한 becomes three."""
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
        """Replaces Σ by ς at the end of a word. No other lower case depends on the context."""

        def mark() -> tf.Tensor:
            entries = look_up(self.tables, points)
            places = tf.range(tf.size(points))
            places, seen, entries = keep(entries & table.TRANSPARENT == 0, places, points, entries)
            cased = tf.pad(entries & table.CASED != 0, [[1, 1]])
            (final,) = keep((seen == ord("Σ")) & cased[:-2] & ~cased[2:], places)
            return tf.tensor_scatter_nd_update(
                points, final[:, None], tf.zeros_like(final) + ord("ς")
            )

        return tf.cond(tf.reduce_any(points == ord("Σ")), mark, lambda: points)
