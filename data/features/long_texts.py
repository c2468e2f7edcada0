"""Encodes texts that are too long for one row, for classification. With room for 4 tokens:

    text            a b c d e f g h i j
    head            a b c d
    head_and_tail   a             h i j
    windows         a b c d
                          d e f g             (their logits are pooled)
                                g h i j

A text that fits gives the same single row in every mode. In a pair, the longer side is cut first.
"""

from typing import NamedTuple

import tensorflow as tf

from ..io import ragged
from ..tokenization.tokenizer import Tokenizer
from .classification import Texts
from .sequences import INPUTS, Features, Spans, frame, room_in, share_room


class Reading(NamedTuple):
    """How long texts are encoded. The fields have the names of the flags."""

    max_seq_length: int = 128
    long_texts: str = "head"
    max_windows: int = 64
    window_pooling: str = "max"


class Rows(NamedTuple):
    features: Features  # [rows, length]
    counts: tf.Tensor  # [texts]: the number of rows of each text, which are consecutive
    lost: tf.Tensor  # [texts]: the number of tokens that are in no row
    tokens: tf.Tensor  # [texts]

    @property
    def text_of_row(self) -> tf.Tensor:
        return ragged.row_of_each(self.counts)

    @property
    def first_rows(self) -> tf.Tensor:
        return tf.cumsum(self.counts, exclusive=True)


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
    """Keeps a quarter from the start and the rest from the end, as in Sun et al. (2019)."""
    head, tail = kept // 4, kept - kept // 4
    starts = tf.stack([whole.starts, whole.starts + whole.lengths - tail], 1)
    places = ragged.ranges(tf.reshape(starts, [-1]), tf.reshape(tf.stack([head, tail], 1), [-1]))
    return Spans(tf.gather(whole.values, places), ragged.splits(kept)[:-1], kept)


def _windows_needed(whole: Spans, kept: tf.Tensor) -> tf.Tensor:
    """Returns how many windows it takes for neighbours to overlap by at least a quarter."""
    stride = tf.maximum(kept * 3 // 4, 1)
    return 1 + (whole.lengths - kept + stride - 1) // stride


def _windows(whole: Spans, kept: tf.Tensor, counts: tf.Tensor) -> Spans:
    """Returns windows that are evenly spaced from the start of each text to its end."""
    text, number = ragged.row_of_each(counts), ragged.ranges(tf.zeros_like(counts), counts)
    distance, last = (
        tf.gather(whole.lengths - kept, text),
        tf.maximum(tf.gather(counts, text) - 1, 1),
    )
    # Distance × number would overflow.
    offsets = distance // last * number + distance % last * number // last
    return Spans(whole.values, tf.gather(whole.starts, text) + offsets, tf.gather(kept, text))


def as_rows(batch: Features, *, drop_empty: bool) -> Features:
    """Flattens [texts, windows, length] inputs to [rows, length], and adds `text_of_row`.

    The first window of a text is always kept, so that the filler texts of a batch have logits too.
    """
    texts, (windows, length) = tf.shape(batch["input_mask"])[0], batch["input_mask"].shape[1:]
    is_real = tf.reshape((batch["input_mask"][:, :, 0] == 1) | (tf.range(windows) == 0), [-1])
    rows = {name: tf.reshape(batch[name], [-1, length]) for name in INPUTS}
    rows["text_of_row"] = tf.where(is_real, tf.range(texts * windows) // windows, -1)
    if drop_empty:
        rows = {name: tf.gather(value, ragged.where(is_real)) for name, value in rows.items()}
    return batch | rows
