"""The steps that BPE and Unigram share: split texts into words, and words into tokens.

No token spans two words. Each scheme has its own rule for where a word starts:

    text      It's  ok!
    BYTES     It | 's | · | ·ok | !         (· is a space)
    UNIGRAM   ▁It's | ▁ok!
    LETTERS   ▁It's | ▁ | ▁ok!
    WORDS     It's | ok!
"""

import functools

import numpy as np
import tensorflow as tf

from ..io import ragged
from . import added_token_matching, charsmap, code_points
from .bpe import BytePairs
from .code_points import BREAK, Characters, after, before, marked
from .schemes import BYTES, LETTERS, NFC, SPACE_LETTER, UNIGRAM, WORD_MARK, WORDS, Scheme
from .unigram import Unigram
from .vocabulary import Vocabulary

MAX_RUN = 2000  # characters. Longer words are cut, which keeps the time linear in the text.
OTHER, LETTER, NUMBER, SPACE, EDGE = range(5)  # an EDGE is a BREAK or an added token
CONTRACTIONS = ("s", "t", "m", "d", "re", "ve", "ll")
Split = tuple[Characters, tf.Tensor]  # the characters that are kept, and which of them start a word


class Subwords(tf.Module):
    def __init__(self, vocabulary: Vocabulary, normalize: bool = True) -> None:
        super().__init__()
        scheme = vocabulary.scheme
        assert scheme
        self.vocabulary, self.composes = vocabulary, normalize
        self.normalizer = (
            charsmap.Normalizer(scheme.charsmap) if scheme.charsmap not in ("", NFC) else None
        )
        self.kind_of = code_points.Table(_kinds(scheme.kind == WORDS), EDGE)
        self.model = Unigram(vocabulary) if scheme.kind == UNIGRAM else BytePairs(vocabulary)
        # The number of leading and trailing spaces of each token, which its offsets exclude.
        self.spaces = None
        if space := {BYTES: SPACE_LETTER, LETTERS: WORD_MARK}.get(scheme.kind):
            strips = (str.lstrip, str.rstrip)
            sizes = [[len(t) - len(strip(t, space)) for t in vocabulary.tokens] for strip in strips]
            self.spaces = tf.constant(sizes)

    def __call__(self, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Returns the ids, starts and ends of all tokens, and the number of tokens in each text."""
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
        """Returns the characters that are kept, and the index at which each word starts."""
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
        text, opens = SPLITTERS[scheme.kind](text, self.kind_of, scheme)

        space = ord(WORD_MARK if scheme.kind == LETTERS else " ")
        begins = tf.where(text.points == space, text.ends, text.starts)  # after a leading space
        word = tf.cumsum(tf.cast(opens, tf.int32)) - 1
        part = (
            tf.maximum(text.starts - tf.gather(code_points.keep(opens, begins)[0], word), 0)
            // MAX_RUN
        )
        return text, ragged.where(opens | (part != before(part, 0)))

    def _with_added(self, text: Characters, normalized: bool) -> Characters:
        """Replaces each added token whose `normalized` option matches by one point above BREAK."""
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
        """Splits the words into pieces. Most words repeat, so each distinct word is split once."""
        words = tf.raw_ops.UnicodeEncode(
            input_values=tf.where(points > BREAK, ord("a"), points),  # "a" is always one piece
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


@functools.cache
def _kinds(python_whitespace: bool) -> np.ndarray:
    spaces = r"\p{White_Space}" + (r"\x1c-\x1f" if python_whitespace else "")
    return code_points.classes({LETTER: r"\pL", NUMBER: r"\pN", SPACE: spaces})


def _as_gpt2(text: Characters, kind_of: code_points.Table, scheme: Scheme) -> Split:
    """Splits into runs of one kind of character.

    This is GPT-2's regular expression, which RE2 cannot run because it has a lookahead.
    """
    if scheme.prefix_space:
        begins = (before(text.points, BREAK) >= BREAK) & (text.points < BREAK)
        text, is_new = text.with_before(begins & (text.points != ord(" ")), ord(" "))
        text = text._replace(ends=tf.where(is_new, text.starts, text.ends))
    points, kinds = text.points, kind_of(text.points)
    # The last character of a run of whitespace is split off. If it is a space, it joins the next
    # word.
    is_last = (kinds == SPACE) & (after(kinds, EDGE) < SPACE)
    takes_space = before(is_last & (points == ord(" ")), False)
    opens = ((kinds != before(kinds, EDGE)) & ~takes_space) | is_last | (kinds == EDGE)

    quotes = ragged.where(opens & (points == ord("'")))
    following = tf.gather(tf.pad(points, [[0, 2]]), quotes[:, None] + [1, 2])
    sizes = sum(
        len(ending)
        * tf.cast(tf.reduce_all(following[:, : len(ending)] == [*map(ord, ending)], 1), tf.int32)
        for ending in CONTRACTIONS
    )
    quotes, sizes = code_points.keep(sizes > 0, quotes, sizes)
    size = tf.size(points)
    opens = (opens & ~marked(quotes + 1, size)) | marked(quotes + 1 + sizes, size)
    return _without(points == BREAK, text, opens)


def _as_sentencepiece(text: Characters, kind_of: code_points.Table, scheme: Scheme) -> Split:
    kinds = kind_of(text.points)
    begins = (before(kinds, EDGE) >= SPACE) & (kinds < SPACE)
    text, opens = _without((kinds == SPACE) | (text.points == BREAK), text, begins)
    text, _ = text.with_before(opens & (text.points != ord(WORD_MARK)), ord(WORD_MARK))
    return text, (text.points == ord(WORD_MARK)) | (text.points > BREAK)


def _as_gemma(text: Characters, kind_of: code_points.Table, scheme: Scheme) -> Split:
    """Turns every space into a word mark. Other whitespace is part of a word."""
    points = tf.where(text.points == ord(" "), ord(WORD_MARK), text.points)
    begins = (before(points, BREAK) >= BREAK) & (points < BREAK) & (points != ord(WORD_MARK))
    text, is_new = text._replace(points=points).with_before(begins, ord(WORD_MARK))
    text = text._replace(ends=tf.where(is_new, text.starts, text.ends))
    opens = (text.points == ord(WORD_MARK)) | (text.points > BREAK)
    return _without(text.points == BREAK, text, opens)


def _as_phobert(text: Characters, kind_of: code_points.Table, scheme: Scheme) -> Split:
    """Splits at whitespace. As in Transformers, a word keeps a line feed that follows it."""
    kinds = kind_of(text.points)
    is_first = before(kinds, EDGE) >= SPACE
    is_space = (kinds == SPACE) & (is_first | (text.points != ord("\n")))
    return _without(is_space | (text.points == BREAK), text, is_first | (kinds == EDGE))


def _without(dropped: tf.Tensor, text: Characters, opens: tf.Tensor) -> Split:
    kept = ragged.where(~dropped)
    return text.take(kept), tf.gather(opens, kept)


SPLITTERS = {BYTES: _as_gpt2, UNIGRAM: _as_sentencepiece, LETTERS: _as_gemma, WORDS: _as_phobert}
