"""Shuffles records with few seeks, for a cloud bucket, where opening a file downloads 64 MiB.

Each epoch puts long stretches of the files in a random order, and splits that sequence into a few
lanes. Each lane is read sequentially. The lanes are interleaved record by record, and the result is
shuffled in memory, one window at a time.

    stretches   c c c a a a d d b b b b
    lanes       c c c a | a a d d | b b b b
    windows     c a b c a b | c d b a d b
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from ..data.io import tfrecords
from ..data.io.tfrecords import RecordFile

# These constants determine the order of records. Changing one would break resuming older runs.
BUFFER_BYTES, STRETCH_BYTES, MOST_LANES = 2**26, 2**29, 8
Dataset: TypeAlias = tf.data.Dataset
plain = tf.autograph.experimental.do_not_convert


def windows(
    files: Sequence[RecordFile],
    max_size: int,
    permutation: Callable[[Any, Any], tf.Tensor],
    skip: int,
) -> tuple[Dataset, int]:
    """Returns an endless data set of shuffled windows, and the offset of record `skip`.

    The data set starts with the window that contains that record, and the offset is within that
    window. A window has up to about `max_size` records. `permutation(count, turn)` returns a seeded
    permutation of `range(count)`.
    """
    count, block = sum(file.count for file in files), tfrecords.BLOCK
    # A lane that ends inside a file downloads up to this many bytes that it does not use.
    waste = min(max(file.size for file in files), BUFFER_BYTES)
    lanes = int(np.clip(sum(file.size for file in files) // (8 * waste), 1, MOST_LANES))
    windows_per_epoch = math.ceil(count / max_size)
    lane_share = math.ceil(count / (windows_per_epoch * lanes))  # a lane's records in each window
    window_size = lane_share * lanes
    lane_sizes = [len(range(lane, count, lanes)) for lane in range(lanes)]
    lane_bounds = np.cumsum([0, *lane_sizes], dtype=np.int64)

    paths = tf.constant([file.path for file in files])
    offsets = tf.constant([offset for file in files for offset in file.block_offsets], tf.int64)
    stretches = tf.constant(_stretches(files), tf.int64)

    def read(
        file: tf.Tensor, first_block: tf.Tensor, first: tf.Tensor, length: tf.Tensor
    ) -> Dataset:
        records = tfrecords.read_from(paths[file], offsets[first_block + first // block])
        return records.skip(first % block).take(length)

    def epoch(number: tf.Tensor, windows_skipped: tf.Tensor) -> Dataset:
        ordered = tf.gather(stretches, permutation(stretches.shape[0], number))
        file, first_block, first, length = tf.unstack(ordered, axis=1)  # each is [stretches]
        starts = tf.cumsum(length, exclusive=True)

        def lane(start: tf.Tensor, end: tf.Tensor) -> Dataset:
            # Trim each stretch to its overlap with the unread part of this lane.
            skipped = tf.maximum(start + windows_skipped * lane_share - starts, 0)
            remaining = tf.minimum(end - starts, length) - skipped
            columns = file, first_block, first + skipped, remaining
            parts = tuple(tf.boolean_mask(column, remaining > 0) for column in columns)
            return Dataset.from_tensor_slices(parts).flat_map(plain(read))

        def shuffled(window: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            turn = -1 - number * windows_per_epoch - window  # Epochs use the turns from 0 up.
            return tf.gather(records, permutation(tf.size(records), turn))

        lane_ranges = Dataset.from_tensor_slices((lane_bounds[:-1], lane_bounds[1:]))
        records = lane_ranges.interleave(
            plain(lane), lanes, 1, num_parallel_calls=lanes, deterministic=True
        )
        return records.batch(window_size).enumerate(windows_skipped).map(plain(shuffled))

    first_epoch, offset = divmod(skip, count)
    first_window = tf.constant(offset // window_size, tf.int64)

    def unread_windows(number: tf.Tensor) -> Dataset:
        return epoch(number, first_window * tf.cast(number == first_epoch, tf.int64))

    return Dataset.counter(first_epoch).flat_map(plain(unread_windows)), offset % window_size


def _stretches(files: Sequence[RecordFile]) -> list[tuple[int, int, int, int]]:
    """Splits each file into equal stretches of at least STRETCH_BYTES, or one if it is smaller.

    A stretch is described by its file's index, the index of that file's first block among all
    blocks, its first record in the file, and its number of records.
    """
    stretches, first_block = [], 0
    for index, file in enumerate(files):
        parts = max(file.size // STRETCH_BYTES, 1)
        for part in range(parts):
            start, end = file.count * part // parts, file.count * (part + 1) // parts
            stretches.append((index, first_block, start, end - start))
        first_block += len(file.block_offsets)
    return stretches
