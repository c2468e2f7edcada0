"""Opening pre-training records, ours or Google's, and checking them before anything trains."""

import dataclasses
import itertools
import logging
import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ..errors import DataError, flag
from ..features.sequences import INPUTS
from ..io import files, tfrecords
from ..io.tfrecords import RecordFile
from ..tokenization.vocabulary import Vocabulary
from . import manifest
from .dynamic_masking import unmasked

log = logging.getLogger("bertkit")
PREDICTIONS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
# In bytes. Larger or remote records are not read through if they have a manifest.
TRUSTED_SIZE = 2**30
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
    sources: dict[str, list[RecordFile]] = dataclasses.field(default_factory=dict)  # of `files`

    @property
    def has_masks(self) -> bool:
        return self.max_predictions_per_seq > 0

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
            **dict.fromkeys(PREDICTIONS if self.has_masks else (), (self.max_predictions_per_seq,)),
            **({"next_sentence_labels": ()} if self.next_sentence else {}),
        }

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """The first records, with `text_ids`: their ids as they were before masking."""
        stream = itertools.chain.from_iterable(tfrecords.read(file.path) for file in self.files)
        parsed = tfrecords.parse(tf.constant([*itertools.islice(stream, count)]), self.shapes)
        batch = {name: value.numpy() for name, value in parsed.items()}
        is_masked = self.objective == "masked_lm"
        return batch | {"text_ids": unmasked(parsed).numpy() if is_masked else batch["input_ids"]}

    def require_fit(self, vocab_size: int, positions: int) -> None:
        if self.largest_id >= vocab_size:
            raise DataError(
                f"{self.name} has the id {self.largest_id:,}, but the config's vocab_size is "
                f"{vocab_size:,}. Use the config of the vocabulary that made the records."
            )
        if self.max_seq_length > positions:
            raise DataError(
                f"{self.name} has length {self.max_seq_length}, but the model has only {positions} "
                f"positions. Create the records again with {flag('max_seq_length', positions)}."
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


def are_records(name: str, paths: Callable[[], Sequence[str]]) -> bool:
    """Whether a name is of records, and not of text. `paths` finds its files."""
    if files.is_file(name + manifest.SUFFIX) or files.gfile.isdir(
        name + manifest.UNFINISHED_SUFFIX
    ):
        return True
    path = paths()[0]
    if re.search(
        r"\.(tf_?records?(-\d+-of-\d+)?|manifest\.json)$|\.unfinished/(piece|shard)-", path
    ):
        return True
    return not path.lower().endswith((".gz", ".zst", *files.NOT_TEXT)) and bool(
        re.match(rb"(?s).{5}\0{3}.{4}\n", files.read_start(path, 13))  # a length, its CRC, a proto
    )


def peek(name: str) -> PretrainingRecords:
    """What the first record and its manifest say. It has no `files`, since it reads no further."""
    first = next(iter(_expand([(name, name)])))
    found = manifest.Manifest.find(first)
    opened = _open_first(found.files[0].path if found else first, found)
    return dataclasses.replace(opened, name=name, vocabulary=found.vocabulary if found else None)


def open_records(names: str) -> PretrainingRecords:
    """Opens comma-separated files, patterns, folders, and names that records were written as."""
    return open_sources([(name, name) for name in map(str.strip, names.split(",")) if name], names)


def open_sources(sources: Sequence[tuple[str, str]], names: str) -> PretrainingRecords:
    """Each source is what to call it, and the name of its records. `names` is for all of them."""
    listed: dict[str, RecordFile | None] = {}  # path: its entry in a manifest
    vocabularies, lengths, firsts, source_of = set(), set(), [], dict[str, str]()
    if not (expanded := _expand(sources)):
        raise DataError(f"{names!r} names no file. Name the records.")
    for name, source in expanded.items():
        if found := manifest.Manifest.find(name):
            listed |= {file.path: file for file in found.files}
            vocabularies.add(found.vocabulary)
            lengths.add((found.max_seq_length, found.max_predictions_per_seq))
        else:
            listed.setdefault(name, None)
        firsts.append((found.files[0].path if found else name, found))
        for path in [file.path for file in found.files] if found else [name]:
            source_of.setdefault(path, source)
    if len(vocabularies) > 1:
        raise DataError(f"{names} names records made with different vocabularies. {AGAIN}")
    for path, entry in listed.items():
        files.require_file(path)
        if entry and (size := files.gfile.stat(path).length) != entry.size:
            raise DataError(
                f"{path} is damaged: it has {size:,} bytes, and its manifest says {entry.size:,}. "
                f"{AGAIN}"
            )

    opened, *others = itertools.starmap(_open_first, firsts)
    kinds = {
        "objective": "objective",
        "next_sentence": "next_sentence",
        "dynamic_masking": "has_masks",
    }
    for other in others:
        for option, field in kinds.items():
            if getattr(other, field) != getattr(opened, field):
                raise DataError(
                    f"{opened.name} and {other.name} were made with different {flag(option)}. Use "
                    "one kind at a time."
                )
    if len(lengths) > 1:
        raise DataError(f"{names} names records of different lengths. Use one length at a time.")
    opened.name, opened.vocabulary = names, next(iter(vocabularies), None)
    trusted = sum(entry.size for entry in listed.values() if entry) > TRUSTED_SIZE
    trusted |= all(entry and files.is_remote(path) for path, entry in listed.items())
    for path, entry in listed.items():
        opened.files.append(entry if entry and trusted else _scan(path, opened))
        opened.sources.setdefault(source_of[path], []).append(opened.files[-1])
    if trusted and opened.vocabulary:
        opened.largest_id = max(opened.largest_id, len(opened.vocabulary) - 1)
    return opened


def describe_first(name: str) -> str:
    """The first of the records that we wrote as `name`, decoded."""
    found = manifest.Manifest.find(name)
    assert found
    opened = _open_first(found.files[0].path, found)
    opened.files = found.files
    row = {name: values[0] for name, values in opened.sample(1).items()}
    return describe_row(row, found.vocabulary.tokens, opened.objective)


def describe_row(row: Mapping[str, np.ndarray], tokens: Sequence[str], objective: str) -> str:
    """What the model is shown, and what it must predict."""
    text = " ".join(tokens[i] for i in row["input_ids"][row["input_mask"] == 1])
    lines = [f"Input:  {text}"]
    if objective == "left_to_right":
        lines.append("Labels: each next token")
    elif "masked_lm_ids" in row:
        answers = zip(row["masked_lm_positions"], row["masked_lm_ids"], strict=True)
        lines.append("Labels: " + " ".join(f"{place}:{tokens[i]}" for place, i in answers if place))
    if "next_sentence_labels" in row:
        lines.append(f"Next:   {'NotNext' if row['next_sentence_labels'] else 'IsNext'}")
    return "\n".join(f"  {line}" for line in lines)


def _expand(sources: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Each file or written name, with its source."""
    expanded: dict[str, tuple[str, str]] = {}  # by where they really are
    for source, name in sources:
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
            expanded.setdefault(files.resolved(path), (path, source))
    return dict(expanded.values())


def _is_masked(features: Any) -> bool:
    """Left-to-right records have no next sentence, and predict from [CLS], where no mask goes."""
    first = features["masked_lm_positions"].int64_list.value[:1]
    first += features["masked_lm_weights"].float_list.value[:1]
    return "next_sentence_labels" in features or first != [0, 1.0]


def _open_first(path: str, found: manifest.Manifest | None) -> PretrainingRecords:
    """What a file's first record says about all of them."""
    try:
        features = tfrecords.read_first(path)
    except StopIteration:
        raise DataError(f"{path} is empty. {AGAIN}") from None
    except (tf.errors.DataLossError, DecodeError):
        raise DataError(
            f"{path} is damaged, or is not a TFRecord file. If it is text, make records of it "
            "with create_pretraining_data.py, or rename it to end in .txt."
        ) from None
    has_masks = not found or found.max_predictions_per_seq > 0
    for name in (*INPUTS, *PREDICTIONS) if has_masks else INPUTS:
        if name not in features:
            raise DataError(
                f"{path} does not hold pre-training records: they have no {name}. {AGAIN}"
                + (
                    f" If {flag('dynamic_masking')} made them, name them as then, beside their "
                    "manifest."
                    if name in PREDICTIONS
                    else ""
                )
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
        objective="masked_lm" if not has_masks or _is_masked(features) else "left_to_right",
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
            largest = max(batch[name].max() for name in batch if name.endswith("_ids"))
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
    mask = batch["input_mask"]
    positions, answers = (batch.get(name, mask[:, :0]) for name in PREDICTIONS[:2])
    switches = np.column_stack(
        [mask, batch["segment_ids"], batch.get("next_sentence_labels", mask)]
    )
    ids = np.column_stack([batch["input_ids"], answers, positions])
    inside = positions.clip(0, mask.shape[1] - 1)
    on_tokens = (positions == inside) & (np.take_along_axis(mask, inside, 1) == 1)
    return (switches >> 1 == 0).all(1) & (ids >= 0).all(1) & on_tokens.all(1)
