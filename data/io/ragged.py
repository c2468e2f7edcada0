"""Index arithmetic for ragged rows, which are stored concatenated in one flat tensor."""

import tensorflow as tf


def where(condition: tf.Tensor) -> tf.Tensor:
    """[F, T, T] → [1, 2]"""
    return tf.cast(tf.reshape(tf.where(condition), [-1]), tf.int32)


def splits(lengths: tf.Tensor) -> tf.Tensor:
    """[2, 0, 3] → [0, 2, 2, 5]"""
    return tf.pad(tf.cumsum(lengths), [[1, 0]])


def ranges(starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """[7, 9, 4], [2, 0, 3] → [7, 8, 4, 5, 6]"""
    _, values = tf.raw_ops.RaggedRange(starts=starts, limits=starts + lengths, deltas=1)
    return values


def row_of_each(lengths: tf.Tensor) -> tf.Tensor:
    """[2, 0, 3] → [0, 0, 2, 2, 2]"""
    total = tf.reduce_sum(lengths)
    rows_ended = tf.math.unsorted_segment_sum(tf.ones_like(lengths), tf.cumsum(lengths), total + 1)
    return tf.cumsum(rows_ended)[:-1]


def count_before(flags: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Counts the true flags before each index: [T, F, T], [0, 1, 3] → [0, 1, 2]"""
    return tf.gather(splits(tf.cast(flags, tf.int32)), places)


def differences(values: tf.Tensor) -> tf.Tensor:
    """[0, 2, 2, 5] → [2, 0, 3]"""
    return values[1:] - values[:-1]


def rows(values: tf.Tensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)


def characters(texts: tf.Tensor, which: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns texts[which][starts:ends]. As in the tokenizer, an invalid byte is one U+FFFD."""
    bounds, points = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
    chosen = tf.gather(points, ranges(tf.gather(bounds, which) + starts, ends - starts))
    return tf.raw_ops.UnicodeEncode(
        input_values=chosen, input_splits=splits(ends - starts), output_encoding="UTF-8"
    )


def padded(values: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """[7, 8, 9], [0, 2, 3] → [[7, 8], [9, 0]]"""
    lengths = differences(row_splits)
    columns = tf.range(tf.maximum(tf.reduce_max(lengths), 0))[None, :]
    blank = tf.zeros(tf.concat([[1], tf.shape(values)[1:]], 0), values.dtype)
    places = tf.where(columns < lengths[:, None], row_splits[:-1, None] + columns + 1, 0)
    return tf.gather(tf.concat([blank, values], 0), places)
