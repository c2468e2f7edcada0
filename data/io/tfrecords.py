"""Writing, indexing and reading TFRecord files of `tf.train.Example`s."""

import contextlib
import dataclasses
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import files

BLOCK = 1024  # records. The index has each block's offset, so reading can start at any block.
FRAMING = 16  # bytes around each record: its length and two checksums


@dataclasses.dataclass
class RecordFile:
    """The index of one file."""

    path: str
    count: int = 0
    size: int = 0
    checksum: int = 0
    block_offsets: list[int] = dataclasses.field(default_factory=list)

    def add(self, record: bytes) -> None:
        if self.count % BLOCK == 0:
            self.block_offsets.append(self.size)
        self.count += 1
        self.size += len(record) + FRAMING
        self.checksum = zlib.crc32(record, self.checksum)


def serialize(features: Mapping[str, Any]) -> list[bytes]:
    """Returns one serialized Example per row. Each field is encoded for all rows at once."""

    def message(kind: str, **fields: Any) -> tf.Tensor:
        values = [tf.reshape(value, [len(value), -1]) for value in fields.values()]
        sizes = np.tile([value.shape[1] for value in values], (len(values[0]), 1))
        return tf.io.encode_proto(sizes, values, list(fields), f"tensorflow.{kind}")

    entries = []
    for name, value in features.items():
        array = np.asarray(value)
        if array.dtype.kind == "f":
            feature = message("Feature", float_list=message("FloatList", value=array))
        else:
            feature = message(
                "Feature", int64_list=message("Int64List", value=array.astype(np.int64))
            )
        entries.append(
            message("Features.FeatureEntry", key=tf.fill([len(array)], name), value=feature)
        )
    examples = message("Example", features=message("Features", feature=tf.stack(entries, axis=1)))
    return list(examples.numpy())


def parse(records: tf.Tensor, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tf.Tensor]:
    """Parses Examples. Weights are floats. Other features are cast to int32, as TPUs require."""
    spec = {
        name: tf.io.FixedLenFeature(shape, tf.float32 if name.endswith("_weights") else tf.int64)
        for name, shape in shapes.items()
    }
    parsed = tf.io.parse_example(records, spec)
    return {n: tf.cast(v, tf.int32) if v.dtype.is_integer else v for n, v in parsed.items()}


def write(path: str, records: Iterable[bytes]) -> RecordFile:
    return write_in_turn([path], records)[0]


def write_in_turn(paths: Sequence[str], records: Iterable[bytes]) -> list[RecordFile]:
    """Writes the records to the files round-robin, and returns each file's index."""
    indexes = [RecordFile(path) for path in paths]
    with contextlib.ExitStack() as stack:
        drafts = [stack.enter_context(files.replacing(path)) for path in paths]
        writers = [stack.enter_context(tf.io.TFRecordWriter(draft)) for draft in drafts]
        for record, (writer, index) in zip(
            records, itertools.cycle(zip(writers, indexes, strict=True))
        ):
            writer.write(record)
            index.add(record)
    return indexes


def read(path: str) -> Iterator[bytes]:
    """Yields a file's records. Raises `tf.errors.DataLossError` at a damaged one."""
    for batch in tf.data.TFRecordDataset(path).batch(BLOCK).as_numpy_iterator():
        yield from batch


def read_first(path: str) -> Any:
    """Returns the features of a file's first Example."""
    first = next(tf.data.TFRecordDataset(path).take(1).as_numpy_iterator())
    return tf.train.Example.FromString(first).features.feature


def read_block(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    return read_from(path, offset).take(BLOCK)


def read_from(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    """Returns the records from a byte offset on.

    Call it inside `flat_map`, because TensorFlow cannot serialize this op at the top of a pipeline.
    """
    reader = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=2**18, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string))
