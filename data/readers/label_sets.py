"""Several labels a row: a list, a cell with a separator, or a 0/1 column for each label."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from ..errors import DataError, flag
from ..io.inputs import line_of
from . import printed_lists
from .tables import NUMBER, Table, as_text

Labels = tuple[str, ...]
MARKS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", ""], False),
}
VECTOR_MARKS = {"0", "1", "0.0", "1.0", "true", "false"}
UNKNOWN = {"", "nan", "none", "null", "n/a", "na", "?"}  # entries of a vector


def has_lists(table: Table, column: int) -> bool:
    """Labelling tools write one label as a list too, so only a longer one shows it."""
    cells = (printed_lists.of_choices(row[column]) for row in table.rows)
    return any(isinstance(cell, list) and len(cell) > 1 for cell in cells)


def _marks(table: Table, column: int) -> list[str]:
    """A 0/1 column's cells in lower case, with NumPy's 1.00e+00 as 1."""
    return [re.sub(r"^([01])(\.0*)?(e\+0+)?$", r"\1", cell.lower()) for cell in table.cells(column)]


def gaps(table: Table, column: int) -> list[int]:
    """The rows that were not judged for a label. An empty cell is a no only if no cell says no."""
    cells = _marks(table, column)
    says_no = any(cell and MARKS.get(cell) is False for cell in cells)
    return [row for row, cell in enumerate(cells) if says_no and not cell]


def from_columns(table: Table, columns: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Each row's labels, and all of them. A label is its column's name."""
    names = tuple(_plain(table.header[column]) for column in columns)
    marks = [_marks(table, column) for column in columns]
    for name, column, cells in zip(names, columns, marks, strict=True):
        for line, cell in zip(table.lines, cells, strict=True):
            if cell not in MARKS:
                raise DataError(
                    f"{line_of(table.path, line)}: the column {name!r} has {cell[:30]!r}. A "
                    "label's column must hold 1 or 0."
                )
        if empty := gaps(table, column):
            raise DataError(
                f"{line_of(table.path, table.lines[empty[0]])}: the column {name!r} has "
                f"{len(empty):,} empty cells, though it says no in other rows, so these may not "
                f"have been judged. Write 1 or 0 in each, or leave such rows out with "
                f"{flag('skip_unlabelled')}."
            )
    rows = zip(*marks, strict=True)
    return [tuple(itertools.compress(names, map(MARKS.get, cells))) for cells in rows], names


def from_cells(
    table: Table, column: int, separator: str | None, is_literal: bool = False
) -> tuple[list[Labels], Labels]:
    """Each row's labels; and all of them, if the cells show that: [0, 1, 1] has the labels 1, 2."""
    lists = [
        _parts(table, line, row, column, separator)
        for line, row in zip(table.lines, table.rows, strict=True)
    ]
    widths, values = {*map(len, filter(any, lists))}, {p for parts in lists for p in parts if p}
    are_marks = values <= VECTOR_MARKS and max(widths, default=0) > 1
    if _are_vectors(lists) and not is_literal:
        _require_marks(table, lists)
    if are_marks and len(widths) == 1:
        names = tuple(map(str, range(max(widths))))
        return [tuple(itertools.compress(names, map(MARKS.get, parts))) for parts in lists], names
    for line, parts in zip(table.lines, lists, strict=True) if are_marks else ():
        if len(set(parts)) < len(parts):
            raise DataError(
                f"{line_of(table.path, line)}: this looks like a 0 or 1 for each label, but the "
                "rows differ in length. Give each row an entry for every label."
            )
    return [tuple(dict.fromkeys(filter(None, parts))) for parts in lists], ()


def _are_vectors(lists: list[list[str]]) -> bool:
    """Whether an entry's place says which label it is of, so that the entries are no classes."""
    rows = [parts for parts in lists if any(parts)]
    known = [part for parts in rows for part in parts if part.lower() not in UNKNOWN]
    numbers = [part for part in known if part in VECTOR_MARKS or NUMBER.fullmatch(part)]
    if 2 * len(numbers) <= len(known):  # a stray word among numbers is reported as an entry
        return False
    entries = set(numbers)
    repeats = sum(len(set(parts)) < len(parts) for parts in rows)
    if len({*map(len, rows)}) > 1:
        return 2 * repeats > len(rows)
    are_ids = all(re.fullmatch(r"\d+(\.0)?", entry) for entry in entries)
    has_gaps = (
        any(part.lower() in UNKNOWN for parts in rows for part in parts) and entries <= VECTOR_MARKS
    )
    return len(rows[0]) > 1 and bool(repeats or has_gaps or not are_ids)


def _require_marks(table: Table, lists: list[list[str]]) -> None:
    for line, parts in zip(table.lines, lists, strict=True):
        others = [part for part in parts if part not in VECTOR_MARKS]
        if others and any(parts):
            raise DataError(
                f"{line_of(table.path, line)}: the labels look like a vector with an entry for "
                f"each label, and one entry is {others[0] or 'empty'}. Such a vector must hold "
                "only 1 and 0, so correct the row or remove it. For scores, train a model on each "
                f"as a column of its own. If these numbers are classes, give "
                f"{flag('literal_labels')}."
            )


def _as_list(cell: str, separator: str | None) -> list[Any] | str:
    """A list as Python or NumPy prints it, which is what pandas writes to a CSV."""
    if isinstance(texts := printed_lists.of_texts(cell), list):
        return texts
    if not (found := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        return cell
    if re.fullmatch(r"(?:[-+\d\s,.]|(?<=[\d.])e|nan|None|null|True|False)*", inner := found[1]):
        return [item.removesuffix(".").lower() for item in inner.replace(",", " ").split()]
    return inner.split(",") if separator in (None, ",") and "[" not in inner else cell


def _parts(
    table: Table, line: int, row: list[Any], column: int, separator: str | None
) -> list[str]:
    cell = printed_lists.of_choices(row[column])
    cell = _as_list(table.text(line, row, column), separator) if isinstance(cell, str) else cell
    if isinstance(cell, float) and separator == "," and not cell.is_integer():
        raise DataError(
            f"{line_of(table.path, line)}: the labels are the number {cell}. If a spreadsheet made "
            "that of a list, format the column as text, and enter them again."
        )
    if not isinstance(cell, list | dict):
        cell = as_text(cell).split(separator) if separator else [cell]
    if isinstance(cell, dict) or any(isinstance(part, list | dict) for part in cell):
        raise DataError(
            f"{line_of(table.path, line)}: the labels must be a list of texts or numbers."
        )
    return [_plain(as_text(part)) for part in cell]


def _plain(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def rarest(sets: Sequence[Labels]) -> list[str]:
    """Of each row's labels, the one that the fewest rows have; or "" if it has none."""
    counts = collections.Counter(label for labels in sets for label in labels)
    return [min(labels, key=lambda label: (counts[label], label), default="") for labels in sets]
