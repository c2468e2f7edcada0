"""Texts or pairs of texts with labels: finding them in a table, and numbering their labels."""

import collections
import dataclasses
import logging
import math
import random
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, flag
from ..io.inputs import Input, line_of
from . import (
    class_exports,
    dialects,
    label_columns,
    label_names,
    label_sets,
    loose_texts,
    printed_lists,
    prodigy,
)
from .label_columns import LABEL_NAMES as LABEL_NAMES
from .label_columns import OTHER_LABEL_NAMES as OTHER_LABEL_NAMES
from .label_columns import Columns as Columns
from .label_sets import Labels
from .tables import NUMBER, Hints, Table, as_text, key, read_table

log = logging.getLogger("bertkit")

INTEGER = re.compile(r"[-+]?\d{1,18}([.,]0+)?")
NO_GOLD_LABEL = ("-", "-1")  # as SNLI and Hugging Face mark such a row


@dataclasses.dataclass
class Labelled:
    table: Table
    texts: list[str]
    pairs: list[str] | None
    labels: list[str] | None
    _: dataclasses.KW_ONLY  # so that a subclass may add fields with no default
    label_name: str | None = None
    # In place of `labels`, where a row has any number of them.
    sets: list[Labels] | None = None
    names: Labels = ()  # all the classes, if their order is stated
    text_names: Labels = ()  # of columns that were joined

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def path(self) -> Input:
        return self.table.path

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii([self.texts, self.pairs, self.sets or self.labels]).encode())

    def inputs(self) -> Iterator[tuple[str, ...]]:
        return zip(*filter(None, [self.texts, self.pairs]), strict=True)

    def place(self, row: int) -> str:
        return line_of(self.table.path, self.table.lines[row])

    def where(self, rows: Sequence[int]) -> "Labelled":
        columns = {name: getattr(self, name) for name in ("texts", "pairs", "labels", "sets")}
        picked: dict[str, Any] = {n: v and [v[row] for row in rows] for n, v in columns.items()}
        return dataclasses.replace(self, table=self.table.where(rows), **picked)

    def each(self) -> list[Labels]:
        """Every row's labels."""
        return self.sets or [(label,) for label in self.labels or []]


def read_labelled(
    path: Input,
    columns: Columns,
    encoding: str = "utf-8",
    *,
    needs_labels: bool,
    hints: Hints | None = None,
) -> Labelled:
    """Reads a user's own file."""
    table = read_table(
        path,
        label_columns.text_headers(columns),
        encoding,
        columns=columns.all,
        labels=label_columns.label_headers(columns),
        needs_labels=needs_labels,
        hints=hints,
    )
    # Predictions are written beside the cells as they were, whatever is made of those here.
    as_read = None if needs_labels else dataclasses.replace(table, rows=[*map(list, table.rows)])
    table, names = class_exports.with_labels(table, LABEL_NAMES, columns.label, needs_labels)
    _check_first_row(table, columns, needs_labels)
    first, second = label_columns.find_texts(table, columns)
    label = label_columns.find_labels(table, columns, names, first + second, needs_labels)
    if len(label) == 1 and not columns.is_literal:
        table.parse(label[0], printed_lists.of_texts)
    if len({*first, *second, *label}) < len(first + second + label):
        raise DataError(
            f"{path}: one column is named for two things. Its columns are {table.names()}."
        )
    are_sets = len(label) > 1 or columns.are_sets
    if len(label) == 1:
        table, are_sets = prodigy.with_answers(
            table, first + second, label[0], are_sets, columns.skips, needs_labels
        )
    if needs_labels:
        table = dialects.labelled_rows(table, first + second, label)
    elif label and (unlabelled := dialects.without_labels(table, label)):
        log.warning(
            f"{line_of(path, table.lines[min(unlabelled)])}: this is one of {len(unlabelled):,} "
            f"{unlabelled[min(unlabelled)]}, so the file is predicted, but not scored."
        )
        label = []
    if label and are_sets is None:
        are_sets = label_sets.has_lists(table, label[0])
    is_fasttexts = table.form == loose_texts.FASTTEXT  # which itself trains on no such line
    if (columns.skips or is_fasttexts) and needs_labels:
        table = _fully_labelled(table, label, bool(are_sets))
    roles = {"text": first, "second text": second, "label": label}
    reserved = {"group, time or weight": table.find(columns.reserved)}
    log.info(table.account(len(table.rows), roles | reserved))
    single = label[0] if label and not are_sets else None
    data = from_table(table, first, second or None, single, needs_labels=needs_labels)
    dialects.require_texts(path, table.lines, data.texts)
    if len(first) > 1:
        data.text_names = tuple(table.header[column] for column in first)
    if label and are_sets:
        data.label_name = ",".join(table.header[column] for column in label)
        _add_sets(data, label, columns, needs_labels)
    if as_read:
        as_read.form = table.form
    data.names = _stated_classes(data) or data.names
    for row, (texts, labels) in enumerate(zip(data.inputs(), data.sets or (), strict=False)):
        if needs_labels and not any([*texts, *labels]):
            raise DataError(
                f"{data.place(row)}: the row has neither a text nor a label. Remove it."
            )
    return dataclasses.replace(data, table=as_read or table)


def _check_first_row(table: Table, columns: Columns, needs_labels: bool) -> None:
    """A file that is said to have no header may start with one, or with a title."""
    if len(columns.all) < 2 or table.header != [*columns.all] or table.lines[:1] != [1]:
        return
    names = [*label_columns.text_headers(Columns()), *LABEL_NAMES, *OTHER_LABEL_NAMES, "id"]
    usual, place = set(map(key, names)), line_of(table.path, 1)
    if all(isinstance(cell, str) and key(cell) in usual for cell in table.rows[0]):
        raise DataError(f"{place}: this looks like a header. Leave out {flag('columns')}.")
    if needs_labels and not any(map(as_text, table.rows[0][1:])):
        log.warning(f"{place}: it has one cell, and is read as a row. If it is a title, remove it.")


def _fully_labelled(table: Table, label: list[int], are_sets: bool) -> Table:
    """Leaves out and counts the rows that lack their label, or an entry of a 0/1 column."""
    if len(label) > 1:
        gaps = {row for column in label for row in label_sets.gaps(table, column)}
        table.left_out["rows with an empty cell among their labels"] = len(gaps)
    elif are_sets:
        return table
    else:
        gaps = {row for row, cell in enumerate(table.cells(label[0])) if not cell}
        table.left_out["rows with no label"] = len(gaps)
    return table.where([row for row in range(len(table.rows)) if row not in gaps])


def _stated_classes(data: Labelled) -> Labels:
    """The classes that the file lists for its label column, if the rows agree with that list."""
    stated = data.table.class_names.get(data.label_name or "", ())
    names = tuple(unicodedata.normalize("NFC", name.strip()) for name in stated)
    if names == tuple(map(str, range(len(names)))):  # a ClassLabel that only counts its classes
        return ()
    used = {plain(label) for labels in data.each() for label in labels}
    return names if used <= {*map(plain, names), *NO_GOLD_LABEL} else ()


def _add_sets(data: Labelled, label: list[int], columns: Columns, needs_labels: bool) -> None:
    try:
        sets, data.names = (
            label_sets.from_columns(data.table, label)
            if len(label) > 1
            else label_sets.from_cells(data.table, label[0], columns.separator, columns.is_literal)
        )
    except DataError as error:
        if needs_labels:
            raise
        log.warning(f"{error} Until then this file is predicted, but not scored.")
        return
    if any(sets) and not all(sets) and not needs_labels:
        log.info(
            f"{data.path}: {sets.count(()):,} rows have no label, and are scored as having none."
        )
    if any(sets):
        data.sets = [tuple(dict.fromkeys(map(plain, labels))) for labels in sets]
    elif needs_labels:
        raise DataError(f"{data.path}: no row has a label. Check {flag('label_column')}.")


def with_names(data: Labelled, names: Labels, path: str) -> Labelled:
    """Replaces each number with the name that the file at `path` gives it."""
    name_of = label_names.namer(names)
    sets = [tuple(name_of(plain(label)) or "" for label in labels) for labels in data.each()]
    for row, (labels, found) in enumerate(zip(data.each(), sets, strict=True)):
        if "" in found:
            raise DataError(
                f"{data.place(row)}: {path} has no name for the label "
                f"{labels[found.index('')][:40]!r}. Its lines are the labels 0 to {len(names) - 1}."
            )
    if data.sets:
        return dataclasses.replace(data, sets=sets, names=names)
    return dataclasses.replace(data, labels=[label for (label,) in sets] or None, names=names)


def _joined(table: Table, columns: int | Sequence[int]) -> list[str]:
    each = [table.cells(column) for column in ([columns] if isinstance(columns, int) else columns)]
    return (
        each[0] if len(each) == 1 else [" ".join(filter(None, c)) for c in zip(*each, strict=True)]
    )


def from_table(
    table: Table,
    text: int | Sequence[int],
    pair: int | Sequence[int] | None,
    label: int | None,
    *,
    needs_labels: bool,
) -> Labelled:
    try:
        cells = None if label is None else table.cells(label)
    except DataError as error:
        if needs_labels:
            raise
        log.warning(f"{error} Until then this file is predicted, but not scored.")
        cells = None
    labels = cells and [unicodedata.normalize("NFC", cell) for cell in cells]
    data = Labelled(
        table, _joined(table, text), None if pair is None else _joined(table, pair), labels
    )
    data.label_name = None if label is None else table.header[label]
    if not any(data.texts):
        raise DataError(
            f"{table.path} has no text in its column "
            f"{table.names([text] if isinstance(text, int) else text)}. Check the file."
        )
    if labels and not needs_labels and set(map(plain, labels)) in ({"-"}, {"-1"}):
        log.info(f"{table.path} hides its labels, so it is predicted, but not scored.")
        data.labels = None
    if labels and "" in labels:
        if needs_labels:
            raise DataError(
                f"{data.place(labels.index(''))}: the row has no label. Give it one, or leave such "
                f"rows out with {flag('skip_unlabelled')}; or, if a row may have any number, give "
                f"{flag('multi_label')}."
            )
        if any(labels):
            log.warning(
                f"{data.place(labels.index(''))}: the row has no label, so this file is not scored."
            )
        data.labels = None
    for texts in (data.texts, data.pairs or []):
        if "" in texts:
            log.warning(
                f"{data.place(texts.index(''))}: a text is empty ({texts.count(''):,} in all). "
                "Such rows are kept."
            )
    return data


def has_scores(data: Labelled) -> bool:
    """Decimals are scores to regress on. Whole numbers are classes, even when written as 1.0.

    Refuses whole numbers that look like quantities, such as prices.
    """
    labels = [] if data.names else data.labels or []
    numbers = [plain(label) for label in labels if NUMBER.fullmatch(label)]
    # A stray word among scores should be reported as that, and not make every score a class.
    if 2 * len(numbers) <= len(labels):
        return False
    if not all(map(INTEGER.fullmatch, numbers)):
        return True
    counts = collections.Counter(map(int, numbers))
    are_class_ids = min(counts) >= -1 and max(counts) <= 2 * len(counts)
    seldom_repeat = len(counts) >= 10 and 2 * [*counts.values()].count(1) >= len(counts)
    is_wide_scale = len(counts) > 20 and key(data.label_name or "") in label_columns.SCORE_NAMES
    if (seldom_repeat and not are_class_ids) or is_wide_scale:
        raise DataError(
            f"{data.place(0)}: {data.label_name!r} has {len(counts):,} different whole numbers in "
            f"{len(data):,} rows, from {min(counts)} to {max(counts)}, which may be scores or "
            f"classes. Give {flag('regression')} for scores, or {flag('regression', False)} for "
            "classes."
        )
    return False


def scores(data: Labelled, fix: str = "") -> np.ndarray:
    fix = fix or f"Correct it, or give {flag('regression', False)} for classes."
    labels = data.labels or []
    values = []
    for row, label in enumerate(labels):
        values.append(float(label.replace(",", ".")) if NUMBER.fullmatch(label) else math.inf)
        if abs(values[-1]) > 1e15:
            raise DataError(f"{data.place(row)}: the score {label!r} is not a usable number. {fix}")
    with_commas = [label for label in labels if "," in label]
    if (
        with_commas
        and data.table.separator != ";"
        and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", label) for label in with_commas)
    ):
        raise DataError(
            f"{data.place(labels.index(with_commas[0]))}: in {with_commas[0]!r} the comma may mark "
            "decimals or thousands. Write decimals with a point, and thousands with nothing."
        )
    return np.array(values, np.float32)


def plain(label: str) -> str:
    """2.0 and 2.00E+00 → 2"""
    if re.fullmatch(r"-?\d(\.\d{1,20})?[eE]\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"[.,]0+$", "", label) if INTEGER.fullmatch(label) else label


def class_names(data: Labelled) -> tuple[str, ...]:
    """The labels of a training set: in their stated order, else by value or by the alphabet."""
    spellings: dict[str, str] = {}
    for row, label in ((row, plain(x)) for row, labels in enumerate(data.each()) for x in labels):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise DataError(
                f"{data.place(row)}: the labels {label!r} and {other!r} differ only in case. Write "
                "each class one way."
            )
    names = sorted(spellings.values())
    if len(names) == 1 and not data.sets:
        raise DataError(
            f"{data.table.path} has only one class, {names[0]!r}. A classifier needs two; check "
            f"{flag('label_column')}."
        )
    if data.names:
        if unused := [name for name in data.names if plain(name).casefold() not in spellings]:
            shown = ", ".join(map(repr, unused[:10])) + (", …" if len(unused) > 10 else "")
            log.warning(
                f"No row of {data.path} has {shown}, so the model cannot learn those labels."
            )
        stated = {plain(name).casefold() for name in data.names}
        return (*data.names, *(name for name in names if name.casefold() not in stated))
    if len(names) > max(sum(map(len, data.each())) / 2, 50):
        raise DataError(
            f"{data.table.path} has {len(names):,} classes in {len(data):,} rows. Check "
            f"{flag('label_column')}, or give {flag('regression')} for scores."
        )
    return tuple(sorted(names, key=int) if all(map(INTEGER.fullmatch, names)) else names)


def _ids(data: Labelled, names: Sequence[str]) -> list[list[int]]:
    """Matches by name, in any case. If no class is named by a number, 0, 1, … mean places, which
    the model's answers must then confirm."""
    ids, each = {plain(name).casefold(): index for index, name in enumerate(names)}, data.each()
    are_numbers = all(INTEGER.fullmatch(label) for labels in each for label in labels)
    if not any(map(INTEGER.fullmatch, names)) and are_numbers:
        ids = {str(index): index for index in range(len(names))}
    found = [[ids.get(plain(label).casefold(), -1) for label in labels] for labels in each]
    for row, own in enumerate(found):
        if -1 in own:
            raise DataError(
                f"{data.place(row)}: the label {each[row][own.index(-1)][:40]!r} is not one that "
                f"the model is trained on ({', '.join(names[:20])}). Correct it, or remove the row."
                + (f" If it is several, give {flag('label_separator')}." if data.sets else "")
            )
    return found


def class_ids(data: Labelled, names: Sequence[str]) -> np.ndarray:
    return np.array(_ids(data, names), np.int32).reshape(-1)


def indicators(data: Labelled, names: Sequence[str]) -> np.ndarray:
    """[rows, labels]: 1 where the row has the label."""
    found = np.zeros((len(data), len(names)), np.int32)
    for row, ids in enumerate(_ids(data, names)):
        found[row, ids] = 1
    return found


def hold_out(data: Labelled, seed: int, *, keep_classes: bool) -> tuple[Labelled, Labelled]:
    """Splits off a random tenth, but never a class's last training row."""
    labels = [plain(label) for label in label_sets.rarest(data.each())]
    left = collections.Counter(labels)
    held: set[int] = set()
    for row in random.Random(seed).sample(range(len(data)), len(data)):
        if len(held) < max(round(len(data) / 10), 1) and (
            left[labels[row]] > 1 or not keep_classes
        ):
            left[labels[row]] -= 1
            held.add(row)
    return parted(data, held)


def parted(data: Labelled, held: set[int]) -> tuple[Labelled, Labelled]:
    """The rows to train on, and those that are `held` out."""
    if len(held) in (0, len(data)):
        raise DataError(
            f"{data.table.path} has too few rows to hold some out. Add rows, or give "
            f"{flag('eval_file')}."
        )
    return data.where([row for row in range(len(data)) if row not in held]), data.where(
        sorted(held)
    )
