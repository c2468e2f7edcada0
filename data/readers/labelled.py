"""Texts or pairs of texts with labels: finding them in a table, and numbering their labels."""

import collections
import dataclasses
import logging
import math
import random
import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .tables import NUMBER, Hints, Table, key, read_table

log = logging.getLogger("bertkit")

TEXT_NAMES = (
    "text",
    "sentence",
    "review",
    "comment",
    "content",
    "tweet",
    "message",
    "document",
    "body",
    "question",
)
PAIR_NAMES = [
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
]
LABEL_NAMES = ("label", "labels", "gold_label")  # these win over the other names
OTHER_LABEL_NAMES = (
    "class",
    "category",
    "target",
    "sentiment",
    "topic",
    "intent",
    "score",
    "rating",
    "similarity",
    "quality",
    "is_duplicate",
)
INTEGER = re.compile(r"[-+]?\d{1,18}([.,]0+)?")


class Columns(NamedTuple):
    """The names that the user gave. The others are looked for among the usual ones."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None


@dataclasses.dataclass
class Labelled:
    table: Table
    texts: list[str]
    pairs: list[str] | None
    labels: list[str] | None
    label_name: str | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def path(self) -> str:
        return self.table.path

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii([self.texts, self.pairs, self.labels]).encode())

    def place(self, row: int) -> str:
        return f"{self.table.path}, line {self.table.lines[row]}"

    def where(self, rows: Sequence[int]) -> "Labelled":
        def pick(values: list[str] | None) -> list[str] | None:
            return None if values is None else [values[row] for row in rows]

        columns = pick(self.texts) or [], pick(self.pairs), pick(self.labels)
        return Labelled(self.table.where(rows), *columns, label_name=self.label_name)


def read_labelled(
    path: str,
    columns: Columns,
    encoding: str = "utf-8",
    *,
    needs_labels: bool,
    hints: Hints | None = None,
) -> Labelled:
    """Reads a user's own file."""
    usual_texts = [*TEXT_NAMES, *(first for first, _ in PAIR_NAMES)]
    usual_labels = [columns.label] if columns.label else [*LABEL_NAMES, *OTHER_LABEL_NAMES]
    table = read_table(
        path,
        [columns.text] if columns.text else usual_texts,
        encoding,
        labels=usual_labels,
        needs_labels=needs_labels,
        hints=hints,
    )
    text, pair = columns.text, columns.text_pair
    if not text and not pair:
        text, pair = next(
            (names for names in PAIR_NAMES if all(table.find([n]) for n in names)), (None, None)
        )
    text_names = [text] if text else [name for name in TEXT_NAMES if key(name) != key(pair or "")]
    first = table.column(text_names, "Name the text's with --text_column.")
    second = (
        table.column([pair], "Name the second text's with --text_pair_column.") if pair else None
    )
    names = [columns.label] if columns.label else [*LABEL_NAMES]
    if needs_labels and not columns.label and not table.find(names):
        names += OTHER_LABEL_NAMES
    has_labels = needs_labels or len(table.find(names)) == 1
    label = table.column(names, "Name the label's with --label_column.") if has_labels else None
    if first == second or (label is not None and label in (first, second)):
        raise DataError(
            f"{path}: one column is named for two things. Its columns are {table.names()}."
        )
    roles = {"text": first, "second text": second, "label": label}
    log.info(table.account(len(table.rows), roles))
    return from_table(table, first, second, label, needs_labels=needs_labels)


def from_table(
    table: Table, text: int, pair: int | None, label: int | None, *, needs_labels: bool
) -> Labelled:
    labels = (
        None
        if label is None
        else [unicodedata.normalize("NFC", cell) for cell in table.cells(label)]
    )
    data = Labelled(table, table.cells(text), None if pair is None else table.cells(pair), labels)
    data.label_name = None if label is None else table.header[label]
    if not any(data.texts):
        raise DataError(
            f"{table.path} has no text in its column {table.header[text]!r}. Check the file."
        )
    if labels and "" in labels:
        if needs_labels:
            raise DataError(
                f"{data.place(labels.index(''))}: the row has no label. Give it one, or remove it."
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
    """Decimals are scores to regress on. Whole numbers are classes, even when written as 1.0."""
    labels = data.labels or []
    decimals = sum(
        bool(NUMBER.fullmatch(label)) and not INTEGER.fullmatch(plain(label)) for label in labels
    )
    # A stray word among scores should be reported as that, and not make every score a class.
    return decimals > 0 and sum(bool(NUMBER.fullmatch(label)) for label in labels) > 0.5 * len(
        labels
    )


def scores(data: Labelled) -> np.ndarray:
    labels = data.labels or []
    values = []
    for row, label in enumerate(labels):
        values.append(float(label.replace(",", ".")) if NUMBER.fullmatch(label) else math.inf)
        if abs(values[-1]) > 1e15:
            raise DataError(
                f"{data.place(row)}: the score {label!r} is not a usable number. Correct it, or "
                "give --regression=false for classes."
            )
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
    """The classes of a training set, in order: numbers by their value, else by the alphabet."""
    labels = [plain(label) for label in data.labels or []]
    spellings: dict[str, str] = {}
    for row, label in enumerate(labels):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise DataError(
                f"{data.place(row)}: the labels {label!r} and {other!r} differ only in case. Write "
                "each class one way."
            )
    names = sorted(spellings.values())
    if len(names) == 1:
        raise DataError(
            f"{data.table.path} has only one class, {names[0]!r}. A classifier needs two; check "
            "--label_column."
        )
    if len(names) > max(len(labels) / 2, 50):
        raise DataError(
            f"{data.table.path} has {len(names):,} classes in {len(labels):,} rows. Check "
            "--label_column, or give --regression for scores."
        )
    return tuple(sorted(names, key=int) if all(map(INTEGER.fullmatch, names)) else names)


def class_ids(data: Labelled, names: Sequence[str]) -> np.ndarray:
    """Matches by name, in any case. If no class is named by a number, 0, 1, … mean places."""
    ids = {name.casefold(): index for index, name in enumerate(names)}
    if not any(map(INTEGER.fullmatch, names)) and all(map(INTEGER.fullmatch, data.labels or [])):
        ids = {str(index): index for index in range(len(names))}
        log.warning(
            f"{data.table.path} numbers its labels. They are read as "
            f"{', '.join(f'{i} = {n}' for i, n in enumerate(names[:20]))}."
        )
    found = [ids.get(plain(label).casefold(), -1) for label in data.labels or []]
    if -1 in found and data.labels:
        row = found.index(-1)
        raise DataError(
            f"{data.place(row)}: the label {data.labels[row][:40]!r} is not one that the model is "
            f"trained on ({', '.join(names[:20])}). Correct it, or remove the row."
        )
    return np.array(found, np.int32)


def hold_out(data: Labelled, seed: int, *, keep_classes: bool) -> tuple[Labelled, Labelled]:
    """Splits off a random tenth, but never a class's last training row."""
    labels = [plain(label) for label in data.labels or []]
    left = collections.Counter(labels)
    held: set[int] = set()
    for row in random.Random(seed).sample(range(len(data)), len(data)):
        if len(held) < max(round(len(data) / 10), 1) and (
            left[labels[row]] > 1 or not keep_classes
        ):
            left[labels[row]] -= 1
            held.add(row)
    if len(held) in (0, len(data)):
        raise DataError(
            f"{data.table.path} has too few rows to hold some out. Add rows, or give --eval_file."
        )
    return data.where([row for row in range(len(data)) if row not in held]), data.where(
        sorted(held)
    )
