"""Finding a model's inputs in rows like those it was trained on: dicts, a DataFrame or a Dataset.

The usual names are those of bertkit's readers, and a test holds the two equal.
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
ABSENT = object()  # the cell of a key that only other rows have


def is_gap(cell: Any) -> bool:
    """None, or one of pandas's marks for an empty cell."""
    return cell is None or cell is ABSENT or type(cell).__name__ == "NAType" or cell != cell


def _key(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", str(name))).casefold()


class Table:
    """Columns by name, whatever its case and spacing. `subject` is what messages call the table."""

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
        keys = {*map(_key, names)}
        return [name for name in self.columns if _key(name) in keys]

    def first_whole(self, layouts: Iterable[Sequence[str]]) -> Sequence[str]:
        """The first layout whose columns are all here. It is empty if there is none."""
        return next((names for names in layouts if all(map(self.find, names))), ())

    def cells(self, name: str, *, may_be_absent: bool = False) -> list[Any]:
        found = [name] if name in self.columns else self.find(name)
        if not found:
            others = ", ".join(f"{other!r:.40}" for other in itertools.islice(self.columns, 30))
            raise UsageError(
                f"{self.subject} has no column {name!r}. It has {others or 'none'}. Add that "
                "column, or rename one."
            )
        cells = [*self.columns[found[0]]]
        for row, cell in enumerate(cells):
            if cell is ABSENT and not may_be_absent:
                raise BadInput(str(found[0]), row, "It is missing, though other rows have it.")
        return cells

    def joined(self, names: Sequence[str]) -> list[Any]:
        """One column as it is, or several with spaces between their cells."""
        if len(names) == 1:
            return self.cells(names[0])
        rows = zip(*(self.cells(name, may_be_absent=True) for name in names), strict=True)
        return [" ".join(str(cell) for cell in row if not is_gap(cell)) for row in rows]

    def split(self, option: str | None) -> list[str]:
        """The names in an option such as --text_column: one, or several with commas between."""
        if not option:
            return []
        return [option] if self.find(option) else [name.strip() for name in option.split(",")]


def as_table(value: Any) -> Table | None:
    """None if the value is a text or a collection of texts. It must not be an iterator."""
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
    """A list for each of the model's `inputs`.

    `first` and `second` are the columns that training was told to read its texts from, if any.
    `pairs` is whether the model needs a second text.
    """
    if tuple(inputs) == ("context", "endings") and not table.find("endings"):
        return _of_swag(table)
    if tuple(inputs) not in (("text",), ("text", "text_pair")):
        return {name: table.cells(name) for name in inputs}

    # The model's own names also work, in place of those that it was trained on.
    if table.find("text") and not all(map(table.find, first)):
        first = ["text"]
    if table.find("text_pair") and not (second and all(map(table.find, second))):
        second = ["text_pair"]
    may_be_pairs = "text_pair" in inputs and (pairs or not table.find("text"))
    if may_be_pairs and not first and not second:
        usual = table.first_whole(PAIR_NAMES)
        if pairs and not usual:  # so that the missing half is named
            usual = next((names for names in PAIR_NAMES if table.find(*names)), ())
        first, second = usual[:1], usual[1:]
    found = {"text": table.joined(first) if first else _usual_text(table, second)}
    if "text_pair" in inputs and (second or pairs):
        found["text_pair"] = table.joined(second or ["text_pair"])
    return found


def _usual_text(table: Table, taken: Sequence[str]) -> list[Any]:
    if table.find("text"):
        return table.cells("text")
    if words := table.find(*WORD_NAMES):
        sentences = table.cells(words[0])
        if all(isinstance(cell, list | tuple | np.ndarray) for cell in sentences):
            return [" ".join(map(str, cell)) for cell in sentences]
    found = [name for name in table.find(*TEXT_NAMES) if name not in table.find(*taken)]
    if len(found) > 1:
        raise UsageError(
            f"{' and '.join(map(repr, found))} could each be the text. Rename one to 'text'."
        )
    return table.cells([*found, *table.find("data"), "text"][0])  # doccano once called it data


def _of_swag(table: Table) -> Columns:
    """Each ending begins with sent2."""
    if not table.find("sent1", "sent2"):
        return {name: table.cells(name) for name in ("context", "endings")}
    layout = next((names for names in ENDING_NAMES if table.find(*names)), ENDING_NAMES[0])
    contexts, starts, *columns = map(table.cells, ("sent1", "sent2", *layout))
    endings = [
        [cell if is_gap(cell) else f"{'' if is_gap(start) else start} {cell}" for cell in row]
        for start, *row in zip(starts, *columns, strict=True)
    ]
    return {"context": contexts, "endings": endings}
