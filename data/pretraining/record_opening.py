"""Opens pre-training records, bertkit's or Google's, and checks them before training starts."""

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
from .manifest import Manifest

log = logging.getLogger("bertkit")
PREDICTIONS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
# Records that have a manifest are not scanned if they are remote, or larger than this many bytes.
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
    # `files`, by source.
    sources: dict[str, list[RecordFile]] = dataclasses.field(default_factory=dict)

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
        """Returns the first records, plus `text_ids`: their ids before masking."""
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
        """Raises if the held-out records use another vocabulary, or are among these records."""
        if self.vocabulary and held_out.vocabulary and self.vocabulary != held_out.vocabulary:
            raise DataError(
                f"{self.name} and {held_out.name} were made with different vocabularies. {AGAIN}"
            )
        ours, theirs = ({os.path.realpath(file.path) for file in r.files} for r in (self, held_out))
        if ours != theirs and ours & theirs:
            raise DataError(
                f"{self.name} takes in the held-out {min(ours & theirs)}. Pass only the training "
                "records."
            )


def are_records(name: str, paths: Callable[[], Sequence[str]]) -> bool:
    """Returns whether `name` refers to records rather than text. `paths` lists its files."""
    is_unfinished = files.gfile.isdir(name + manifest.UNFINISHED_SUFFIX)
    if is_unfinished or files.is_file(name + manifest.SUFFIX):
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
    """Describes records from their first record and manifest alone. The result has no `files`."""
    first = next(iter(_expand([(name, name)])))
    listing = Manifest.find(first)
    opened = _open_first(first, listing)
    vocabulary = listing.vocabulary if listing else None
    return dataclasses.replace(opened, name=name, vocabulary=vocabulary)


def open_records(names: str) -> PretrainingRecords:
    """Opens comma-separated files, patterns, folders, or names that records were written as."""
    return open_sources([(name, name) for name in map(str.strip, names.split(",")) if name], names)


def open_sources(sources: Sequence[tuple[str, str]], names: str) -> PretrainingRecords:
    """Opens and checks the records of several sources.

    Args:
        sources: each source's label, and the name of its records.
        names: what messages call all of the records together.
    """
    source_of_name = _expand(sources)
    if not source_of_name:
        raise DataError(f"{names!r} names no file. Pass the path of the records.")
    listings = {name: Manifest.find(name) for name in source_of_name}
    manifests = [listing for listing in listings.values() if listing]
    if len({listing.vocabulary for listing in manifests}) > 1:
        raise DataError(f"{names} names records made with different vocabularies. {AGAIN}")
    entries, source_of_path = _list_files(listings, source_of_name)
    _require_complete(entries)

    opened, *others = itertools.starmap(_open_first, listings.items())
    for other in others:
        _require_same_kind(opened, other)
    if len({(m.max_seq_length, m.max_predictions_per_seq) for m in manifests}) > 1:
        raise DataError(f"{names} names records of different lengths. Use one length at a time.")
    opened.name, opened.vocabulary = names, manifests[0].vocabulary if manifests else None

    is_trusted = _trusts_manifests(entries)
    for path, entry in entries.items():
        file = entry if entry and is_trusted else _scan(path, opened)
        opened.files.append(file)
        opened.sources.setdefault(source_of_path[path], []).append(file)
    if is_trusted and opened.vocabulary:
        opened.largest_id = max(opened.largest_id, len(opened.vocabulary) - 1)
    return opened


def _list_files(
    listings: Mapping[str, Manifest | None], source_of_name: Mapping[str, str]
) -> tuple[dict[str, RecordFile | None], dict[str, str]]:
    """Returns, by path, each file's manifest entry (or None), and each file's source."""
    entries: dict[str, RecordFile | None] = {}
    source_of_path: dict[str, str] = {}
    for name, listing in listings.items():
        if listing:
            for file in listing.files:
                entries[file.path] = file
                source_of_path.setdefault(file.path, source_of_name[name])
        else:
            entries.setdefault(name, None)
            source_of_path.setdefault(name, source_of_name[name])
    return entries, source_of_path


def _require_complete(entries: Mapping[str, RecordFile | None]) -> None:
    for path, entry in entries.items():
        files.require_file(path)
        if entry and (size := files.gfile.stat(path).length) != entry.size:
            raise DataError(
                f"{path} is damaged: it has {size:,} bytes, but its manifest says {entry.size:,}. "
                f"{AGAIN}"
            )


def _require_same_kind(first: PretrainingRecords, other: PretrainingRecords) -> None:
    field_of_option = {
        "objective": "objective",
        "next_sentence": "next_sentence",
        "dynamic_masking": "has_masks",
    }
    for option, field in field_of_option.items():
        if getattr(other, field) != getattr(first, field):
            raise DataError(
                f"{first.name} and {other.name} were made with different {flag(option)}. Use one "
                "kind at a time."
            )


def _trusts_manifests(entries: Mapping[str, RecordFile | None]) -> bool:
    """Returns whether the files are too large or too remote to scan."""
    is_large = sum(entry.size for entry in entries.values() if entry) > TRUSTED_SIZE
    return is_large or all(entry and files.is_remote(path) for path, entry in entries.items())


def describe_first(name: str) -> str:
    """Returns the first record that bertkit wrote as `name`, as readable text."""
    listing = Manifest.find(name)
    assert listing
    opened = _open_first(name, listing)
    opened.files = listing.files
    row = {name: values[0] for name, values in opened.sample(1).items()}
    return describe_row(row, listing.vocabulary.tokens, opened.objective)


def describe_row(row: Mapping[str, np.ndarray], tokens: Sequence[str], objective: str) -> str:
    """Returns a record's input and labels as readable text."""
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
    """Expands patterns and folders. Returns the source of each file or output name."""
    expanded: dict[str, tuple[str, str]] = {}  # by resolved path
    for source, name in sources:
        if files.is_file(name + manifest.SUFFIX):
            paths = [name]
        elif files.gfile.isdir(name + manifest.UNFINISHED_SUFFIX):
            raise _unfinished(name)
        else:
            paths = files.find_files(name)
        earlier = set(expanded)
        for path in paths:
            _require_finished(path)
            path = path.removesuffix(manifest.SUFFIX)
            if files.resolved(path) in earlier:
                log.warning(f"{path} is named twice, and is read once.")
            expanded.setdefault(files.resolved(path), (path, source))
    return dict(expanded.values())


def _require_finished(path: str) -> None:
    """Refuses a file in a work folder, and a shard of records that still have a work folder."""
    name, is_work_file, _ = path.partition(manifest.UNFINISHED_SUFFIX + os.sep)
    if is_work_file:
        raise _unfinished(name)
    shard = re.fullmatch(r"(.*)-\d{5,}-of-\d{5,}", path)
    if shard and files.gfile.isdir(shard[1] + manifest.UNFINISHED_SUFFIX):
        raise _unfinished(shard[1])


def _unfinished(name: str) -> DataError:
    return DataError(f"{name} is unfinished. Rerun its create_pretraining_data.py command.")


def _is_masked(features: Any) -> bool:
    """Tells masked-LM records from left-to-right ones.

    Left-to-right records have no next-sentence label, and predict from [CLS], which is never
    masked.
    """
    first = features["masked_lm_positions"].int64_list.value[:1]
    first += features["masked_lm_weights"].float_list.value[:1]
    return "next_sentence_labels" in features or first != [0, 1.0]


def _open_first(name: str, listing: Manifest | None) -> PretrainingRecords:
    """Infers the lengths and the objective of all records from the first one."""
    path = listing.files[0].path if listing else name
    try:
        features = tfrecords.read_first(path)
    except StopIteration:
        raise DataError(f"{path} is empty. {AGAIN}") from None
    except (tf.errors.DataLossError, DecodeError):
        raise DataError(
            f"{path} is damaged, or is not a TFRecord file. If it is text, convert it with "
            "create_pretraining_data.py, or rename it to end in .txt."
        ) from None
    has_masks = not listing or listing.max_predictions_per_seq > 0
    required = (*INPUTS, *PREDICTIONS) if has_masks else INPUTS
    if missing := [feature for feature in required if feature not in features]:
        problem = f"{path} does not hold pre-training records: they have no {missing[0]}. {AGAIN}"
        if missing[0] in PREDICTIONS:
            problem += (
                f" If they were made with {flag('dynamic_masking')}, keep them beside their "
                "manifest, and pass the name that they were written as."
            )
        raise DataError(problem)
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
            f"{opened.max_predictions_per_seq} predictions, like the first record. Use one length "
            "at a time."
        ) from None
    if not index.count:
        raise DataError(f"{path} is empty. {AGAIN}")
    return index


def _is_sound(batch: dict[str, np.ndarray]) -> np.ndarray:
    """Returns whether each record has valid ids and flags, and no prediction on padding."""
    mask = batch["input_mask"]
    positions, answers = (batch.get(name, mask[:, :0]) for name in PREDICTIONS[:2])
    switches = np.column_stack(
        [mask, batch["segment_ids"], batch.get("next_sentence_labels", mask)]
    )
    ids = np.column_stack([batch["input_ids"], answers, positions])
    inside = positions.clip(0, mask.shape[1] - 1)
    on_tokens = (positions == inside) & (np.take_along_axis(mask, inside, 1) == 1)
    return (switches >> 1 == 0).all(1) & (ids >= 0).all(1) & on_tokens.all(1)
