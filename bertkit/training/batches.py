"""Training examples, and the `tf.data` pipelines that batch them.

The shuffled epochs form one endless stream that depends only on the seed, so the batch of any step
can be found without reading the earlier ones. The pipelines call no Python, because on a TPU they
run on the TPU's hosts.
"""

import copy
import math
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

WINDOW = 256  # the number of blocks of records that are shuffled together in memory
READERS = 4  # the number of blocks that are read in parallel
Dataset: TypeAlias = tf.data.Dataset
plain = tf.autograph.experimental.do_not_convert  # for functions that need no AutoGraph


class Examples(Protocol):
    count: int
    shapes: Mapping[str, tuple[int, ...]]  # the shape of each feature, without the batch axis

    @property
    def checksum(self) -> int: ...

    def shuffled(self, batch_size: int, seed: int, skip: int) -> Dataset:
        """Returns the endless stream in full batches, starting after its first `skip` examples."""

    def in_order(self, batch_size: int) -> Dataset:
        """Returns every example once, in order. The last batch may be smaller."""


def _permutation(count: Any, seed: int, turn: Any) -> tf.Tensor:
    """Returns a permutation of `range(count)` that depends only on the seed and the turn."""
    key = tf.stack([tf.constant(seed, tf.int64), tf.cast(turn, tf.int64)])
    return tf.random.experimental.stateless_shuffle(tf.range(count), key, alg="philox")


class Arrays:
    """Examples in memory. The first axis of every feature is the example."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        self.features = {name: tf.convert_to_tensor(value) for name, value in features.items()}
        self.count = len(next(iter(self.features.values())))
        self.shapes: Mapping[str, tuple[int, ...]] = {
            name: tuple(value.shape[1:]) for name, value in self.features.items()
        }

    @property
    def checksum(self) -> int:
        crc = 0
        for name in sorted(self.features):
            crc = zlib.crc32(np.asarray(self.features[name]).data, crc)
        return crc

    def shuffled(self, batch_size: int, seed: int, skip: int) -> Dataset:
        first_epoch, offset = divmod(skip, self.count)
        order = Dataset.counter(first_epoch).flat_map(
            plain(lambda epoch: Dataset.from_tensor_slices(_permutation(self.count, seed, epoch)))
        )
        return self._gather(order.skip(offset).batch(batch_size, drop_remainder=True))

    def in_order(self, batch_size: int) -> Dataset:
        return self._gather(Dataset.range(self.count).batch(batch_size))

    def tokens(self) -> np.ndarray:
        """Returns the number of tokens in each example, without padding."""
        return np.asarray(self.features["input_mask"]).reshape(self.count, -1).sum(1)

    def subset(self, rows: np.ndarray) -> Self:
        chosen = copy.copy(self)
        chosen.features = {name: tf.gather(value, rows) for name, value in self.features.items()}
        chosen.count = len(rows)
        return chosen

    def model_rows(self, examples: np.ndarray) -> tuple["Arrays", np.ndarray]:
        """Returns the model's input rows for these examples, and how many each example has."""
        return self.subset(examples), np.ones_like(examples)

    def with_features(self, features: Mapping[str, Any]) -> Self:
        """Returns a copy with these features added or replaced."""
        added, extended = Arrays(features), copy.copy(self)
        extended.features = self.features | added.features
        extended.shapes = {**self.shapes, **added.shapes}
        return extended

    def at(self, rows: np.ndarray, batch_size: int) -> Dataset:
        """Returns batches of the examples at these indices."""
        return self._gather(Dataset.from_tensor_slices(rows).batch(batch_size))

    def _gather(self, rows: Dataset) -> Dataset:
        """Maps batches of indices to batches of features."""

        def gather(indices: tf.Tensor) -> Features:
            return {name: tf.gather(value, indices) for name, value in self.features.items()}

        return rows.map(plain(gather))


class Groups(Arrays):
    """Examples with a variable number of rows each, such as the windows of a long text.

    `rows` holds the rows of all examples end to end, and `counts` how many each example has.
    `features` has one value per example. In a batch, every example is padded with rows of zeros to
    the largest count in the data set.
    """

    def __init__(self, rows: Features, counts: tf.Tensor, features: Mapping[str, Any]) -> None:
        super().__init__(
            {"counts": counts, "starts": tf.cumsum(counts, exclusive=True), **features}
        )
        self.rows, self.most = Arrays(rows), int(tf.reduce_max(counts))
        padded_shapes = {name: (self.most, *shape) for name, shape in self.rows.shapes.items()}
        self.shapes = {**self.shapes, **padded_shapes}

    @property
    def checksum(self) -> int:
        return super().checksum ^ self.rows.checksum

    def tokens(self) -> np.ndarray:
        return np.add.reduceat(self.rows.tokens(), np.asarray(self.features["starts"]))

    def model_rows(self, examples: np.ndarray) -> tuple[Arrays, np.ndarray]:
        counts, starts = (np.asarray(self.features[n])[examples] for n in ("counts", "starts"))
        return self.rows.subset(np.concatenate([*map(np.arange, starts, starts + counts)])), counts

    def _gather(self, rows: Dataset) -> Dataset:
        def with_rows(batch: Features) -> Features:
            is_real = tf.cast(tf.range(self.most) < batch["counts"][:, None], tf.int32)
            indices = batch["starts"][:, None] + tf.range(self.most) * is_real  # [batch, most]
            return batch | {
                name: tf.gather(value, indices) * is_real[:, :, None]
                for name, value in self.rows.features.items()
            }

        return super()._gather(rows).map(plain(with_rows))


class Records:
    """Examples in TFRecord files, of any size.

    Each epoch shuffles the blocks of all files, and then the records within each window of WINDOW
    blocks. For up to 262,144 records, that is a full shuffle. Larger sets in a cloud bucket are
    faster to read with `in_streams`, which uses a different order: see record_streams.py.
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
        """Returns an endless data set of windows, and the offset of record `skip` in the first."""
        paths = tf.constant([file.path for file in self.files])
        blocks = [
            (index, offset, min(BLOCK, file.count - number * BLOCK))
            for index, file in enumerate(self.files)
            for number, offset in enumerate(file.block_offsets)
        ]
        table = tf.constant(np.array(blocks, np.int64))  # [blocks, 3]: file, byte offset, records
        per_epoch = math.ceil(len(blocks) / WINDOW)

        def blocks_of(window: Any) -> tf.Tensor:
            # An epoch's windows differ in size by at most one block, so none is poorly mixed.
            order = _permutation(len(blocks), seed, window // per_epoch)
            return order[window % per_epoch :: per_epoch]

        def read(window: tf.Tensor) -> Dataset:
            order = blocks_of(window)
            if self.fit_a_window:
                # Read each file once from start to end, and reorder the blocks in memory.
                whole_files = [(index, 0, file.count) for index, file in enumerate(self.files)]
                ranges, read_range = tf.constant(whole_files, tf.int64), tfrecords.read_from
                sizes = tf.cast(table[:, 2], tf.int32)
                starts = tf.cumsum(sizes, exclusive=True)
                indices = ragged.ranges(tf.gather(starts, order), tf.gather(sizes, order))
            else:
                ranges, read_range = tf.gather(table, order), tfrecords.read_block
                indices = tf.range(tf.reduce_sum(ranges[:, 2]))
            parts = Dataset.from_tensor_slices(ranges).interleave(
                plain(lambda row: read_range(paths[row[0]], row[1]).batch(row[2])),
                READERS,
                num_parallel_calls=READERS,
                deterministic=True,
            )
            shuffled = tf.gather(indices, _permutation(tf.size(indices), seed, -1 - window))
            whole_window = parts.unbatch().batch(tf.size(indices, tf.int64))
            return whole_window.map(plain(lambda records: tf.gather(records, shuffled)))

        epoch, offset = divmod(skip, self.count)
        window = epoch * per_epoch
        while offset >= (size := int(tf.reduce_sum(tf.gather(table[:, 2], blocks_of(window))))):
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
    """Several sources of records, interleaved by weight. Each source has its own epochs."""

    def __init__(self, sources: Sequence[Records], weights: Sequence[float]) -> None:
        super().__init__([file for source in sources for file in source.files], sources[0].shapes)
        self.sources, self.order = sources, mixing.turns(weights)

    def _stream(self, seed: int, skip: int) -> Dataset:
        skips = zip(self.sources, mixing.examples_per_source(self.order, skip), strict=True)
        streams = [source._stream(seed, source_skip) for source, source_skip in skips]
        turns = Dataset.from_tensor_slices(self.order.astype(np.int64)).repeat()
        return Dataset.choose_from_datasets(streams, turns.skip(skip % len(self.order)))


class Redrawn:
    """Examples with a random transformation applied to each batch, such as dynamic masking.

    `draw(batch, key)` transforms a batch, where `key` is a stateless seed of two integers. In
    training, the key depends on the seed and the step, and the batch is transformed before it is
    split among replicas. `in_order` returns the same examples for any seed and batch size.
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
        blocks = self.examples.in_order(BLOCK).enumerate()
        return self._drawn(blocks, seed=-1).unbatch().batch(batch_size)

    def _drawn(self, numbered: Dataset, seed: int) -> Dataset:
        # Shuffling and dropout use the seed itself. The offset keeps these draws independent.
        key = tf.constant(seed + 2**32, tf.int64)
        return numbered.map(plain(lambda number, batch: self.draw(batch, tf.stack([key, number]))))


def by_length(examples: Examples) -> np.ndarray | None:
    """Returns the examples' indices, longest first, or None if they cannot be reordered."""
    if type(examples) is not Arrays or "input_mask" not in examples.features:
        return None
    return np.argsort(-examples.tokens(), kind="stable")


def weigh(batch: Features, epsilons: Mapping[str, float]) -> Features:
    """Adds `example_weights` if missing, and scales each `*_weights` feature to sum to 1.

    `epsilons` are added to the sums that the features of those names are divided by.
    """
    batch = {"example_weights": tf.ones(tf.shape(batch["input_ids"])[:1]), **batch}
    return batch | {
        name: tf.math.divide_no_nan(value, tf.reduce_sum(value) + epsilons.get(name, 0.0))
        for name, value in batch.items()
        if name.endswith("_weights")
    }


def split(batch: Features, parts: int, rows: int) -> Features:
    """Reshapes [batch, ...] to [parts, rows, ...], padding with all-zero rows of weight 0."""

    def split_feature(value: tf.Tensor) -> tf.Tensor:
        missing = parts * rows - tf.shape(value)[0]
        filled = tf.pad(value, [[0, missing]] + [[0, 0]] * (value.shape.rank - 1))
        return tf.reshape(filled, [parts, rows, *value.shape[1:]])

    return {name: split_feature(value) for name, value in batch.items()}


def divided(batch: Features, parts: int, by_length: bool) -> Features:
    """[parts, rows, ...]. If rows of like length go together, attention has little padding."""
    if parts == 1:
        return {name: value[None] for name, value in batch.items()}
    mask = batch["input_mask"]
    if by_length:
        order = tf.argsort(-tf.reduce_sum(mask, [*range(1, mask.shape.rank)]), stable=True)
        order = tf.ensure_shape(order, mask.shape[:1])
        batch = {name: tf.gather(value, order) for name, value in batch.items()}
    return split(batch, parts, -(-mask.shape[0] // parts))


def padded_to(batches: Dataset, size: int) -> Dataset:
    """Pads each batch to `size` with rows of zeros."""
    return batches.map(plain(lambda batch: split(batch, 1, size))).unbatch().prefetch(2)


def in_micro_batches(
    batches: Dataset,
    size: int,
    replicas: int,
    parts: int,
    by_length: bool,
    unpack: Callable[[Features], Features],
) -> Dataset:
    """Turns each batch into [replicas × parts, rows, ...], and unpacks each micro-batch."""
    shares = batches.map(plain(lambda batch: split(batch, replicas, size // replicas))).unbatch()
    micro_batches = shares.map(plain(lambda share: divided(share, parts, by_length))).unbatch()
    unpacked = micro_batches.map(plain(lambda part: unpack(part)))
    return unpacked.batch(replicas * parts, drop_remainder=True).prefetch(2)


def distribute(
    strategy: tf.distribute.Strategy, make_batches: Callable[[], Dataset], batch_size: int
) -> Any:
    """Splits every batch among the replicas. Each replica always gets the same shape."""
    replicas = strategy.num_replicas_in_sync

    def for_worker(context: tf.distribute.InputContext) -> Dataset:
        local = replicas // context.num_input_pipelines
        first = local * context.input_pipeline_id

        def share(batch: Features) -> Features:
            shares = split(batch, replicas, -(-batch_size // replicas))
            return {name: value[first : first + local] for name, value in shares.items()}

        # The pipeline is built in this function so that it is placed on the worker.
        local_batches = make_batches().map(plain(share))
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        return local_batches.unbatch().prefetch(2 * local).with_options(options)

    return strategy.distribute_datasets_from_function(for_worker)
