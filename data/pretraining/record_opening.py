"""Opening pre-training records, ours or Google's, and checking them before anything trains."""

import dataclasses
import itertools
import logging
import os
import re
import zlib
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ..errors import DataError
from ..features.sequences import INPUTS
from ..io import files, tfrecords
from ..io.tfrecords import RecordFile
from ..tokenization.vocabulary import Vocabulary
from . import manifest

log = logging.getLogger("bertkit")
PREDICTIONS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
TRUSTED_SIZE = 2**30  # bytes. Larger records are not read through if a manifest vouches for them.
AGAIN = "Create the records again with create_pretraining_data.py."


@dataclasses.dataclass
class PretrainingRecords:
    name: str
    files: list[RecordFile]
    max_seq_length: int
    max_predictions_per_seq: int
    vocabulary: Vocabulary | None
    largest_id: int = 0
    objective: str = "masked_lm"
    next_sentence: bool = True

    @property
    def path(self) -> str:
        return self.name

    @property
    def checksum(self) -> int:
        return zlib.crc32(repr([file.checksum for file in self.files]).encode())

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            **dict.fromkeys(INPUTS, (self.max_seq_length,)),
            **dict.fromkeys(PREDICTIONS, (self.max_predictions_per_seq,)),
            **({"next_sentence_labels": ()} if self.next_sentence else {}),
        }

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """The first records, with `text_ids`: their ids as they were before masking."""
        stream = itertools.chain.from_iterable(tfrecords.read(file.path) for file in self.files)
        parsed = tfrecords.parse(tf.constant([*itertools.islice(stream, count)]), self.shapes)
        batch = {name: value.numpy() for name, value in parsed.items()}
        text, (rows, slots) = batch["input_ids"].copy(), np.nonzero(batch["masked_lm_weights"])
        if self.objective == "masked_lm":
            places = batch["masked_lm_positions"][rows, slots]
            text[rows, places] = batch["masked_lm_ids"][rows, slots]
        return batch | {"text_ids": text}

    def require_fit(self, vocab_size: int, positions: int) -> None:
        if self.largest_id >= vocab_size:
            raise DataError(
                f"{self.name} has the id {self.largest_id:,}, but the config's vocab_size is "
                f"{vocab_size:,}. Use the config of the vocabulary that made the records."
            )
        if self.max_seq_length > positions:
            raise DataError(
                f"{self.name} has length {self.max_seq_length}, but the model has only {positions} "
                f"positions. Create the records again with --max_seq_length={positions}."
            )

    def require_apart(self, held_out: "PretrainingRecords") -> None:
        """Held-out records must be comparable, and not among these."""
        if self.vocabulary and held_out.vocabulary and self.vocabulary != held_out.vocabulary:
            raise DataError(
                f"{self.name} and {held_out.name} were made with different vocabularies. {AGAIN}"
            )
        ours, theirs = ({os.path.realpath(file.path) for file in r.files} for r in (self, held_out))
        if ours != theirs and ours & theirs:
            raise DataError(
                f"{self.name} takes in the held-out {min(ours & theirs)}. Name the training "
                "records alone."
            )


def open_records(names: str) -> PretrainingRecords:
    """Opens comma-separated files, patterns, folders, and names that records were written as."""
    listed: dict[str, RecordFile | None] = {}  # path: its entry in a manifest
    vocabularies, lengths, firsts = set(), set(), []
    for name in _expand(names):
        if found := manifest.Manifest.find(name):
            listed |= {file.path: file for file in found.files}
            vocabularies.add(found.vocabulary)
            lengths.add((found.max_seq_length, found.max_predictions_per_seq))
        else:
            listed.setdefault(name, None)
        firsts.append(found.files[0].path if found else name)
    if len(vocabularies) > 1:
        raise DataError(f"{names} names records made with different vocabularies. {AGAIN}")
    for path, entry in listed.items():
        files.require_file(path)
        if entry and (size := files.gfile.stat(path).length) != entry.size:
            raise DataError(
                f"{path} is damaged: it has {size:,} bytes, and its manifest says {entry.size:,}. "
                f"{AGAIN}"
            )

    opened, *others = map(_open_first, firsts)
    for other in others:
        for flag in ("objective", "next_sentence"):
            if getattr(other, flag) != getattr(opened, flag):
                raise DataError(
                    f"{opened.name} and {other.name} were made with different --{flag}. Use one "
                    "kind at a time."
                )
    if len(lengths) > 1:
        raise DataError(f"{names} names records of different lengths. Use one length at a time.")
    opened.name, opened.vocabulary = names, next(iter(vocabularies), None)
    trusted = sum(entry.size for entry in listed.values() if entry) > TRUSTED_SIZE
    for path, entry in listed.items():
        opened.files.append(entry if entry and trusted else _scan(path, opened))
    if trusted and opened.vocabulary:
        opened.largest_id = max(opened.largest_id, len(opened.vocabulary) - 1)
    return opened


def describe_first(name: str) -> str:
    """The first of the records that we wrote as `name`, decoded."""
    found = manifest.Manifest.find(name)
    assert found
    features = tfrecords.read_first(found.files[0].path)
    tokens = found.vocabulary.tokens
    values = {name: feature.int64_list.value for name, feature in features.items()}
    text = " ".join(tokens[i] for i in values["input_ids"][: sum(values["input_mask"])])
    answers = zip(values["masked_lm_positions"], values["masked_lm_ids"], strict=True)
    labels = " ".join(f"{place}:{tokens[i]}" for place, i in answers if place)
    lines = [f"Input:  {text}", f"Labels: {labels if _is_masked(features) else 'each next token'}"]
    if "next_sentence_labels" in values:
        lines.append(f"Next:   {'NotNext' if values['next_sentence_labels'][0] else 'IsNext'}")
    return "\n".join(f"  {line}" for line in lines)


def _expand(names: str) -> list[str]:
    expanded: dict[str, str] = {}  # by where they really are
    for name in filter(None, map(str.strip, names.split(","))):
        if files.is_file(name + manifest.SUFFIX):
            paths = [name]
        elif files.gfile.isdir(name + manifest.UNFINISHED_SUFFIX):
            paths = [name + manifest.UNFINISHED_SUFFIX + os.sep]
        else:
            paths = files.find_files(name)
        earlier = set(expanded)
        for path in paths:
            begun, unfinished, _ = path.partition(manifest.UNFINISHED_SUFFIX + os.sep)
            if not unfinished and (shard := re.fullmatch(r"(.*)-\d{5,}-of-\d{5,}", path)):
                begun = shard[1]
            if unfinished or (
                begun != path and files.gfile.isdir(begun + manifest.UNFINISHED_SUFFIX)
            ):
                raise DataError(
                    f"{begun} is unfinished. Rerun its create_pretraining_data.py command."
                )
            path = path.removesuffix(manifest.SUFFIX)
            if files.resolved(path) in earlier:
                log.warning(f"{path} is named twice, and is read once.")
            expanded.setdefault(files.resolved(path), path)
    if not expanded:
        raise DataError(f"{names!r} names no file. Name the records.")
    return list(expanded.values())


def _is_masked(features: Any) -> bool:
    """Left-to-right records have no next sentence, and predict from [CLS], where no mask goes."""
    first = features["masked_lm_positions"].int64_list.value[:1]
    first += features["masked_lm_weights"].float_list.value[:1]
    return "next_sentence_labels" in features or first != [0, 1.0]


def _open_first(path: str) -> PretrainingRecords:
    """What a file's first record says about all of them."""
    try:
        features = tfrecords.read_first(path)
    except StopIteration:
        raise DataError(f"{path} is empty. {AGAIN}") from None
    except (tf.errors.DataLossError, DecodeError):
        raise DataError(
            f"{path} is damaged, or is not a TFRecord file. If it is text, make records of it "
            "with create_pretraining_data.py."
        ) from None
    for name in (*INPUTS, *PREDICTIONS):
        if name not in features:
            raise DataError(
                f"{path} does not hold pre-training records: they have no {name}. {AGAIN}"
            )
    length, predictions = (
        len(features[name].int64_list.value) for name in ("input_ids", "masked_lm_ids")
    )
    return PretrainingRecords(
        path,
        files=[],
        max_seq_length=length,
        max_predictions_per_seq=predictions,
        vocabulary=None,
        objective="masked_lm" if _is_masked(features) else "left_to_right",
        next_sentence="next_sentence_labels" in features,
    )


def _scan(path: str, opened: PretrainingRecords) -> RecordFile:
    """Reads a whole file, to index it and to check each record."""
    index, reader = RecordFile(path), tfrecords.read(path)
    try:
        while block := list(itertools.islice(reader, tfrecords.BLOCK)):
            batch = {
                n: v.numpy() for n, v in tfrecords.parse(tf.constant(block), opened.shapes).items()
            }
            if (faulty := np.flatnonzero(~_is_sound(batch))).size:
                raise DataError(
                    f"{path}, record {index.count + faulty[0] + 1}: it has a negative id, a mask, "
                    f"segment or label other than 0 and 1, or a prediction on padding. {AGAIN}"
                )
            largest = max(batch["input_ids"].max(), batch["masked_lm_ids"].max())
            opened.largest_id = max(opened.largest_id, int(largest))
            for record in block:
                index.add(record)
    except tf.errors.DataLossError:
        raise DataError(f"{path} is damaged after record {index.count:,}. {AGAIN}") from None
    except tf.errors.InvalidArgumentError:
        raise DataError(
            f"{path} has records that are not of length {opened.max_seq_length} with "
            f"{opened.max_predictions_per_seq} predictions, as the first is. Use one length at a "
            "time."
        ) from None
    if not index.count:
        raise DataError(f"{path} is empty. {AGAIN}")
    return index


def _is_sound(batch: dict[str, np.ndarray]) -> np.ndarray:
    mask, positions = batch["input_mask"], batch["masked_lm_positions"]
    switches = np.column_stack(
        [mask, batch["segment_ids"], batch.get("next_sentence_labels", mask)]
    )
    ids = np.column_stack([batch["input_ids"], batch["masked_lm_ids"], positions])
    inside = positions.clip(0, mask.shape[1] - 1)
    on_tokens = (positions == inside) & (np.take_along_axis(mask, inside, 1) == 1)
    return (switches >> 1 == 0).all(1) & (ids >= 0).all(1) & on_tokens.all(1)
