"""The rows of a CSV or TSV file, streamed. The one doubt here is whether its quotes are text.

Spreadsheets put quotes around a cell that holds a separator, a quote or a line break, and a CSV
always means that. Most programs that write a TSV, or one column, do not: there a quote is text.
"""

import collections
import csv
import itertools
import logging
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io import files

log = logging.getLogger("bertkit")
SEPARATORS = "\t,;|"
MAX_FIELD = 2**24  # characters
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
REMEMBERED_CELLS = 10_000  # of each column, to know a row by
NO_SEPARATOR = "\ud800"  # which no decoded text holds
_LIMIT = threading.RLock()  # of csv's fields, which is the whole process's
Row = tuple[int, list[Any]]  # with the line that it starts on


def split(line: str, separator: str) -> list[str]:
    """One line by itself, however badly it is quoted. This is for finding the header."""
    return next(csv.reader([line[: 2**16]], delimiter=separator, skipinitialspace=True), [])


def read(
    path: str,
    encoding: str,
    start: int,
    separator: str | None,
    quotes: bool | None,
    labels: Sequence[int] = (),
    verbatim: bool = False,
) -> Iterator[Row]:
    """The rows from line `start` on, of one cell if there is no `separator`.

    With `verbatim`, cells keep their first spaces and their CRLFs, which offsets may count.
    """

    def lines(newline: str | None = None) -> Iterator[str]:
        # Files that were joined have a byte-order mark at the start of each.
        rest = itertools.islice(files.read_lines(path, encoding, newline), start - 1, None)
        return (line.removeprefix("\ufeff") for line in rest)

    mark = separator or NO_SEPARATOR
    if quotes is None:
        may_be_text = separator in ("\t", None)
        quotes = not may_be_text or _is_quoted(
            path, _unquoted(path, lines(), start, mark), mark, labels
        )
    if quotes:
        return _unquoted(path, lines("" if verbatim else None), start, mark, not verbatim)
    return ((number, line.split(mark)) for number, line in enumerate(lines(), start))


def _unquoted(
    path: str, lines: Iterable[str], start: int, separator: str, trims: bool = True
) -> Iterator[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=separator, strict=True, skipinitialspace=trims
    )
    line = start
    try:
        while True:
            with _LIMIT:
                before = csv.field_size_limit(MAX_FIELD)
                try:
                    cells = next(reader, None)
                finally:
                    csv.field_size_limit(before)
            if cells is None:
                return
            yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: this row cannot be read ({error}). Close its quotes, and write "
            'a quote inside quotes as "". If its quotes are only text, give '
            f"{flag('quotes', False)}."
        ) from None


def _is_quoted(path: str, rows: Iterator[Row], separator: str, labels: Sequence[int]) -> bool:
    """Quotes are read as a spreadsheet's if the whole file fits that.

    It may fit both ways, when a stray quote opens one row and another closes a later one. The lines
    between are then rows if they hold a number or a known value where the other rows do, and one
    row if they would bring new values to the columns of `labels`.
    """
    seen: dict[int, set[str]] = collections.defaultdict(set)
    spans: list[tuple[int, list[str], list[list[str]]]] = []  # a line, its cells, and its lines'
    try:
        width = len(next(rows)[1])
        for line, cells in rows:
            if not "".join(cells).strip():
                continue
            if "".join(cells[width:]).strip() or len(cells) < width:
                return False
            if any("\n" in cell or separator in cell for cell in cells):
                whole = separator.join(cells).split("\n")
                parts = [part.split(separator) for part in whole if part.strip()]
                if any(len(part) != len(cells) for part in parts):
                    return True
                spans.append((line, cells, parts))
            for column, cell in enumerate(cells):
                if 0 < len(cell) < 100 and len(seen[column]) < REMEMBERED_CELLS:
                    seen[column].add(cell.strip())
    except DataError:
        return False

    if not spans:
        return True
    as_rows = [parts for _, cells, parts in spans if width > 1 and _holds_rows(cells, parts, seen)]
    if any(len(parts) > 2 for parts in as_rows):
        return False
    is_csv = separator == NO_SEPARATOR and files.plain_name(path).endswith(".csv")
    labels_decide = labels and not any("\n" in s[1][column] for s in spans for column in labels)
    if is_csv or (labels_decide and not as_rows):
        log.warning(
            f"{path}, line {spans[0][0]}: quotes make one row of this line and the next "
            f"({len(spans):,} such rows). If they are only text, give {flag('quotes', False)}."
        )
        return True
    raise DataError(
        f"{path}, line {spans[0][0]}: a quote opens here and closes on a later line. If those "
        f"lines are one text, give {flag('quotes')}; if each is a row, give "
        f"{flag('quotes', False)}."
    )


def _holds_rows(cells: list[str], parts: list[list[str]], seen: dict[int, set[str]]) -> bool:
    """Whether the quotes take in a number or a known value, in a column that they leave alone."""
    for column, cell in enumerate(cells):
        taken = [part[column].strip() for part in parts] if "\n" not in cell else []
        if sum(bool(value in seen[column] or NUMBER.fullmatch(value)) for value in taken) > 1:
            return True
    return False
