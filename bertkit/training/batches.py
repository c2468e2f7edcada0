"""Examples, and the batches made of them.

Shuffled epochs form one endless stream, which depends only on the seed. So the batch of any step
can be found without reading those before it. No Python runs in these pipelines: on a TPU they run
on its hosts.
"""

import copy
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..data.io import ragged, tfrecords
from ..data.io.tfrecords import BLOCK, RecordFile
from ..data.pretraining import mixing
from . import record_streams

WINDOW = 256  # blocks of records that are shuffled together in memory
READERS = 4
Dataset: TypeAlias = tf.data.Dataset
plain = tf.autograph.experimental.do_not_convert  # these functions have nothing to convert


class Examples(Protocol):
    count: int
    shapes: Mapping[str, tuple[int, ...]]  # of one example's features

    @property
    def checksum(self) -> int: ...

    def shuffled(self, batch_size: int, seed: int, skip: int) -> Dataset:
        """The endless stream, in full batches, less its first `skip` examples."""

    def in_order(self, batch_size: int) -> Dataset:
        """Each example once. The last batch may be short."""


def _permutation(count: Any, seed: int, turn: Any) -> tf.Tensor:
    key = tf.stack([tf.constant(seed, tf.int64), tf.cast(turn, tf.int64)])
    return tf.random.experimental.stateless_shuffle(tf.range(count), key, alg="philox")


class Arrays:
    """Examples in memory: features whose first axis is the example."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        self.features = {name: tf.convert_to_tensor(value) for name, value in features.items()}
        self.count = len(next(iter(self.features.values())))
        self.shapes: Mapping[str, tuple[int, ...]] = {
            n: tuple(v.shape[1:]) for n, v in self.features.items()
        }

    @property
    def checksum(self) -> int:
        arrays = (np.asarray(self.features[name]) for name in sorted(self.features))
        return functools.reduce(lambda crc, array: zlib.crc32(array.data, crc), arrays, 0)

    def shuffled(self, batch_size: int, seed: int, skip: int) -> Dataset:
        first, offset = divmod(skip, self.count)
        order = Dataset.counter(first).flat_map(
            plain(lambda epoch: Dataset.from_tensor_slices(_permutation(self.count, seed, epoch)))
        )
        return self._gather(order.skip(offset).batch(batch_size, drop_remainder=True))

    def in_order(self, batch_size: int) -> Dataset:
        return self._gather(Dataset.range(self.count).batch(batch_size))

    def tokens(self) -> np.ndarray:
        """The real ones of each example."""
        return np.asarray(self.features["input_mask"]).reshape(self.count, -1).sum(1)

    def subset(self, rows: np.ndarray) -> Self:
        chosen = copy.copy(self)
        chosen.features = {name: tf.gather(value, rows) for name, value in self.features.items()}
        chosen.count = len(rows)
        return chosen

    def with_features(self, features: Mapping[str, Any]) -> Self:
        more, extended = Arrays(features), copy.copy(self)
        extended.features = self.features | more.features
        extended.shapes = {**self.shapes, **more.shapes}
        return extended

    def at(self, rows: np.ndarray, batch_size: int) -> Dataset:
        return self._gather(Dataset.from_tensor_slices(rows).batch(batch_size))

    def _gather(self, rows: Dataset) -> Dataset:
        return rows.map(plain(lambda r: {n: tf.gather(v, r) for n, v in self.features.items()}))


class Groups(Arrays):
    """Examples that have any number of rows. In a batch, all have as many as the largest.

    `rows` are stored end to end, and `features` are by example.
    """

    def __init__(self, rows: Features, counts: tf.Tensor, features: Mapping[str, Any]) -> None:
        super().__init__(
            {"counts": counts, "starts": tf.cumsum(counts, exclusive=True), **features}
        )
        self.rows, self.most = Arrays(rows), int(tf.reduce_max(counts))
        self.shapes = {**self.shapes, **{n: (self.most, *s) for n, s in self.rows.shapes.items()}}

    @property
    def checksum(self) -> int:
        return super().checksum ^ self.rows.checksum

    def tokens(self) -> np.ndarray:
        return np.add.reduceat(self.rows.tokens(), np.asarray(self.features["starts"]))

    def _gather(self, rows: Dataset) -> Dataset:
        def with_rows(batch: Features) -> Features:
            is_real = tf.cast(tf.range(self.most) < batch["counts"][:, None], tf.int32)
            places = batch["starts"][:, None] + tf.range(self.most) * is_real
            own = self.rows.features.items()
            return batch | {n: tf.gather(v, places) * is_real[:, :, None] for n, v in own}

        return super()._gather(rows).map(plain(with_rows))


class Records:
    """Examples in TFRecord files, of any size.

    Each epoch shuffles the blocks of all files, then the records within each WINDOW blocks.
    Up to 262,144 records, that is a full shuffle. More than that, in a bucket, are better read
    `in_streams`, which is another order: see record_streams.py.
    """

    def __init__(
        self,
        files: Sequence[RecordFile],
        shapes: Mapping[str, tuple[int, ...]],
        limit: int | None = None,
        in_streams: bool = False,
    ) -> None:
        self.files, self.shapes, self.in_streams = files, shapes, in_streams
        self.count = min(sum(file.count for file in files), limit or 2**62)

    @property
    def checksum(self) -> int:
        return zlib.crc32(repr([file.checksum for file in self.files]).encode())

    def shuffled(self, batch_size: int, seed: int, skip: int) -> Dataset:
        return self._parse(self._stream(seed, skip).batch(batch_size, drop_remainder=True))

    @property
    def fit_a_window(self) -> bool:
        return sum(len(file.block_offsets) for file in self.files) <= WINDOW

    def _stream(self, seed: int, skip: int) -> Dataset:
        if self.in_streams and not self.fit_a_window:
            windows, offset = record_streams.windows(
                self.files,
                WINDOW * BLOCK,
                lambda count, turn: _permutation(count, seed, turn),
                skip,
            )
        else:
            windows, offset = self._windows(seed, skip)
        return windows.prefetch(1).flat_map(plain(Dataset.from_tensor_slices)).skip(offset)

    def _windows(self, seed: int, skip: int) -> tuple[Dataset, int]:
        """From the one that has record `skip`; and that record's place in it."""
        paths = tf.constant([file.path for file in self.files])
        blocks = [
            (index, offset, min(BLOCK, file.count - number * BLOCK))
            for index, file in enumerate(self.files)
            for number, offset in enumerate(file.block_offsets)
        ]
        table = tf.constant(np.array(blocks, np.int64))
        per_epoch = -(-len(blocks) // WINDOW)

        def order_of(window: Any) -> tf.Tensor:
            # The windows of an epoch differ by one block at most, so that none is poorly mixed.
            return _permutation(len(blocks), seed, window // per_epoch)[
                window % per_epoch :: per_epoch
            ]

        def read(window: tf.Tensor) -> Dataset:
            order = order_of(window)
            if self.fit_a_window:  # so each file is opened once, and the blocks are moved after
                whole = [(index, 0, file.count) for index, file in enumerate(self.files)]
                rows, each = tf.constant(whole, tf.int64), tfrecords.read_from
                sizes = tf.cast(table[:, 2], tf.int32)
                places = ragged.ranges(
                    *(tf.gather(x, order) for x in (tf.cumsum(sizes, exclusive=True), sizes))
                )
            else:
                rows, each = tf.gather(table, order), tfrecords.read_block
                places = tf.range(tf.reduce_sum(rows[:, 2]))
            size = tf.size(places, tf.int64)
            parts = Dataset.from_tensor_slices(rows).interleave(
                plain(lambda row: each(paths[row[0]], row[1]).batch(row[2])),
                READERS,
                num_parallel_calls=READERS,
                deterministic=True,
            )
            shuffled = tf.gather(places, _permutation(tf.size(places), seed, -1 - window))
            return (
                parts.unbatch().batch(size).map(plain(lambda stored: tf.gather(stored, shuffled)))
            )

        epoch, offset = divmod(skip, self.count)
        window = epoch * per_epoch
        while offset >= (size := int(tf.reduce_sum(tf.gather(table[:, 2], order_of(window))))):
            window, offset = window + 1, offset - size
        return Dataset.counter(window).flat_map(plain(read)), offset

    def in_order(self, batch_size: int) -> Dataset:
        stream = tf.data.TFRecordDataset([file.path for file in self.files])
        return self._parse(stream.take(self.count).batch(batch_size))

    def in_memory(self) -> Arrays:
        return Arrays(next(iter(self.in_order(self.count))))

    def _parse(self, batches: Dataset) -> Dataset:
        return batches.map(plain(lambda batch: tfrecords.parse(batch, self.shapes)))


class Mixture(Records):
    """The records of several sources, which take turns by weight. Each has its own epochs."""

    def __init__(self, sources: Sequence[Records], weights: Sequence[float]) -> None:
        super().__init__([file for source in sources for file in source.files], sources[0].shapes)
        self.sources, self.order = sources, mixing.turns(weights)

    def _stream(self, seed: int, skip: int) -> Dataset:
        skips = zip(self.sources, mixing.taken(self.order, skip), strict=True)
        streams = [source._stream(seed, own) for source, own in skips]
        turns = Dataset.from_tensor_slices(self.order.astype(np.int64)).repeat()
        return Dataset.choose_from_datasets(streams, turns.skip(skip % len(self.order)))


class Redrawn:
    """Examples that `draw` changes at random, from a batch and a key of two integers.

    In training the key is made of the seed and the step, and the batch is drawn before replicas
    share it. In order it is always the same, whatever the seed and the batch size.
    """

    def __init__(self, examples: Examples, draw: Callable[[Features, tf.Tensor], Features]) -> None:
        self.examples, self.draw, self.count = examples, draw, examples.count
        self.shapes = examples.shapes

    @property
    def checksum(self) -> int:
        return self.examples.checksum

    def shuffled(self, batch_size: int, seed: int, skip: int) -> Dataset:
        steps = self.examples.shuffled(batch_size, seed, skip).enumerate(skip // batch_size)
        return self._drawn(steps, seed)

    def in_order(self, batch_size: int) -> Dataset:
        return (
            self._drawn(self.examples.in_order(BLOCK).enumerate(), -1).unbatch().batch(batch_size)
        )

    def _drawn(self, numbered: Dataset, seed: int) -> Dataset:
        own = tf.constant(seed + 2**32, tf.int64)  # the order and dropout have the seed itself
        return numbered.map(plain(lambda number, batch: self.draw(batch, tf.stack([own, number]))))


def by_length(examples: Examples) -> np.ndarray | None:
    """The rows from the longest to the shortest, if they can be had in any order."""
    if type(examples) is not Arrays or "input_mask" not in examples.features:
        return None
    return np.argsort(-examples.tokens(), kind="stable")


def weigh(batch: Features, epsilons: Mapping[str, float]) -> Features:
    """Adds `example_weights`, and makes each kind of weight add up to 1 over the batch."""
    batch = {"example_weights": tf.ones(tf.shape(batch["input_ids"])[:1]), **batch}
    return batch | {
        name: tf.math.divide_no_nan(value, tf.reduce_sum(value) + epsilons.get(name, 0.0))
        for name, value in batch.items()
        if name.endswith("_weights")
    }


def split(batch: Features, parts: int, rows: int) -> Features:
    """[batch, ...] → [parts, rows, ...]. The rows that fill it are all zero, weights included."""

    def one(value: tf.Tensor) -> tf.Tensor:
        missing = parts * rows - tf.shape(value)[0]
        filled = tf.pad(value, [[0, missing]] + [[0, 0]] * (value.shape.rank - 1))
        return tf.reshape(filled, [parts, rows, *value.shape[1:]])

    return {name: one(value) for name, value in batch.items()}


def distribute(
    strategy: tf.distribute.Strategy, make_batches: Callable[[], Dataset], batch_size: int
) -> Any:
    """Gives each replica its rows of every batch. All get the same shape, always."""
    replicas = strategy.num_replicas_in_sync

    def for_worker(context: tf.distribute.InputContext) -> Dataset:
        local = replicas // context.num_input_pipelines
        first = local * context.input_pipeline_id

        def share(batch: Features) -> Features:
            divided = split(batch, replicas, -(-batch_size // replicas))
            return {name: value[first : first + local] for name, value in divided.items()}

        mine = make_batches().map(plain(share))  # made here, so that it lives on this worker
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        return mine.unbatch().prefetch(2 * local).with_options(options)

    return strategy.distribute_datasets_from_function(for_worker)
