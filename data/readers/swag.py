"""SWAG (§4.4): reading both of its layouts, and making four sequences of each example."""

import dataclasses
import logging
import os
import random
import zlib

import tensorflow as tf

from ..errors import DataError
from ..features import classification
from ..features.sequences import Features
from ..io import downloads, files
from ..tokenization.tokenizer import Tokenizer
from .labelled import Labelled
from .tables import Hints, read_table

log = logging.getLogger("bertkit")
FILES = {"train": "train.csv", "dev": "val.csv", "test": "test.csv"}
ENDINGS = [f"ending{index}" for index in range(4)]
LABELS = ("0", "1", "2", "3")
FULL_ENDINGS = ["gold-ending", "distractor-0", "distractor-1", "distractor-2"]


@dataclasses.dataclass
class Choices(Labelled):
    """The `texts` are sent1."""

    endings: list[list[str]]  # each begins with sent2

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii(self.endings).encode(), super().checksum)


def locate(split: str, data_dir: str | None) -> str:
    if not data_dir:
        return downloads.fetch(f"swag/{FILES[split]}")
    paths = [
        os.path.join(data_dir, name) for name in (FILES[split], FILES[split].replace(".", "_full."))
    ]
    return next(filter(files.is_file, paths), paths[0])


def read(
    path: str, encoding: str = "utf-8", *, needs_labels: bool, hints: Hints | None = None
) -> Choices:
    table = read_table(path, ["sent1"], encoding, labels=["label"], hints=hints)
    is_full = bool(table.find(FULL_ENDINGS[:1]))
    contexts, starts = (table.cells(table.column([name])) for name in ("sent1", "sent2"))
    columns = [table.cells(table.column([name])) for name in (FULL_ENDINGS if is_full else ENDINGS)]
    if any(table.left_out.values()):
        names = ["sent1", "sent2", *(FULL_ENDINGS if is_full else ENDINGS), "label"]
        log.info(table.account(len(table.rows), {n: i for n in names for i in table.find([n])}))
    endings = [list(row) for row in zip(*columns, strict=True)]
    for line, row in zip(table.lines, endings, strict=True):
        if "" in row:
            raise DataError(f"{path}, line {line}: an ending is empty. Each row needs four.")

    labels = None
    if is_full:
        # There the true ending is always first, so a model with four equal scores would be right.
        labels = random.Random(0).choices(LABELS, k=len(endings))
        for row, label in zip(endings, labels, strict=True):
            row.insert(int(label), row.pop(0))
        # In the regular layout, so that a predicted number can be read against its row.
        table.header = ["sent1", "sent2", *ENDINGS, "label"]
        table.rows = [
            [a, b, *row, n] for a, b, row, n in zip(contexts, starts, endings, labels, strict=True)
        ]
    elif needs_labels or any(
        cell for column in table.find(["label"]) for cell in table.cells(column)
    ):
        labels = [cell.removesuffix(".0") for cell in table.cells(table.column(["label"]))]
        for line, label in zip(table.lines, labels, strict=True):
            if label not in LABELS:
                raise DataError(
                    f"{path}, line {line}: the label {label!r} must be 0, 1, 2 or 3. Correct it."
                )
    whole = [
        [f"{start} {ending}" for ending in row] for start, row in zip(starts, endings, strict=True)
    ]
    return Choices(table, contexts, None, labels, whole)


def encode(
    tokenizer: Tokenizer,
    contexts: tf.Tensor,
    endings: tf.Tensor,
    max_length: int,
    *,
    pad: bool = False,
) -> tuple[Features, tf.Tensor]:
    """[rows] and [rows, choices] strings → [rows, choices, length]; and which rows were cut."""
    rows, choices = tf.shape(endings)[0], tf.shape(endings)[1]
    flat, cut = classification.encode(
        tokenizer, tf.repeat(contexts, choices), tf.reshape(endings, [-1]), max_length, pad=pad
    )
    features = {
        name: tf.reshape(value, [rows, choices, tf.shape(value)[1]]) for name, value in flat.items()
    }
    return features, tf.reduce_any(tf.reshape(cut, [rows, choices]), 1)


def decode(logits: tf.Tensor) -> Features:
    return {
        "choice": tf.argmax(logits, 1, output_type=tf.int32),
        "probabilities": tf.nn.softmax(logits),
    }
