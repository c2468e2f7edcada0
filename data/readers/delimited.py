"""Reading and writing the rows of a CSV or TSV file.

The hard part of reading is to decide what quotes mean. A spreadsheet quotes any cell that contains
a separator, a quote or a line break, and a CSV file is always read that way. But most programs that
write a TSV file, or a single column, do no quoting, so a quote there may be part of the text.
"""

import collections
import csv
import io
import itertools
import json
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...runtime.table_streams import escape_formula
from ..errors import DataError, flag
from ..io import files
from .values import NUMBER

log = logging.getLogger("bertkit")
SEPARATORS = "\t,;|"
MAX_FIELD = 2**24  # characters
MAX_KNOWN_VALUES = 10_000  # remembered per column, to recognize rows inside quotes
NO_SEPARATOR = "\ud800"  # a lone surrogate, which never occurs in decoded text
_FIELD_LIMIT_LOCK = threading.RLock()  # csv.field_size_limit applies to the whole process
Row = tuple[int, list[Any]]  # the line on which the row starts, and its cells


class _AmbiguousRow(NamedTuple):
    """One row with quoted line breaks, which is also several whole rows if its quotes are text."""

    line: int
    cells: list[str]
    split_rows: list[list[str]]


def split(line: str, separator: str) -> list[str]:
    """Splits a single line, tolerating bad quoting. Used to search for the header."""
    return next(csv.reader([line[: 2**16]], delimiter=separator, skipinitialspace=True), [])


def read(
    path: str,
    encoding: str,
    start: int,
    separator: str | None,
    quotes: bool | None,
    label_columns: Sequence[int] = (),
    verbatim: bool = False,
) -> Iterator[Row]:
    """Streams the rows from line `start` on. With no `separator`, each row has one cell.

    If `quotes` is None, the file's content decides whether it uses quoting. If `verbatim`, cells
    keep their leading spaces and CRLFs, which character offsets may count.
    """

    def read_lines(newline: str | None = None) -> Iterator[str]:
        lines = itertools.islice(files.read_lines(path, encoding, newline), start - 1, None)
        return (line.removeprefix("\ufeff") for line in lines)  # concatenated files have many BOMs

    delimiter = separator or NO_SEPARATOR
    if quotes is None and separator in ("\t", None):
        rows = _parse_csv(path, read_lines(), start, delimiter)
        quotes = _uses_quoting(path, rows, delimiter, label_columns)
    if quotes is False:
        return ((number, line.split(delimiter)) for number, line in enumerate(read_lines(), start))
    return _parse_csv(path, read_lines("" if verbatim else None), start, delimiter, verbatim)


def _parse_csv(
    path: str, lines: Iterable[str], start: int, separator: str, verbatim: bool = False
) -> Iterator[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=separator,
        strict=True,
        skipinitialspace=not verbatim,
    )
    line = start
    try:
        while (cells := _next_row(reader)) is not None:
            yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: this row cannot be read ({error}). Close its quotes, and write "
            'a quote inside a quoted cell as "". If the quotes are part of the text, give '
            f"{flag('quotes', False)}."
        ) from None


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """Reads one row with our field limit, and restores the limit that the process had."""
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(MAX_FIELD)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)


def _uses_quoting(
    path: str, rows: Iterator[Row], separator: str, label_columns: Sequence[int]
) -> bool:
    """Returns whether the whole file parses as a spreadsheet would have quoted it."""
    known_values: dict[int, set[str]] = collections.defaultdict(set)
    ambiguous_rows = []
    try:
        width = len(next(rows)[1])
        for line, cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                return False
            if split_rows := _split_ignoring_quotes(cells, separator):
                if any(len(row) != len(cells) for row in split_rows):
                    return True
                ambiguous_rows.append(_AmbiguousRow(line, cells, split_rows))
            _remember_values(cells, known_values)
    except DataError:
        return False
    if not ambiguous_rows:
        return True

    hiding_rows = [row for row in ambiguous_rows if width > 1 and _hides_rows(row, known_values)]
    is_one_column_csv = separator == NO_SEPARATOR and files.plain_name(path).endswith(".csv")
    return _resolve_quoting(path, ambiguous_rows, hiding_rows, label_columns, is_one_column_csv)


def _split_ignoring_quotes(cells: list[str], separator: str) -> list[list[str]]:
    """Returns the rows that these cells would form without quoting, or [] if none needs quotes."""
    if not any("\n" in cell or separator in cell for cell in cells):
        return []
    lines = separator.join(cells).split("\n")
    return [line.split(separator) for line in lines if line.strip()]


def _remember_values(cells: list[str], known_values: dict[int, set[str]]) -> None:
    for column, cell in enumerate(cells):
        if 0 < len(cell) < 100 and len(known_values[column]) < MAX_KNOWN_VALUES:
            known_values[column].add(cell.strip())


def _hides_rows(row: _AmbiguousRow, known_values: dict[int, set[str]]) -> bool:
    """Returns whether the quoted lines have numbers or known values where other rows have them."""
    for column, cell in enumerate(row.cells):
        if "\n" in cell:
            continue
        values = [cells[column].strip() for cells in row.split_rows]
        if sum(bool(v in known_values[column] or NUMBER.fullmatch(v)) for v in values) > 1:
            return True
    return False


def _resolve_quoting(
    path: str,
    ambiguous_rows: list[_AmbiguousRow],
    hiding_rows: list[_AmbiguousRow],
    label_columns: Sequence[int],
    is_one_column_csv: bool,
) -> bool:
    """Decides for a file in which a quote opens on one line and closes on a later one.

    The lines are separate rows if at least three of them look like the file's other rows. They are
    one quoted text if splitting them would create new labels. Otherwise the user must decide.
    """
    if any(len(row.split_rows) > 2 for row in hiding_rows):
        return False
    line = ambiguous_rows[0].line
    labels = [row.cells[column] for row in ambiguous_rows for column in label_columns]
    would_create_labels = labels and not hiding_rows and "\n" not in "".join(labels)
    if is_one_column_csv or would_create_labels:
        log.warning(
            f"{path}, line {line}: a quoted cell continues on the next line, so the lines are read "
            f"as one row ({len(ambiguous_rows):,} such rows). If the quotes are part of the text, "
            f"give {flag('quotes', False)}."
        )
        return True
    raise DataError(
        f"{path}, line {line}: a quote opens here and closes on a later line. If those lines are "
        f"one text, give {flag('quotes')}. If each line is a row, give {flag('quotes', False)}."
    )


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str | None = "\t"
) -> str:
    """Returns the lines of `table_lines` as one string."""
    return "".join(table_lines(header, rows, separator))


def table_lines(
    header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str | None = "\t"
) -> Iterator[str]:
    """Yields the lines of a CSV or TSV file, or of a JSON Lines file if `separator` is None."""
    if separator is None:
        encode = json.JSONEncoder(ensure_ascii=False).encode
        yield from (encode(dict(zip(header, row, strict=True))) + "\n" for row in rows)
        return

    buffer = io.StringIO(newline="")
    # The writer's default line ending, CRLF, makes it quote cells that contain either character.
    writer = csv.writer(buffer, delimiter=separator)
    for row in itertools.chain([header], rows):
        writer.writerow(map(escape_formula, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"
        buffer.seek(0)
        buffer.truncate()
