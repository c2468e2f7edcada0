"""An order of records for a bucket, where each file that is opened downloads 64 MiB at once.

An epoch puts long stretches of the files in a random order, and cuts that into a few lanes, each
of which is read from its start to its end. The lanes take turns, and a window of them is shuffled.

    stretches   c c c a a a d d b b b b
    lanes       c c c a | a a d d | b b b b
    windows     c a b c a b | c d b a d b
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from ..data.io import tfrecords
from ..data.io.tfrecords import RecordFile

# These decide the order, so no release may change them.
BUFFER_BYTES, STRETCH_BYTES, MOST_LANES = 2**26, 2**29, 8
Dataset: TypeAlias = tf.data.Dataset
plain = tf.autograph.experimental.do_not_convert


def windows(
    files: Sequence[RecordFile], most: int, permutation: Callable[[Any, Any], tf.Tensor], skip: int
) -> tuple[Dataset, int]:
    """Endless shuffled windows of about `most` records, from the one that has record `skip`; and
    that record's place in it. `permutation(count, turn)` depends on the seed."""
    count, block = sum(file.count for file in files), tfrecords.BLOCK
    waste = min(max(file.size for file in files), BUFFER_BYTES)  # where a lane ends inside a file
    lanes = int(np.clip(sum(file.size for file in files) // (8 * waste), 1, MOST_LANES))
    per_epoch = -(-count // most)
    size = -(-count // (per_epoch * lanes)) * lanes
    bounds = np.cumsum([0, *(len(range(lane, count, lanes)) for lane in range(lanes))])

    paths = tf.constant([file.path for file in files])
    offsets = tf.constant([offset for file in files for offset in file.block_offsets], tf.int64)
    first_blocks = np.cumsum([0, *(len(file.block_offsets) for file in files)])
    stretches = tf.constant(
        [  # the file, its first block among all, and the stretch's first record and length
            (
                index,
                first_blocks[index],
                file.count * part // parts,
                file.count * (part + 1) // parts - file.count * part // parts,
            )
            for index, file in enumerate(files)
            for parts in [max(file.size // STRETCH_BYTES, 1)]
            for part in range(parts)
        ],
        tf.int64,
    )

    def read(
        file: tf.Tensor, first_block: tf.Tensor, first: tf.Tensor, length: tf.Tensor
    ) -> Dataset:
        records = tfrecords.read_from(paths[file], offsets[first_block + first // block])
        return records.skip(first % block).take(length)

    def epoch(number: tf.Tensor, passed: tf.Tensor) -> Dataset:
        ordered = tf.gather(stretches, permutation(stretches.shape[0], number))
        file, first_block, first, length = tf.unstack(ordered, axis=1)
        starts = tf.cumsum(length, exclusive=True)

        def lane(start: tf.Tensor, end: tf.Tensor) -> Dataset:
            before = tf.maximum(start + passed * (size // lanes) - starts, 0)
            left = tf.minimum(end - starts, length) - before
            parts = tuple(
                tf.boolean_mask(x, left > 0) for x in (file, first_block, first + before, left)
            )
            return Dataset.from_tensor_slices(parts).flat_map(plain(read))

        def shuffled(window: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            return tf.gather(
                records, permutation(tf.size(records), -1 - number * per_epoch - window)
            )

        each = Dataset.from_tensor_slices(
            (bounds[:-1].astype(np.int64), bounds[1:].astype(np.int64))
        )
        turns = each.interleave(plain(lane), lanes, 1, num_parallel_calls=lanes, deterministic=True)
        return turns.batch(size).enumerate(passed).map(plain(shuffled))

    first_epoch, offset = divmod(skip, count)
    passed = tf.constant(offset // size, tf.int64)
    epochs = Dataset.counter(first_epoch)
    return epochs.flat_map(
        plain(lambda n: epoch(n, passed * tf.cast(n == first_epoch, tf.int64)))
    ), offset % size
