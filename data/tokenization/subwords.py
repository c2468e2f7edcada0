"""The steps that BPE and Unigram share: from texts to words, and from words' pieces to tokens."""

import tensorflow as tf

from ..io import ragged
from . import added_token_matching, charsmap, code_points, word_splitting
from .bpe import BytePairs
from .code_points import BREAK, Characters, after, before
from .schemes import BYTES, LETTERS, NFC, SPACE_LETTER, UNIGRAM, WORD_MARK
from .unigram import Unigram
from .vocabulary import Vocabulary

MAX_RUN = 2000  # characters. A longer word is cut, so that time grows no faster than the text.


class Subwords(tf.Module):
    def __init__(self, vocabulary: Vocabulary, normalize: bool = True) -> None:
        super().__init__()
        scheme = vocabulary.scheme
        assert scheme
        self.vocabulary, self.composes = vocabulary, normalize
        self.normalizer = (
            charsmap.Normalizer(scheme.charsmap) if scheme.charsmap not in ("", NFC) else None
        )
        self.kind_of = word_splitting.kinds_for(scheme)
        self.model = Unigram(vocabulary) if scheme.kind == UNIGRAM else BytePairs(vocabulary)
        self.spaces = None  # at the start and at the end of each token, which its offsets leave out
        if space := {BYTES: SPACE_LETTER, LETTERS: WORD_MARK}.get(scheme.kind):
            strips = (str.lstrip, str.rstrip)
            sizes = [[len(t) - len(strip(t, space)) for t in vocabulary.tokens] for strip in strips]
            self.spaces = tf.constant(sizes)

    def __call__(self, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The ids, starts and ends of all tokens, and how many each text has."""
        bounds, points = code_points.decode(texts + " ")
        text, word_starts = self._words(points, bounds)
        ids, firsts, lasts = self._pieces(text.points, word_starts)

        starts, ends = tf.gather(text.starts, firsts), tf.gather(text.ends, lasts)
        counts = ragged.differences(tf.searchsorted(starts, bounds))
        if self.spaces is not None:
            leading, trailing = (tf.gather(self.spaces[side], ids) for side in (0, 1))
            inner = tf.gather(text.starts, tf.minimum(firsts + leading, lasts))
            starts = tf.where(firsts + leading > lasts, ends, inner)
            ends = tf.maximum(ends - trailing, starts)
        origins = tf.gather(bounds, ragged.row_of_each(counts))
        return ids, starts - origins, ends - origins, counts

    def _words(self, points: tf.Tensor, bounds: tf.Tensor) -> tuple[Characters, tf.Tensor]:
        """The characters that are kept, and the first of each word."""
        scheme = self.vocabulary.scheme
        assert scheme
        starts = tf.range(tf.size(points))
        if scheme.charsmap == NFC:
            points, starts = code_points.to_nfc(points, starts)
        elif self.composes:
            points, starts = code_points.compose(points, starts)
        breaks = tf.searchsorted(starts, bounds[1:] - 1)
        points = tf.tensor_scatter_nd_update(points, breaks[:, None], tf.zeros_like(breaks) + BREAK)
        text = self._with_added(
            Characters(points, starts, after(starts, bounds[-1])), normalized=False
        )
        text = self._with_added(self.normalizer(text) if self.normalizer else text, normalized=True)
        text, opens = word_splitting.SPLITTERS[scheme.kind](text, self.kind_of, scheme)

        space = ord(WORD_MARK if scheme.kind == LETTERS else " ")
        begins = tf.where(text.points == space, text.ends, text.starts)  # after a leading space
        word = tf.cumsum(tf.cast(opens, tf.int32)) - 1
        part = (
            tf.maximum(text.starts - tf.gather(code_points.keep(opens, begins)[0], word), 0)
            // MAX_RUN
        )
        return text, ragged.where(opens | (part != before(part, 0)))

    def _with_added(self, text: Characters, normalized: bool) -> Characters:
        """Each of those added tokens becomes one point beyond BREAK."""
        spell = self.normalizer.of if normalized and self.normalizer else str
        first = BREAK + 1 - added_token_matching.FIRST_STAND_IN
        tokens = {
            spell(token.content): (first + self.vocabulary.ids[token.content], token)
            for token in self.vocabulary.added
            if token.normalized == normalized and spell(token.content)
        }
        if not tokens:
            return text
        points, firsts, lasts = added_token_matching.replace_matches(
            text.points, text.points >= BREAK, tokens
        )
        return Characters(points, tf.gather(text.starts, firsts), tf.gather(text.ends, lasts))

    def _pieces(self, points: tf.Tensor, word_starts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Most words repeat. So only the distinct ones are split, and their pieces are copied."""
        words = tf.raw_ops.UnicodeEncode(
            input_values=tf.where(points > BREAK, ord("a"), points),  # which is always one piece
            input_splits=tf.concat([word_starts, [tf.size(points)]], 0),
            output_encoding="UTF-8",
        )
        distinct, which = tf.unique(words)
        ids, firsts, lasts = self.model(distinct)
        bounds = ragged.splits(tf.strings.length(distinct, unit="UTF8_CHAR"))
        splits = tf.searchsorted(firsts, bounds)

        counts = tf.gather(ragged.differences(splits), which)  # [words]
        copied = ragged.ranges(tf.gather(splits, which), counts)  # [tokens]
        shifts = tf.gather(word_starts - tf.gather(bounds, which), ragged.row_of_each(counts))
        firsts, lasts = tf.gather(firsts, copied) + shifts, tf.gather(lasts, copied) + shifts
        added = tf.gather(points, firsts) - BREAK - 1
        return tf.where(added >= 0, added, tf.gather(ids, copied)), firsts, lasts
