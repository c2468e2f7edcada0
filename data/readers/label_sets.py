"""Reading multi-label rows: lists, cells with a separator, or one 0/1 column per label."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from ..errors import DataError, flag
from . import values
from .tables import Table
from .values import NUMBER, as_text

Labels = tuple[str, ...]
BOOLEANS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", ""], False),
}
BINARY_ENTRIES = {"0", "1", "0.0", "1.0", "true", "false"}  # of a multi-hot vector
MISSING_ENTRIES = {"", "nan", "none", "null", "n/a", "na", "?"}
PRINTED_NUMBERS = re.compile(r"(?:[-+\d\s,.]|(?<=[\d.])e|nan|None|null|True|False)*")


def has_lists(table: Table, column: int) -> bool:
    """Returns whether any cell lists several labels. Tools also write single labels as lists."""
    cells = (values.unwrap_choices(row[column]) for row in table.rows)
    return any(isinstance(cell, list) and len(cell) > 1 for cell in cells)


def _binary_cells(table: Table, column: int) -> list[str]:
    """Returns the cells of a 0/1 column in lower case, with NumPy's 1.00e+00 as 1."""
    return [re.sub(r"^([01])(\.0*)?(e\+0+)?$", r"\1", cell.lower()) for cell in table.cells(column)]


def unannotated_rows(table: Table, column: int) -> list[int]:
    """Returns the empty rows of a 0/1 column. If no cell says no, empty cells mean no instead."""
    cells = _binary_cells(table, column)
    if not any(cell and BOOLEANS.get(cell) is False for cell in cells):
        return []
    return [row for row, cell in enumerate(cells) if not cell]


def from_columns(table: Table, columns: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Reads one 0/1 column per label. Returns each row's labels, and the names of all labels."""
    names = tuple(_normalize(table.header[column]) for column in columns)
    cells_by_column = [_binary_cells(table, column) for column in columns]
    for name, column, cells in zip(names, columns, cells_by_column, strict=True):
        for row, cell in enumerate(cells):
            if cell not in BOOLEANS:
                raise DataError(
                    f"{table.place(row)}: the column {name!r} has {cell[:30]!r}. With one column "
                    "per label, each cell must be 1 or 0."
                )
        if empty_rows := unannotated_rows(table, column):
            raise DataError(
                f"{table.place(empty_rows[0])}: the column {name!r} has {len(empty_rows):,} empty "
                "cells. Other rows have an explicit no, so these rows may not have been annotated. "
                f"Write 1 or 0 in each cell, or leave such rows out with {flag('skip_unlabelled')}."
            )
    return [_true_labels(names, cells) for cells in zip(*cells_by_column, strict=True)], names


def _true_labels(names: Labels, entries: Sequence[str]) -> Labels:
    return tuple(itertools.compress(names, map(BOOLEANS.get, entries)))


def from_cells(
    table: Table, column: int, separator: str | None, is_literal: bool = False
) -> tuple[list[Labels], Labels]:
    """Reads a column of lists. Returns each row's labels, and all label names if they are known.

    The names are known for multi-hot vectors: [0, 1, 1] has the labels "1" and "2", out of three.
    """
    lists = [_split_cell(table, row, column, separator) for row in range(len(table.rows))]
    if not is_literal and _are_vectors(lists):
        _require_binary_entries(table, lists)
    lengths = {len(items) for items in lists if any(items)}
    entries = {item for items in lists for item in items if item}
    if entries <= BINARY_ENTRIES and max(lengths, default=0) > 1:
        if len(lengths) == 1:
            names = tuple(map(str, range(max(lengths))))
            return [_true_labels(names, items) for items in lists], names
        _require_no_repeats(table, lists)
    return [tuple(dict.fromkeys(filter(None, items))) for items in lists], ()


def _are_vectors(lists: list[list[str]]) -> bool:
    """Returns whether the lists have one entry per label, as opposed to listing class ids."""
    rows = [items for items in lists if any(items)]
    entries = [item for items in rows for item in items]
    present = [entry for entry in entries if entry.lower() not in MISSING_ENTRIES]
    numbers = [entry for entry in present if entry in BINARY_ENTRIES or NUMBER.fullmatch(entry)]
    if 2 * len(numbers) <= len(present):  # a few words among numbers are reported as bad entries
        return False
    rows_with_repeats = sum(len(set(items)) < len(items) for items in rows)
    lengths = set(map(len, rows))
    if len(lengths) > 1:
        return 2 * rows_with_repeats > len(rows)
    if lengths == {1}:
        return False
    could_be_ids = all(re.fullmatch(r"\d+(\.0)?", number) for number in set(numbers))
    is_binary_with_gaps = len(present) < len(entries) and BINARY_ENTRIES.issuperset(numbers)
    return rows_with_repeats > 0 or is_binary_with_gaps or not could_be_ids


def _require_binary_entries(table: Table, lists: list[list[str]]) -> None:
    for row, items in enumerate(lists):
        invalid = [item for item in items if item not in BINARY_ENTRIES]
        if invalid and any(items):
            raise DataError(
                f"{table.place(row)}: the labels look like a multi-hot vector, but one entry is "
                f"{invalid[0] or 'empty'}. Such a vector may contain only 1 and 0, so correct or "
                "remove the row. To predict scores, put each score in a separate column and train "
                f"one model per column. If the numbers are classes, give {flag('literal_labels')}."
            )


def _require_no_repeats(table: Table, lists: list[list[str]]) -> None:
    """Lists of 0 and 1 that differ in length are class ids, so no list may repeat an id."""
    for row, items in enumerate(lists):
        if len(set(items)) < len(items):
            raise DataError(
                f"{table.place(row)}: the labels look like multi-hot vectors, but the rows differ "
                "in length. Each row needs an entry for every label."
            )


def _split_cell(table: Table, row: int, column: int, separator: str | None) -> list[str]:
    cell = values.unwrap_choices(table.rows[row][column])
    if isinstance(cell, str):
        cell = _parse_list(table.text(table.lines[row], cell, column), separator)
    if isinstance(cell, float) and separator == "," and not cell.is_integer():
        raise DataError(
            f"{table.place(row)}: the labels are stored as the number {cell}. If a spreadsheet "
            "converted a list to this number, format the column as text and enter the labels again."
        )
    if not isinstance(cell, list | dict):
        cell = as_text(cell).split(separator) if separator else [cell]
    if isinstance(cell, dict) or any(isinstance(item, list | dict) for item in cell):
        raise DataError(f"{table.place(row)}: the labels must be a list of texts or numbers.")
    return [_normalize(as_text(item)) for item in cell]


def _parse_list(cell: str, separator: str | None) -> list[Any] | str:
    """Parses a list that Python or NumPy printed, as in a CSV from pandas. Other cells are kept."""
    if isinstance(strings := values.parse_string_list(cell), list):
        return strings
    if not (brackets := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        return cell
    content = brackets[1]
    if PRINTED_NUMBERS.fullmatch(content):
        return [item.removesuffix(".").lower() for item in content.replace(",", " ").split()]
    return content.split(",") if separator in (None, ",") and "[" not in content else cell


def _normalize(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def rarest(sets: Sequence[Labels]) -> list[str]:
    """Returns the least frequent label of each row, or "" for a row with no labels."""
    counts = collections.Counter(label for labels in sets for label in labels)
    return [min(labels, key=lambda label: (counts[label], label), default="") for labels in sets]
