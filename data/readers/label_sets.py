"""Several labels a row: a list, a cell with a separator, or a 0/1 column for each label."""

import ast
import collections
import contextlib
import unicodedata
from collections.abc import Sequence
from typing import Any

from ..errors import DataError
from .tables import Table, as_text

Labels = tuple[str, ...]
MARKS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", ""], False),
}


def has_lists(table: Table, column: int) -> bool:
    """Labelling tools write one label as a list too, so only a longer one shows it."""
    return any(isinstance(row[column], list) and len(row[column]) > 1 for row in table.rows)


def from_columns(table: Table, columns: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Each row's labels, and all of them. A label is its column's name."""
    names = tuple(_plain(table.header[column]) for column in columns)
    sets = []
    for line, row in zip(table.lines, table.rows, strict=True):
        cells = [table.text(line, row, column).strip().lower() for column in columns]
        for name, cell in zip(names, cells, strict=True):
            if cell not in MARKS:
                raise DataError(
                    f"{table.path}, line {line}: the column {name!r} has {cell[:30]!r}. A label's "
                    "column must hold 1 or 0."
                )
        sets.append(tuple(name for name, cell in zip(names, cells, strict=True) if MARKS[cell]))
    return sets, names


def from_cells(table: Table, column: int, separator: str | None) -> tuple[list[Labels], Labels]:
    """Each row's labels; and all of them, if the cells show that: [0, 1, 1] has the labels 1, 2."""
    lists = [
        _parts(table, line, row[column], separator)
        for line, row in zip(table.lines, table.rows, strict=True)
    ]
    (width, *others), values = {*map(len, lists)}, {part for parts in lists for part in parts}
    if not others and width > 1 and values <= {"0", "1", "0.0", "1.0", "true", "false"}:
        names = tuple(map(str, range(width)))
        return [
            tuple(n for n, p in zip(names, parts, strict=True) if MARKS[p]) for parts in lists
        ], names
    return [tuple(dict.fromkeys(filter(None, parts))) for parts in lists], ()


def _parts(table: Table, line: int, cell: Any, separator: str | None) -> list[str]:
    if isinstance(cell, str) and cell.lstrip().startswith("[") and len(cell) < 10**5:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell.strip())  # a list, as pandas writes it to a CSV
    if isinstance(cell, float) and separator == "," and not cell.is_integer():
        raise DataError(
            f"{table.path}, line {line}: the labels are the number {cell}. If a spreadsheet made "
            "that of a list, format the column as text, and enter them again."
        )
    if not isinstance(cell, list | dict):
        cell = as_text(cell).split(separator) if separator else [cell]
    if isinstance(cell, dict) or any(
        isinstance(part, list | dict | tuple | set | bytes) for part in cell
    ):
        raise DataError(
            f"{table.path}, line {line}: the labels must be a list of texts or numbers."
        )
    return [_plain(as_text(part)) for part in cell]


def _plain(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def rarest(sets: Sequence[Labels]) -> list[str]:
    """Of each row's labels, the one that the fewest rows have; or "" if it has none."""
    counts = collections.Counter(label for labels in sets for label in labels)
    return [min(labels, key=lambda label: (counts[label], label), default="") for labels in sets]
