"""Index arithmetic for rows of different lengths that are stored end to end."""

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
    """How many flags are set before each place: [T, F, T], [0, 1, 3] → [0, 1, 2]"""
    return tf.gather(splits(tf.cast(flags, tf.int32)), places)


def differences(values: tf.Tensor) -> tf.Tensor:
    """[0, 2, 2, 5] → [2, 0, 3]"""
    return values[1:] - values[:-1]


def rows(values: tf.Tensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)
