"""Classifying a text that is too long for one row. With room for 4 tokens:

    text            a b c d e f g h i j
    head            a b c d
    head_and_tail   a             h i j
    windows         a b c d
                          d e f g             (their logits are pooled)
                                g h i j

A text that fits is one row in every way. Of a pair, the longer side gives way first.
"""

from typing import NamedTuple

import tensorflow as tf

from ..io import ragged
from ..tokenization.tokenizer import Tokenizer
from .classification import Texts
from .sequences import INPUTS, Features, Spans, frame, room_in, share_room

POOLINGS = {"max": tf.math.unsorted_segment_max, "mean": tf.math.unsorted_segment_mean}


class Reading(NamedTuple):
    """The names are the flags."""

    max_seq_length: int = 128
    long_texts: str = "head"
    max_windows: int = 64
    window_pooling: str = "max"


class Rows(NamedTuple):
    features: Features  # [rows, length]
    counts: tf.Tensor  # [texts]: the rows of each, which follow one another
    lost: tf.Tensor  # [texts]: the tokens that are in none of them
    tokens: tf.Tensor  # [texts]

    @property
    def text_of_row(self) -> tf.Tensor:
        return ragged.row_of_each(self.counts)


def encode(
    tokenizer: Tokenizer, texts: Texts, pairs: Texts | None, reading: Reading, *, pad: bool = False
) -> Rows:
    first = Spans.of(tokenizer(texts).ids)
    second = first.at_most(0) if pairs is None else Spans.of(tokenizer(pairs).ids)
    room = room_in(tokenizer.vocabulary, reading.max_seq_length, second)
    sides = [*zip((first, second), share_room(first.lengths, second.lengths, room), strict=True)]
    counts = tf.ones_like(room)
    if reading.long_texts == "windows":
        needed = tf.maximum(*(_windows_needed(*side) for side in sides))
        counts = tf.minimum(needed, reading.max_windows)
        a, b = (_windows(*side, counts) for side in sides)
    elif reading.long_texts == "head_and_tail":
        a, b = (_head_and_tail(*side) for side in sides)
    else:
        a, b = (whole.at_most(kept) for whole, kept in sides)
    features = frame(tokenizer.vocabulary, a, b, reading.max_seq_length if pad else None)
    lost = sum(tf.maximum(whole.lengths - kept * counts, 0) for whole, kept in sides)
    return Rows(features, counts, lost, first.lengths + second.lengths)


def _head_and_tail(whole: Spans, kept: tf.Tensor) -> Spans:
    """A quarter from the start and the rest from the end, as Sun et al. (2019) found best."""
    head, tail = kept // 4, kept - kept // 4
    starts = tf.stack([whole.starts, whole.starts + whole.lengths - tail], 1)
    places = ragged.ranges(tf.reshape(starts, [-1]), tf.reshape(tf.stack([head, tail], 1), [-1]))
    return Spans(tf.gather(whole.values, places), ragged.splits(kept)[:-1], kept)


def _windows_needed(whole: Spans, kept: tf.Tensor) -> tf.Tensor:
    """For neighbours to share a quarter of their tokens, or more."""
    stride = tf.maximum(kept * 3 // 4, 1)
    return 1 + (whole.lengths - kept + stride - 1) // stride


def _windows(whole: Spans, kept: tf.Tensor, counts: tf.Tensor) -> Spans:
    """Evenly spaced, from the text's start to its end."""
    text, number = ragged.row_of_each(counts), ragged.ranges(tf.zeros_like(counts), counts)
    way, last = tf.gather(whole.lengths - kept, text), tf.maximum(tf.gather(counts, text) - 1, 1)
    offsets = way // last * number + way % last * number // last  # way × number would overflow
    return Spans(whole.values, tf.gather(whole.starts, text) + offsets, tf.gather(kept, text))


def pool(logits: tf.Tensor, text_of_row: tf.Tensor, texts: tf.Tensor | int, how: str) -> tf.Tensor:
    """[rows, labels] → [texts, labels]. A row of text -1 is left out."""
    return POOLINGS[how](logits, text_of_row, texts)


def as_rows(batch: Features, *, drop_empty: bool) -> Features:
    """A batch of [texts, windows, length] inputs as [rows, length], with each `text_of_row`.

    A text's first window always counts, so that even the filler of a batch has logits.
    """
    texts, (windows, length) = tf.shape(batch["input_mask"])[0], batch["input_mask"].shape[1:]
    is_real = tf.reshape((batch["input_mask"][:, :, 0] == 1) | (tf.range(windows) == 0), [-1])
    rows = {name: tf.reshape(batch[name], [-1, length]) for name in INPUTS}
    rows["text_of_row"] = tf.where(is_real, tf.range(texts * windows) // windows, -1)
    if drop_empty:
        rows = {name: tf.gather(value, ragged.where(is_real)) for name, value in rows.items()}
    return batch | rows
