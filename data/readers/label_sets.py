"""Several labels a row: a list, a cell with a separator, or a 0/1 column for each label."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from ..errors import DataError
from ..io.inputs import line_of
from . import printed_lists
from .tables import Table, as_text

Labels = tuple[str, ...]
MARKS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", ""], False),
}


def has_lists(table: Table, column: int) -> bool:
    """Labelling tools write one label as a list too, so only a longer one shows it."""
    cells = (printed_lists.of_choices(row[column]) for row in table.rows)
    return any(isinstance(cell, list) and len(cell) > 1 for cell in cells)


def from_columns(table: Table, columns: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Each row's labels, and all of them. A label is its column's name."""
    names = tuple(_plain(table.header[column]) for column in columns)
    sets = []
    for line, row in zip(table.lines, table.rows, strict=True):
        cells = [table.text(line, row, column).strip().lower() for column in columns]
        cells = [
            re.sub(r"^([01])(\.0*)?(e\+0+)?$", r"\1", cell) for cell in cells
        ]  # as NumPy writes
        for name, cell in zip(names, cells, strict=True):
            if cell not in MARKS:
                raise DataError(
                    f"{line_of(table.path, line)}: the column {name!r} has {cell[:30]!r}. A "
                    "label's column must hold 1 or 0."
                )
        sets.append(tuple(name for name, cell in zip(names, cells, strict=True) if MARKS[cell]))
    return sets, names


def from_cells(table: Table, column: int, separator: str | None) -> tuple[list[Labels], Labels]:
    """Each row's labels; and all of them, if the cells show that: [0, 1, 1] has the labels 1, 2."""
    lists = [
        _parts(table, line, row, column, separator)
        for line, row in zip(table.lines, table.rows, strict=True)
    ]
    widths, values = {*map(len, filter(any, lists))}, {p for parts in lists for p in parts if p}
    are_marks = values <= {"0", "1", "0.0", "1.0", "true", "false"} and max(widths, default=0) > 1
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


def _as_list(cell: str, separator: str | None) -> list[Any] | str:
    """A list as Python or NumPy prints it, which is what pandas writes to a CSV."""
    if isinstance(texts := printed_lists.of_texts(cell), list):
        return texts
    if not (found := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        return cell
    if re.fullmatch(r"[\d\s,.]*", inner := found[1]):
        return [item.removesuffix(".") for item in inner.replace(",", " ").split()]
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
