"""Reading SWAG (§4.4) in its regular layout or its full layout."""

import dataclasses
import logging
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import cast

from ...runtime.columns import ENDING_NAMES
from ..errors import DataError
from ..io.inputs import Input
from .labelled_data import Labelled
from .splits import TABLES, Places
from .tables import Hints, Table, read_table

log = logging.getLogger("bertkit")
FILES = {"train": "train.csv", "dev": "val.csv", "test": "test.csv"}
PLACES = Places(
    {
        split: [name, name.replace(".", "_full."), *TABLES.patterns[split]]
        for split, name in FILES.items()
    },
    "swag",
)
ENDINGS, FULL_ENDINGS = map(list, ENDING_NAMES)
LABELS = ("0", "1", "2", "3")
NO_LABEL = {"", "-", "-1"}  # the copy on Hugging Face uses the last two
EXAMPLE_ROW = (
    'Example row: {"sent1": "She sat.", "sent2": "She", "ending0": "ate.", '
    '"ending1": "sank.", "ending2": "rang.", "ending3": "flew.", "label": 0}.'
)


@dataclasses.dataclass
class Choices(Labelled):
    """Multiple-choice questions. `texts` holds sent1."""

    endings: list[list[str]]  # four per row, each prefixed with sent2

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii(self.endings).encode(), super().checksum)

    def where(self, rows: Sequence[int]) -> "Choices":
        subset = cast(Choices, super().where(rows))
        return dataclasses.replace(subset, endings=[self.endings[row] for row in rows])

    def inputs(self) -> Iterator[tuple[str, ...]]:
        rows = zip(self.texts, self.endings, strict=True)
        return ((text, *sorted(endings)) for text, endings in rows)


def read(
    path: Input, encoding: str = "utf-8", *, needs_labels: bool, hints: Hints | None = None
) -> Choices:
    table = read_table(path, ["sent1"], encoding, labels=["label"], hints=hints)
    is_full = bool(table.find(FULL_ENDINGS[:1]))
    names = ["sent1", "sent2", *(FULL_ENDINGS if is_full else ENDINGS)]
    contexts, prefixes, *columns = (table.cells(table.column([n], EXAMPLE_ROW)) for n in names)
    if any(table.left_out.values()):
        roles = {name: table.find([name]) for name in [*names, "label"]}
        log.info(table.summary(len(table.rows), roles))
    endings = [list(row) for row in zip(*columns, strict=True)]
    for row, choices in enumerate(endings):
        if "" in choices:
            raise DataError(f"{table.place(row)}: an ending is empty. Each row needs four endings.")

    labels: list[str] | None
    if is_full:
        labels = _move_true_endings(endings)
        # Convert the table to the regular layout, so that a predicted index matches its row.
        table.header = ["sent1", "sent2", *ENDINGS, "label"]
        rows = zip(contexts, prefixes, endings, labels, strict=True)
        table.rows = [[sent1, sent2, *choices, label] for sent1, sent2, choices, label in rows]
    else:
        labels = _read_labels(table, needs_labels)
    full_endings = [
        [f"{prefix} {ending}" for ending in choices]
        for prefix, choices in zip(prefixes, endings, strict=True)
    ]
    return Choices(table, contexts, None, labels, full_endings)


def _move_true_endings(endings: list[list[str]]) -> list[str]:
    """Moves each row's first ending to a random position, in place, and returns the positions.

    The full layout always has the true ending first, so four equal scores would count as correct.
    """
    labels = random.Random(0).choices(LABELS, k=len(endings))
    for choices, label in zip(endings, labels, strict=True):
        choices.insert(int(label), choices.pop(0))
    return labels


def _read_labels(table: Table, needs_labels: bool) -> list[str] | None:
    distinct_cells = {cell for column in table.find(["label"]) for cell in table.cells(column)}
    if not needs_labels and distinct_cells <= NO_LABEL:
        return None
    labels = [cell.removesuffix(".0") for cell in table.cells(table.column(["label"], EXAMPLE_ROW))]
    for row, label in enumerate(labels):
        if label not in LABELS:
            raise DataError(
                f"{table.place(row)}: the label {label!r} must be 0, 1, 2 or 3. Correct it."
            )
    return labels
