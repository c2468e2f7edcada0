"""Where the words begin, for each scheme but WordPiece. No token spans two words.

    text      It's  ok!
    BYTES     It | 's | · | ·ok | !         (· is a space)
    UNIGRAM   ▁It's | ▁ok!
    LETTERS   ▁It's | ▁ | ▁ok!
    WORDS     It's | ok!

Each gives the characters that it keeps, and which of them open a word.
"""

import functools

import numpy as np
import tensorflow as tf

from ..io import ragged
from . import code_points
from .code_points import BREAK, Characters, after, before, marked
from .schemes import BYTES, LETTERS, UNIGRAM, WORD_MARK, WORDS, Scheme

OTHER, LETTER, NUMBER, SPACE, EDGE = range(5)  # an EDGE is a BREAK or an added token
CONTRACTIONS = ("s", "t", "m", "d", "re", "ve", "ll")
Split = tuple[Characters, tf.Tensor]


def kinds_for(scheme: Scheme) -> code_points.Table:
    return code_points.Table(_kinds(scheme.kind == WORDS), EDGE)


@functools.cache
def _kinds(as_python: bool) -> np.ndarray:
    spaces = r"\p{White_Space}" + (r"\x1c-\x1f" if as_python else "")
    return code_points.classes({LETTER: r"\pL", NUMBER: r"\pN", SPACE: spaces})


def _as_gpt2(text: Characters, kind_of: code_points.Table, scheme: Scheme) -> Split:
    """A word is a run of one kind. GPT-2's pattern for it has a lookahead, which RE2 lacks."""
    if scheme.prefix_space:
        begins = (before(text.points, BREAK) >= BREAK) & (text.points < BREAK)
        text, is_new = text.with_before(begins & (text.points != ord(" ")), ord(" "))
        text = text._replace(ends=tf.where(is_new, text.starts, text.ends))
    points, kinds = text.points, kind_of(text.points)
    # A run of whitespace gives up its last character. If that is a space, the next word takes it.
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
    """Every space is kept, as a mark. Other whitespace is part of a word."""
    points = tf.where(text.points == ord(" "), ord(WORD_MARK), text.points)
    begins = (before(points, BREAK) >= BREAK) & (points < BREAK) & (points != ord(WORD_MARK))
    text, is_new = text._replace(points=points).with_before(begins, ord(WORD_MARK))
    text = text._replace(ends=tf.where(is_new, text.starts, text.ends))
    opens = (text.points == ord(WORD_MARK)) | (text.points > BREAK)
    return _without(text.points == BREAK, text, opens)


def _as_phobert(text: Characters, kind_of: code_points.Table, scheme: Scheme) -> Split:
    """As in Transformers, a word keeps a line feed that follows it."""
    kinds = kind_of(text.points)
    is_first = before(kinds, EDGE) >= SPACE
    is_space = (kinds == SPACE) & (is_first | (text.points != ord("\n")))
    return _without(is_space | (text.points == BREAK), text, is_first | (kinds == EDGE))


def _without(dropped: tf.Tensor, text: Characters, opens: tf.Tensor) -> Split:
    kept = ragged.where(~dropped)
    return text.take(kept), tf.gather(opens, kept)


SPLITTERS = {BYTES: _as_gpt2, UNIGRAM: _as_sentencepiece, LETTERS: _as_gemma, WORDS: _as_phobert}
