"""Reading SWAG (§4.4), in both of its layouts."""

import dataclasses
import logging
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import DataError
from ..io.inputs import Input, line_of
from .labelled import Labelled
from .splits import TABLES, Places
from .tables import Hints, read_table

log = logging.getLogger("bertkit")
FILES = {"train": "train.csv", "dev": "val.csv", "test": "test.csv"}
PLACES = Places(
    {n: [name, name.replace(".", "_full."), *TABLES.patterns[n]] for n, name in FILES.items()},
    "swag",
)
ENDINGS = [f"ending{index}" for index in range(4)]
LABELS = ("0", "1", "2", "3")
NO_LABEL = {"", "-", "-1"}  # the last two in Hugging Face's copy
ROW = (
    'A row is such as {"sent1": "She sat.", "sent2": "She", "ending0": "ate.", '
    '"ending1": "sank.", "ending2": "rang.", "ending3": "flew.", "label": 0}.'
)
FULL_ENDINGS = ["gold-ending", "distractor-0", "distractor-1", "distractor-2"]


@dataclasses.dataclass
class Choices(Labelled):
    """The `texts` are sent1."""

    endings: list[list[str]]  # each begins with sent2

    @property
    def checksum(self) -> int:
        return zlib.crc32(ascii(self.endings).encode(), super().checksum)

    def where(self, rows: Sequence[int]) -> "Choices":
        some: Any = super().where(rows)
        return dataclasses.replace(some, endings=[self.endings[row] for row in rows])

    def inputs(self) -> Iterator[tuple[str, ...]]:
        return ((text, *sorted(own)) for text, own in zip(self.texts, self.endings, strict=True))


def read(
    path: Input, encoding: str = "utf-8", *, needs_labels: bool, hints: Hints | None = None
) -> Choices:
    table = read_table(path, ["sent1"], encoding, labels=["label"], hints=hints)
    is_full = bool(table.find(FULL_ENDINGS[:1]))
    contexts, starts, *columns = (
        table.cells(table.column([name], ROW))
        for name in ("sent1", "sent2", *(FULL_ENDINGS if is_full else ENDINGS))
    )
    if any(table.left_out.values()):
        names = ["sent1", "sent2", *(FULL_ENDINGS if is_full else ENDINGS), "label"]
        log.info(table.account(len(table.rows), {n: i for n in names for i in table.find([n])}))
    endings = [list(row) for row in zip(*columns, strict=True)]
    for line, row in zip(table.lines, endings, strict=True):
        if "" in row:
            raise DataError(f"{line_of(path, line)}: an ending is empty. Each row needs four.")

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
    elif needs_labels or {c for i in table.find(["label"]) for c in table.cells(i)} - NO_LABEL:
        labels = [cell.removesuffix(".0") for cell in table.cells(table.column(["label"], ROW))]
        for line, label in zip(table.lines, labels, strict=True):
            if label not in LABELS:
                raise DataError(
                    f"{line_of(path, line)}: the label {label!r} must be 0, 1, 2 or 3. Correct it."
                )
    whole = [
        [f"{start} {ending}" for ending in row] for start, row in zip(starts, endings, strict=True)
    ]
    return Choices(table, contexts, None, labels, whole)
