"""Finds a model's inputs in rows like those it was trained on: dicts, a DataFrame or a Dataset.

The lists below have the common column names, and the training readers import them.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import BadInput, UsageError

Columns = dict[str, list[Any]]

TEXT_NAMES = (
    *("text", "sentence", "review", "comment", "content", "tweet", "message", "document"),
    *("body", "question"),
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
QUERY_NAMES = ("query", "question", "anchor")
PASSAGE_NAMES = (
    *("passage", "positive", "positives", "positive_passages", "positive_ctxs", "context"),
    *("document", "text", "answer", "pos"),
)
SEARCH_NAMES = [*itertools.product(QUERY_NAMES, PASSAGE_NAMES)]
WORD_NAMES = ("tokens", "words")
ENDING_NAMES = [
    ("ending0", "ending1", "ending2", "ending3"),
    ("gold-ending", "distractor-0", "distractor-1", "distractor-2"),
]
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
ABSENT = object()  # the cell for a key that this row lacks but other rows have


def is_gap(cell: Any) -> bool:
    """Whether a cell is empty: None, absent, NaN or pandas.NA."""
    return cell is None or cell is ABSENT or type(cell).__name__ == "NAType" or cell != cell


def _key(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", str(name))).casefold()


class Table:
    """Columns that are looked up ignoring case and spacing. Messages call the table `subject`."""

    def __init__(self, columns: Mapping[Any, Iterable[Any]], subject: str = "This table") -> None:
        self.columns, self.subject = columns, subject

    @classmethod
    def of_rows(cls, rows: Sequence[Any], subject: str = "This table") -> "Table":
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise BadInput("rows", number, f"It must be a dict, as row 0 is, not {row!r:.40}.")
        # Label Studio keeps a task's fields under "data".
        rows = [row["data"] if isinstance(row.get("data"), Mapping) else row for row in rows]
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name, ABSENT) for row in rows] for name in names}, subject)

    def find(self, *names: str) -> list[Any]:
        """Returns the table's own spelling of each column that matches one of the names."""
        keys = {*map(_key, names)}
        return [name for name in self.columns if _key(name) in keys]

    def first_whole(self, layouts: Iterable[Sequence[str]]) -> Sequence[str]:
        """Returns the first layout whose columns are all present, or an empty tuple."""
        return next((names for names in layouts if all(map(self.find, names))), ())

    def cells(self, name: str, *, may_be_absent: bool = False) -> list[Any]:
        matches = [name] if name in self.columns else self.find(name)
        if not matches:
            others = ", ".join(f"{other!r:.40}" for other in itertools.islice(self.columns, 30))
            raise UsageError(
                f"{self.subject} has no column {name!r}. It has {others or 'none'}. Add that "
                "column, or rename one."
            )
        cells = [*self.columns[matches[0]]]
        for row, cell in enumerate(cells):
            if cell is ABSENT and not may_be_absent:
                raise BadInput(str(matches[0]), row, "It is missing, though other rows have it.")
        return cells

    def joined(self, names: Sequence[str]) -> list[Any]:
        """Returns one column unchanged, or several columns with their cells joined by spaces."""
        if len(names) == 1:
            return self.cells(names[0])
        rows = zip(*(self.cells(name, may_be_absent=True) for name in names), strict=True)
        return [" ".join(str(cell) for cell in row if not is_gap(cell)) for row in rows]

    def split(self, option: str | None) -> list[str]:
        """Returns the column names in an option such as --text_column, which may list several."""
        if not option:
            return []
        return [option] if self.find(option) else [name.strip() for name in option.split(",")]


def as_table(value: Any) -> Table | None:
    """Returns rows as a table, or None for a text or texts. `value` must not be an iterator."""
    if hasattr(value, "columns"):
        return Table({name: value[name] for name in value.columns})
    if isinstance(value, Mapping):
        return Table.of_rows([value], "This row")
    if np.iterable(value) and isinstance(next(iter(value), None), Mapping):
        return Table.of_rows([*value])
    return None


def find_inputs(
    table: Table, inputs: Sequence[str], first: Sequence[str], second: Sequence[str], pairs: bool
) -> Columns:
    """Returns a list of cells for each of the model's `inputs`.

    `first` and `second` are the text columns that were named for training, if any. `pairs` is
    whether the model needs a second text.
    """
    if tuple(inputs) == ("context", "endings") and not table.find("endings"):
        return _swag_inputs(table)
    if tuple(inputs) not in (("text",), ("text", "text_pair")):
        return {name: table.cells(name) for name in inputs}

    first, second = _text_columns(table, first, second, "text_pair" in inputs, pairs)
    columns = {"text": table.joined(first) if first else _detect_text(table, second)}
    if "text_pair" in inputs and (second or pairs):
        columns["text_pair"] = table.joined(second or ["text_pair"])
    return columns


def _text_columns(
    table: Table, first: Sequence[str], second: Sequence[str], takes_pairs: bool, needs_pairs: bool
) -> tuple[Sequence[str], Sequence[str]]:
    """Returns the columns of the first and of the second text. Either may be empty."""
    # "text" and "text_pair" can replace the columns that the model was trained on.
    if table.find("text") and not all(map(table.find, first)):
        first = ["text"]
    if table.find("text_pair") and not (second and all(map(table.find, second))):
        second = ["text_pair"]
    if first or second or not takes_pairs:
        return first, second
    names = _detect_pair(table, needs_pairs)
    return names[:1], names[1:]


def _detect_pair(table: Table, needs_pairs: bool) -> Sequence[str]:
    if not needs_pairs:
        return () if table.find("text") else table.first_whole(PAIR_NAMES)
    # Fall back on a layout that is half present, so that the error names the missing column.
    partial = (names for names in PAIR_NAMES if table.find(*names))
    return table.first_whole(PAIR_NAMES) or next(partial, ())


def _detect_text(table: Table, excluded: Sequence[str]) -> list[Any]:
    if table.find("text"):
        return table.cells("text")
    if words := table.find(*WORD_NAMES):
        sentences = table.cells(words[0])
        if all(isinstance(cell, list | tuple | np.ndarray) for cell in sentences):
            return [" ".join(map(str, cell)) for cell in sentences]
    candidates = [name for name in table.find(*TEXT_NAMES) if name not in table.find(*excluded)]
    if len(candidates) > 1:
        raise UsageError(
            f"{' and '.join(map(repr, candidates))} could each be the text. Rename one to 'text'."
        )
    # Older doccano exports call the column "data".
    return table.cells([*candidates, *table.find("data"), "text"][0])


def _swag_inputs(table: Table) -> Columns:
    """Reads SWAG's columns, in which sent2 is the start of every ending."""
    if not table.find("sent1", "sent2"):
        return {name: table.cells(name) for name in ("context", "endings")}
    layout = next((names for names in ENDING_NAMES if table.find(*names)), ENDING_NAMES[0])
    contexts, starts, *columns = map(table.cells, ("sent1", "sent2", *layout))
    endings = []
    for start, *row in zip(starts, *columns, strict=True):
        prefix = "" if is_gap(start) else start
        endings.append([cell if is_gap(cell) else f"{prefix} {cell}" for cell in row])
    return {"context": contexts, "endings": endings}
