"""Sliding windows over a context that is too long for one row (§4.2), and the answer in each.

With room for 4 tokens and a stride of 2:

    context    the man went to the store
    window 0   THE MAN WENT to
    window 1           went TO THE STORE

An answer may start only at a token in capitals: in the window that gives it the most context.
"""

from typing import NamedTuple

import tensorflow as tf

from ..errors import DataError, flag
from ..io import ragged
from ..tokenization.tokenizer import Tokenizer, Tokens
from .sequences import Features, Spans, frame


class Sizes(NamedTuple):
    max_seq_length: int = 384
    doc_stride: int = 128
    max_query_length: int = 64

    def check(self, framing: int = 3) -> None:
        room = self.max_seq_length - self.max_query_length - framing
        if self.doc_stride > room:
            fix = (
                f"Lower {flag('doc_stride')} to {room} or less"
                if room > 0
                else f"Lower {flag('max_query_length')}"
            )
            raise DataError(
                f"{flag('doc_stride', self.doc_stride)} would skip text: with "
                f"{flag('max_query_length', self.max_query_length)} and "
                f"{flag('max_seq_length', self.max_seq_length)}, a row has room for only "
                f"{max(room, 0)} tokens of context. {fix}, or raise {flag('max_seq_length')}."
            )


class Windows(NamedTuple):
    """Fields are [windows] or [windows, length], except `context`, which is per question."""

    features: Features
    question: tf.Tensor
    token: tf.Tensor  # at each position, which token of `context.ids.values` is there, or -1
    may_start: tf.Tensor
    context: Tokens


def slide(
    tokenizer: Tokenizer,
    questions: tf.Tensor,
    contexts: tf.Tensor,
    sizes: Sizes,
    *,
    pad: bool = False,
) -> Windows:
    query = Spans.of(tokenizer(questions).ids).at_most(sizes.max_query_length)
    context = tokenizer(contexts)
    whole, stride = Spans.of(context.ids), sizes.doc_stride
    framing = tokenizer.vocabulary.template.framing
    room = sizes.max_seq_length - framing - query.lengths
    counts = 1 + (tf.maximum(whole.lengths - room, 0) + stride - 1) // stride

    question, number = ragged.row_of_each(counts), ragged.ranges(tf.zeros_like(counts), counts)
    query, whole, room = query.take(question), whole.take(question), tf.gather(room, question)
    part = Spans(
        whole.values, whole.starts + number * stride, whole.lengths - number * stride
    ).at_most(room)
    features = frame(tokenizer.vocabulary, query, part, sizes.max_seq_length if pad else None)

    before = query.lengths[:, None] + framing - 1
    offset = tf.range(tf.shape(features["input_ids"])[1])[None, :] - before
    inside = (offset >= 0) & (offset < part.lengths[:, None])
    token = tf.where(inside, part.starts[:, None] + offset, -1)
    # Google's measure of context, times 100. On a tie, the earlier window wins.
    around = tf.minimum(offset, part.lengths[:, None] - 1 - offset) * 100 + part.lengths[:, None]
    merit = tf.cast(around, tf.int64) * 2**32 - tf.cast(number, tf.int64)[:, None]
    best = tf.math.unsorted_segment_max(merit, token + 1, tf.size(whole.values) + 1)
    return Windows(
        features, question, token, inside & (merit == tf.gather(best, token + 1)), context
    )


def answer_positions(windows: Windows, starts: tf.Tensor, ends: tf.Tensor) -> Features:
    """Converts each answer's character span to its first and last position in each window.

    The positions point at [CLS] if the window lacks part of the answer, or there is no answer.
    """
    context = windows.context
    owner = ragged.row_of_each(ragged.differences(context.ids.row_splits))
    overlaps = (context.ends.values > tf.gather(starts, owner)) & (
        context.starts.values < tf.gather(ends, owner)
    )
    size = tf.math.unsorted_segment_sum(tf.cast(overlaps, tf.int32), owner, tf.size(starts))
    in_answer = tf.gather(tf.concat([[False], overlaps], 0), windows.token + 1)
    covered = tf.reduce_sum(tf.cast(in_answer, tf.int32), 1)
    is_whole = (covered > 0) & (covered == tf.gather(size, windows.question))
    first = tf.argmax(tf.cast(in_answer, tf.int32), 1, output_type=tf.int32)
    return {
        "start_positions": tf.where(is_whole, first, 0),
        "end_positions": tf.where(is_whole, first + covered - 1, 0),
    }
