"""Labelled texts in memory, and the conversion of their labels to class ids or scores."""

import collections
import dataclasses
import logging
import math
import random
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, flag
from ..io.inputs import Input
from . import label_columns, label_names, label_sets
from .label_sets import Labels
from .tables import Table, key
from .values import NUMBER

log = logging.getLogger("bertkit")

INTEGER = re.compile(r"[-+]?\d{1,18}([.,]0+)?")
NO_GOLD_LABEL = ("-", "-1")  # how SNLI and Hugging Face mark a row that has no label


@dataclasses.dataclass
class Labelled:
    """Texts or text pairs, with the table that they came from and any labels."""

    table: Table
    texts: list[str]
    pairs: list[str] | None  # the second text of each row
    labels: list[str] | None
    _: dataclasses.KW_ONLY  # so that a subclass can add fields with no default
    label_name: str | None = None  # of the label column
    sets: list[Labels] | None = None  # replaces `labels` in multi-label data
    names: Labels = ()  # all the classes, if the file or the user specifies their order
    text_names: Labels = ()  # the text columns, if several were joined

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def path(self) -> Input:
        return self.table.path

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii([self.texts, self.pairs, self.sets or self.labels]).encode())

    def inputs(self) -> Iterator[tuple[str, ...]]:
        """Yields (text,) or (text, pair) for each row."""
        return zip(*filter(None, [self.texts, self.pairs]), strict=True)

    def place(self, row: int) -> str:
        """Formats the file and line of a row for a message."""
        return self.table.place(row)

    def where(self, rows: Sequence[int]) -> "Labelled":
        """Returns a copy with only these rows."""

        def select(column: list[Any] | None) -> Any:
            return column and [column[row] for row in rows]

        return dataclasses.replace(
            self,
            table=self.table.where(rows),
            texts=select(self.texts),
            pairs=select(self.pairs),
            labels=select(self.labels),
            sets=select(self.sets),
        )

    def labels_by_row(self) -> list[Labels]:
        """Returns a tuple of labels for each row, for both single-label and multi-label data."""
        return self.sets or [(label,) for label in self.labels or []]


def plain(label: str) -> str:
    """Writes a whole number in its simplest form: 2.0 and 2.00E+00 → 2"""
    if re.fullmatch(r"-?\d(\.\d{1,20})?[eE]\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"[.,]0+$", "", label) if INTEGER.fullmatch(label) else label


def with_names(data: Labelled, names: Labels, path: str) -> Labelled:
    """Replaces numbered labels with their `names`, which were read from `path`."""
    name_of = label_names.namer(names)
    sets = []
    for row, labels in enumerate(data.labels_by_row()):
        row_names = tuple(name_of(plain(label)) or "" for label in labels)
        if "" in row_names:
            raise DataError(
                f"{data.place(row)}: {path} has no name for the label "
                f"{labels[row_names.index('')][:40]!r}. It names the labels 0 to {len(names) - 1}."
            )
        sets.append(row_names)
    if data.sets:
        return dataclasses.replace(data, sets=sets, names=names)
    return dataclasses.replace(data, labels=[label for (label,) in sets] or None, names=names)


def has_scores(data: Labelled) -> bool:
    """Returns whether the labels are regression targets. Whole numbers, even 1.0, are classes.

    Raises if whole numbers look like quantities, such as prices.
    """
    if data.names or not data.labels:
        return False
    numbers = [plain(label) for label in data.labels if NUMBER.fullmatch(label)]
    # A majority is enough, so that one stray word is reported and does not turn scores to classes.
    if 2 * len(numbers) <= len(data.labels):
        return False
    if not all(map(INTEGER.fullmatch, numbers)):
        return True
    counts = collections.Counter(map(int, numbers))
    are_class_ids = min(counts) >= -1 and max(counts) <= 2 * len(counts)
    seldom_repeat = len(counts) >= 10 and 2 * list(counts.values()).count(1) >= len(counts)
    is_wide_scale = len(counts) > 20 and key(data.label_name or "") in label_columns.SCORE_NAMES
    if (seldom_repeat and not are_class_ids) or is_wide_scale:
        raise DataError(
            f"{data.place(0)}: {data.label_name!r} has {len(counts):,} different whole numbers in "
            f"{len(data):,} rows, from {min(counts)} to {max(counts)}, which could be scores or "
            f"classes. Give {flag('regression')} for scores, or {flag('regression', False)} for "
            "classes."
        )
    return False


def scores(data: Labelled, fix: str = "") -> np.ndarray:
    """Returns the labels as floats. `fix` ends the error message for a label that is no number."""
    fix = fix or f"Correct it, or give {flag('regression', False)} if the labels are classes."
    labels = data.labels or []
    values = []
    for row, label in enumerate(labels):
        value = float(label.replace(",", ".")) if NUMBER.fullmatch(label) else math.inf
        if abs(value) > 1e15:
            raise DataError(f"{data.place(row)}: the score {label!r} is not a usable number. {fix}")
        values.append(value)
    with_commas = [label for label in labels if "," in label]
    could_be_thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", label) for label in with_commas)
    if with_commas and could_be_thousands and data.table.separator != ";":
        raise DataError(
            f"{data.place(labels.index(with_commas[0]))}: in {with_commas[0]!r} the comma may mark "
            "decimals or thousands. Use a decimal point, and no thousands separator."
        )
    return np.array(values, np.float32)


def class_names(data: Labelled) -> tuple[str, ...]:
    """Returns the classes in their specified order, or else sorted by value or alphabetically."""
    names = _distinct_labels(data)
    if len(names) == 1 and not data.sets:
        raise DataError(
            f"{data.path} has only one class, {names[0]!r}, but a classifier needs at least two. "
            f"Check {flag('label_column')}."
        )
    if data.names:
        return _in_specified_order(data, names)
    if len(names) > max(sum(map(len, data.labels_by_row())) / 2, 50):
        raise DataError(
            f"{data.path} has {len(names):,} classes in {len(data):,} rows. Check "
            f"{flag('label_column')}, or give {flag('regression')} if the labels are scores."
        )
    return tuple(sorted(names, key=int) if all(map(INTEGER.fullmatch, names)) else names)


def _distinct_labels(data: Labelled) -> list[str]:
    spellings: dict[str, str] = {}
    for row, labels in enumerate(data.labels_by_row()):
        for label in map(plain, labels):
            first_spelling = spellings.setdefault(label.casefold(), label)
            if first_spelling != label:
                raise DataError(
                    f"{data.place(row)}: the labels {label!r} and {first_spelling!r} differ only "
                    "in case. Use one spelling for each class."
                )
    return sorted(spellings.values())


def _in_specified_order(data: Labelled, used_names: list[str]) -> tuple[str, ...]:
    """Returns `data.names`, followed by any other labels that the rows use."""
    used_keys = {name.casefold() for name in used_names}
    if unused := [name for name in data.names if plain(name).casefold() not in used_keys]:
        shown = ", ".join(map(repr, unused[:10])) + (", …" if len(unused) > 10 else "")
        log.warning(f"No row of {data.path} has {shown}, so the model cannot learn those labels.")
    specified_keys = {plain(name).casefold() for name in data.names}
    return (*data.names, *(name for name in used_names if name.casefold() not in specified_keys))


def _label_ids(data: Labelled, names: Sequence[str]) -> list[list[int]]:
    """Matches each row's labels to `names`, ignoring case.

    If the labels are all numbers and no name is, the labels are used as indices. The caller must
    then check that the model's predictions confirm this order.
    """
    label_rows = data.labels_by_row()
    are_numbers = all(INTEGER.fullmatch(label) for labels in label_rows for label in labels)
    if are_numbers and not any(map(INTEGER.fullmatch, names)):
        id_of = {str(index): index for index in range(len(names))}
    else:
        id_of = {plain(name).casefold(): index for index, name in enumerate(names)}
    id_rows = []
    for row, labels in enumerate(label_rows):
        ids = [id_of.get(plain(label).casefold(), -1) for label in labels]
        if -1 in ids:
            advice = f" If it is several labels, give {flag('label_separator')}."
            raise DataError(
                f"{data.place(row)}: the label {labels[ids.index(-1)][:40]!r} is not one of the "
                f"model's classes ({', '.join(names[:20])}). Correct it, or remove the row."
                + (advice if data.sets else "")
            )
        id_rows.append(ids)
    return id_rows


def class_ids(data: Labelled, names: Sequence[str]) -> np.ndarray:
    """Returns the index in `names` of each row's label."""
    return np.array(_label_ids(data, names), np.int32).reshape(-1)


def indicators(data: Labelled, names: Sequence[str]) -> np.ndarray:
    """Returns a [rows, labels] matrix that is 1 where the row has the label."""
    matrix = np.zeros((len(data), len(names)), np.int32)
    for row, ids in enumerate(_label_ids(data, names)):
        matrix[row, ids] = 1
    return matrix


def hold_out(data: Labelled, seed: int, *, keep_classes: bool) -> tuple[Labelled, Labelled]:
    """Holds out a random tenth of the rows. If `keep_classes`, each class keeps a training row."""
    labels = [plain(label) for label in label_sets.rarest(data.labels_by_row())]
    training_counts = collections.Counter(labels)
    size = max(round(len(data) / 10), 1)
    held_out: set[int] = set()
    for row in random.Random(seed).sample(range(len(data)), len(data)):
        if len(held_out) < size and (training_counts[labels[row]] > 1 or not keep_classes):
            training_counts[labels[row]] -= 1
            held_out.add(row)
    return split_rows(data, held_out)


def split_rows(data: Labelled, held_out: set[int]) -> tuple[Labelled, Labelled]:
    """Returns the training rows and the held-out rows."""
    if len(held_out) in (0, len(data)):
        raise DataError(
            f"{data.path} has too few rows to hold some out. Add rows, or give {flag('eval_file')}."
        )
    training_rows = [row for row in range(len(data)) if row not in held_out]
    return data.where(training_rows), data.where(sorted(held_out))
