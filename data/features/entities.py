"""From tags to entities and back, in any scheme: IOB1, IOB2, BIOES, BMES or BILOU.

words    Ann   Lee   Bo    left
tags     I-PER I-PER B-PER O      →   PER 0:2, PER 2:3
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...runtime import word_parts
from ..errors import DataError
from ..io import ragged
from ..io.inputs import line_of
from ..readers.conll import Tagged
from .entity_words import Parts


class Entities(NamedTuple):
    """`start` and `end` are word indices into the concatenated sentences."""

    start: tf.Tensor
    end: tf.Tensor
    type: tf.Tensor


def _meanings(tag_ids: tf.Tensor, labels: Sequence[str]) -> tuple[list[str], tf.Tensor, tf.Tensor]:
    """Returns the labels' types, each tag's type index (-1 for O), and which tags open one."""
    types = ["" if label == "O" else re.sub("^[BIESLUM]-", "", label) for label in labels]
    kind = tf.gather([types.index(name) if name else -1 for name in types], tag_ids)
    return types, kind, tf.gather([label[:2] in ("B-", "S-", "U-") for label in labels], tag_ids)


def group(tag_ids: tf.Tensor, sentence_splits: tf.Tensor, labels: Sequence[str]) -> Entities:
    """Groups tags into entities as conlleval does: an I- tag with nothing to continue opens one."""
    types, kind, opens = _meanings(tag_ids, labels)
    closes = tf.gather([label[:2] in ("E-", "S-", "L-", "U-") for label in labels], tag_ids)

    # Whether there is a boundary between each two words, and at both ends.
    size = tf.size(tag_ids)
    boundary = (
        tf.math.unsorted_segment_sum(tf.ones_like(sentence_splits), sentence_splits, size + 1) > 0
    )
    boundary |= (
        tf.pad(opens, [[0, 1]])
        | tf.pad(closes, [[1, 0]])
        | (tf.pad(kind, [[0, 1]]) != tf.pad(kind, [[1, 0]]))
    )
    start = ragged.where(boundary[:-1] & (kind >= 0))
    last = ragged.where(boundary[1:] & (kind >= 0))
    return Entities(start, last + 1, tf.gather(types, tf.gather(kind, start)))


def _attached(parts: Parts, tag_ids: tf.Tensor, labels: Sequence[str]) -> tf.Tensor:
    """Returns whether each part is attached to the previous part, and so needs no tag of its own.

    Nothing attaches to the start of a word that is not an entity, as in "ex-Google". After an
    entity, a connector attaches ("London-based"), unless it is tagged O and lies between a place or
    organization and another entity ("Paris-London"). Any other mark attaches only if the entity
    continues through it ("AC/DC").
    """

    def previous(values: tf.Tensor) -> tf.Tensor:
        return tf.roll(values, 1, 0)

    types, kind, opens = _meanings(tag_ids, labels)
    seen = ragged.splits(tf.cast((kind >= 0) & ~parts.is_mark, tf.int32))
    has_entity = seen[:-1] > tf.gather(seen, tf.gather(parts.word_splits, parts.word))
    is_divisible = tf.gather([bool(word_parts.DIVISIBLE.match(name)) for name in types], tag_ids)
    divides = opens & previous((kind < 0) & previous(is_divisible))
    goes_on = ~opens & (kind >= 0) & (kind == previous(kind))
    holds = tf.where(previous(parts.is_connector), ~divides, goes_on)
    attached = has_entity & ~parts.is_mark & holds
    return attached | (parts.is_mark & tf.roll(attached, -1, 0))


def in_texts(
    texts: tf.Tensor,
    parts: Parts,
    tag_ids: tf.Tensor,
    probabilities: tf.Tensor,
    labels: Sequence[str],
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Groups the parts' tags into entities. Returns their columns, and the splits by text."""
    is_head = ~_attached(parts, tag_ids, labels)
    heads = ragged.where(is_head)
    grouped = group(
        tf.gather(tf.where(parts.is_mark, len(labels), tag_ids), heads),
        ragged.count_before(is_head, tf.gather(parts.word_splits, parts.paragraph_splits)),
        [*labels, "O"],
    )
    sizes = grouped.end - grouped.start
    scores = tf.gather(probabilities, tf.gather(heads, ragged.ranges(grouped.start, sizes)))
    first = tf.gather(heads, grouped.start)
    last = tf.gather(tf.concat([heads, [tf.size(is_head)]], 0), grouped.end) - 1
    start, end = tf.gather(parts.starts, first), tf.gather(parts.ends, last)
    splits = tf.searchsorted(first, parts.text_splits)
    owners = ragged.row_of_each(ragged.differences(splits))
    columns = {
        "text": ragged.characters(texts, owners, start, end),
        "type": grouped.type,
        "start": start,
        "end": end,
        "score": tf.math.segment_mean(scores, ragged.row_of_each(sizes)),
    }
    is_kept = ~tf.strings.regex_full_match(columns["text"], word_parts.PUNCTUATION)
    kept = {name: tf.gather(values, ragged.where(is_kept)) for name, values in columns.items()}
    return kept, ragged.count_before(is_kept, splits)


def find(tags: Sequence[str], sentence_lengths: Sequence[int]) -> list[tuple[int, int, str]]:
    """Returns the (start, end, type) of each entity."""
    labels, ids = np.unique(tags, return_inverse=True)
    splits = ragged.splits(tf.constant(sentence_lengths))
    start, end, kind = group(tf.constant(ids, tf.int32), splits, labels.tolist())
    return list(
        zip(
            start.numpy().tolist(),
            end.numpy().tolist(),
            map(bytes.decode, kind.numpy()),
            strict=True,
        )
    )


def in_file(data: Tagged) -> list[tuple[int, int, str]]:
    return find(data.all("tags"), [len(sentence.words) for sentence in data.sentences])


def label_names(data: Tagged) -> tuple[str, ...]:
    """Returns the labels for this training set, in IOB2 whatever scheme the file uses."""
    types = sorted({kind for *_, kind in in_file(data)})
    if not types:
        raise DataError(
            f"{data.path} has no entities: every tag is O. Check that the tag is the last column."
        )
    folded = [kind.casefold() for kind in types]
    if twins := [kind for kind in types if folded.count(kind.casefold()) > 1]:
        line = next(
            line
            for sentence in data.sentences
            for line, tag in zip(sentence.lines, sentence.tags, strict=True)
            if tag[2:] == twins[-1]
        )
        raise DataError(
            f"{line_of(data.path, line)}: the types {' and '.join(twins[:2])} differ only in case. "
            "Use one spelling for each type."
        )
    return ("O", *(f"{prefix}-{kind}" for kind in types for prefix in "BI"))


def tag_ids(data: Tagged, labels: Sequence[str]) -> np.ndarray:
    """Returns each word's label id, after converting the tags to the scheme of `labels`."""
    ids = {label: index for index, label in enumerate(labels)}
    result = np.full(len(data.all("words")), ids.get("O", 0), np.int32)
    for start, end, kind in in_file(data):
        # For each word, the prefixes in order of preference. The first that the labels have is
        # used.
        preferences = (
            ["SUBI"] if end - start == 1 else ["BI", *["IMB"] * (end - start - 2), "ELIMB"]
        )
        for word, prefixes in enumerate(preferences, start):
            candidates = [ids[label] for prefix in prefixes if (label := f"{prefix}-{kind}") in ids]
            if not candidates:
                line = [line for sentence in data.sentences for line in sentence.lines][word]
                known = ", ".join(sorted({label[2:] for label in labels if label != "O"}))
                raise DataError(
                    f"{line_of(data.path, line)}: the type {kind!r} is not one that the model is "
                    f"trained on ({known}). Correct the tag."
                )
            result[word] = candidates[0]
    return result
