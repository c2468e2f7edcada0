"""Finding the header of a CSV file, a TSV file or a workbook, and checking the rows below it.

The header is the first row that names the required columns. A title or notes may come before it.
"""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import DataError, flag
from ..io.inputs import line_of
from . import delimited, workbooks
from .delimited import Row
from .values import as_text

HEADER_WITHIN = 30  # rows from the top of the file


def key(name: str) -> str:
    """Normalizes a column name, so that case, spaces, hyphens and underscores do not matter."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


class Hints(NamedTuple):
    """The flags with which a user resolves an ambiguous file."""

    header_line: int | None = None
    quotes: bool | None = None
    columns: str | None = None


@dataclasses.dataclass(frozen=True)
class TableSpec:
    """What the caller and the user know about a table. See `tables.open_table`."""

    encoding: str
    required: list[set[str]]  # for each column that the header must name, its accepted keys
    label_keys: set[str]
    user_columns: Sequence[str]
    headless_columns: Sequence[str]  # used if there is no header: the user's, or else the task's
    header_line: int | None
    quotes: bool | None
    raw_tabs: bool
    has_offsets: bool

    @property
    def rows_to_search(self) -> int:
        return HEADER_WITHIN + (self.header_line or 0)


@dataclasses.dataclass
class Grid:
    """A file whose header has been found. Reading its rows updates `header` and `left_out`."""

    path: str
    header: list[str]
    separator: str
    has_header: bool
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


class Candidate(NamedTuple):
    """A row that could be the header. A better candidate compares greater."""

    matches: int  # the number of required columns that it names
    is_wide: bool  # with no matches, a row of several cells is preferred to a title
    negated_row: int  # so that the earlier of two equal rows wins

    @property
    def row(self) -> int:
        return -self.negated_row


NO_HEADER = Candidate(0, False, 0)


def open_delimited(
    path: str, top_lines: list[tuple[int, str]], spec: TableSpec
) -> tuple[Grid, Iterator[Row]]:
    """Opens a CSV or TSV file, given its first non-empty lines and their numbers."""
    # Use the separator that gives the best header. A single column counts as comma-separated.
    tops = {s: [(n, delimited.split(line, s)) for n, line in top_lines] for s in ",\t;|"}
    candidates = {separator: _find_header(top, spec) for separator, top in tops.items()}
    separator = max(tops, key=lambda s: (candidates[s], len(tops[s][candidates[s].row][1])))
    best = candidates[separator]
    first_line = top_lines[best.row][1]
    if spec.headless_columns and not best.matches and not spec.header_line:
        return _open_headless(path, tops, first_line, spec)

    if best.matches and not spec.header_line:
        _require_unambiguous_header(path, tops[separator], best.row, spec.required)
    start, names = tops[separator][best.row]
    rows = _read_rows(path, start, separator, names, first_line, spec)
    grid = Grid(path, [name.strip() for name in next(rows)[1]], separator, has_header=True)
    grid.left_out["rows above the header"] = best.row
    if not best.matches:  # the caller reports the missing column, which is the more useful error
        return grid, iter(())
    return grid, _check_widths(grid, _data_rows(grid, rows, spec))


def _open_headless(
    path: str, tops: dict[str, list[Row]], first_line: str, spec: TableSpec
) -> tuple[Grid, Iterator[Row]]:
    """Opens a file with no header, using the separator that most often gives the right width."""
    names = list(spec.headless_columns)
    separator = max(
        delimited.SEPARATORS, key=lambda s: sum(len(cells) == len(names) for _, cells in tops[s])
    )
    rows = _read_rows(path, 1, separator, names, first_line, spec)
    grid = Grid(path, names, separator, has_header=False)
    advice = f" Or check {flag('columns')}, or add a header." if spec.user_columns else ""
    return grid, _check_widths(grid, _data_rows(grid, rows, spec), advice)


def _read_rows(
    path: str, start: int, separator: str, names: list[str], first_line: str, spec: TableSpec
) -> Iterator[Row]:
    quotes = spec.quotes
    if quotes is None and spec.raw_tabs and separator == "\t" and not first_line.startswith('"'):
        quotes = False
    return delimited.read(
        path,
        spec.encoding,
        start,
        separator if len(names) > 1 else None,
        quotes,
        label_columns=[i for i, name in enumerate(names) if key(name) in spec.label_keys],
        verbatim=spec.has_offsets,
    )


def open_workbook(path: str, spec: TableSpec) -> tuple[Grid, Iterator[Row]]:
    """Opens the sheet of a workbook that has the best header."""
    rows, best = _choose_sheet(path, spec)
    if best.matches and not spec.header_line:
        _require_unambiguous_header(path, rows[: spec.rows_to_search], best.row, spec.required)
    has_header = bool(best.matches or not spec.headless_columns)
    if has_header:
        header = [as_text(name).strip() for name in rows[best.row][1]]
        rows = rows[best.row + 1 :]
    else:
        header = list(spec.headless_columns)

    # Cells cannot shift in a sheet, so a note beside the table is just a column with no name.
    width = max([len(header), *(len(cells) for _, cells in rows)])
    workbooks.require_size(path, width * len(rows))
    grid = Grid(path, header + [""] * (width - len(header)), ",", has_header)
    grid.left_out["rows above the header"] = best.row if has_header else 0
    if has_header and not best.matches:  # the caller reports the missing column
        return grid, iter(())
    padded_rows = ((line, cells + [""] * (width - len(cells))) for line, cells in rows)
    return grid, _data_rows(grid, padded_rows, spec)


def _choose_sheet(path: str, spec: TableSpec) -> tuple[list[Row], Candidate]:
    sheets = {name: rows for name, rows in workbooks.read_sheets(path).items() if rows}
    if not sheets:
        raise DataError(f"{path} is empty. Check the path.")
    candidates = {
        name: _find_header(rows[: spec.rows_to_search], spec) for name, rows in sheets.items()
    }
    most_matches = max(candidate.matches for candidate in candidates.values())
    chosen, *others = (name for name in sheets if candidates[name].matches == most_matches)
    if others and (most_matches or spec.headless_columns):
        raise DataError(
            f"{path}: the sheets {chosen!r} and {others[0]!r} could each be the table. Save each "
            "sheet as a separate file, or hide all but one."
        )
    return sheets[chosen], candidates[chosen]


def _find_header(top: list[Row], spec: TableSpec) -> Candidate:
    best = _best_candidate(top, spec.required, spec.header_line)
    user_keys = set(map(key, spec.user_columns))
    header_keys = {key(as_text(cell)) for cell in top[best.row][1]} - {""}
    if not user_keys or header_keys <= user_keys:
        return best
    # --columns applies to every file of a run, but some of them may have a header. Accept a first
    # row that has the same name for the text column.
    first_row = _best_candidate(top[:1], [spec.required[0] & user_keys], None)
    return first_row if first_row.matches else NO_HEADER


def _best_candidate(top: list[Row], required: list[set[str]], header_line: int | None) -> Candidate:
    candidates = []
    for index, (line, cells) in enumerate(top):
        if line >= (header_line or 0):
            matches = _count_matches(cells, required)
            candidates.append(Candidate(matches, not matches and _count_filled(cells) > 1, -index))
    return max(candidates[:1] if header_line else candidates, default=NO_HEADER)


def _count_matches(cells: list[Any], required: list[set[str]]) -> int:
    keys = {key(cell) for cell in cells if isinstance(cell, str) and len(cell) < 1000}
    return sum(bool(keys & accepted_keys) for accepted_keys in required)


def _count_filled(cells: list[Any]) -> int:
    return sum(1 for cell in cells if not isinstance(cell, str) or cell.strip())


def _require_unambiguous_header(
    path: str, top: list[Row], index: int, required: list[set[str]]
) -> None:
    """Raises if a row above the header looks like data, or if the header looks like a title."""
    header_line, names = top[index]
    rival_lines = [
        line
        for line, cells in top[:index]
        if _count_filled(cells) >= _count_filled(names)
        and (line == header_line - 1 or _count_matches(cells, required))
        and not as_text(cells[0]).lower().startswith(("sep=", "# "))
    ]
    if _count_filled(names) == 1:
        rival_lines += _wider_headers(top[index + 1 :], required)
    if rival_lines:
        raise DataError(
            f"{path}: line {header_line} names a column that is required, but line "
            f"{rival_lines[0]} also looks like part of the table. Give the header's line number as "
            f"{flag('header_line')}, or remove the lines above the header. If the columns have "
            f"unusual names, give {flag('text_column')} and {flag('label_column')}."
        )


def _wider_headers(rows: list[Row], required: list[set[str]]) -> Iterator[int]:
    """Yields each line that could be the header of a table of several columns."""
    for index, (line, cells) in enumerate(rows[:-1]):
        starts_table = all(len(later_cells) >= len(cells) for _, later_cells in rows[index:])
        if starts_table and _count_filled(cells) > 1 and _count_matches(cells, required):
            yield line


def _named_width(header: list[str]) -> int:
    """Returns the number of columns up to the last one that has a name."""
    return max(number for number, name in enumerate(header, 1) if name)


def _data_rows(grid: Grid, rows: Iterable[Row], spec: TableSpec) -> Iterator[Row]:
    """Skips and counts empty rows, and the repeated headers of concatenated files."""
    width = _named_width(grid.header)
    names = grid.header[:width]
    sorted_keys = sorted(map(key, names))
    max_length = max(map(len, names)) + 10  # a row with a longer cell cannot be a header
    has_rows = False
    for line, cells in rows:
        if not _count_filled(cells):
            grid.left_out["empty rows"] += 1
            continue
        if width > 1 and all(isinstance(cell, str) and len(cell) < max_length for cell in cells):
            if [cell.strip() for cell in cells[:width]] == names:
                grid.left_out["repeats of the header"] += 1
                continue
            if not spec.header_line and sorted(map(key, cells[:width])) == sorted_keys:
                raise DataError(
                    f"{line_of(grid.path, line)}: this looks like a second header, with the names "
                    "in another order or spelling. Use the same header for both parts of the file. "
                    f"If this line is data, give the header's line number as {flag('header_line')}."
                )
        has_rows = True
        yield line, cells
    if not has_rows:
        raise DataError(f"{grid.path} has a header but no rows. Check the file.")


def _check_widths(grid: Grid, rows: Iterable[Row], advice: str = "") -> Iterator[Row]:
    """Raises at a row that has too few or too many cells.

    Columns with no name at the end of the header are kept only if the first row fills them.
    Otherwise they come from trailing separators.
    """
    header, named_width = grid.header, _named_width(grid.header)
    quote_fix = f"Put quotes around text that contains {grid.separator!r}."
    first_line = None
    for line, cells in rows:
        if first_line is None:
            first_line = line
            if not _count_filled(cells[named_width : len(header)]):
                del header[named_width:]
        is_short = len(cells) < len(header)
        if is_short or _count_filled(cells[len(header) :]):
            fix = "Add the missing cells." if is_short else quote_fix
            raise DataError(
                f"{line_of(grid.path, line)}: the row has {len(cells)} of {len(header)} columns. "
                f"{fix}{advice}"
            )
        if len(header) > named_width and not _count_filled(cells[named_width:]):
            raise DataError(
                f"{line_of(grid.path, first_line)}: the row fills a last column that has no name, "
                f"but line {line} does not. {quote_fix} Or add a name for that column."
            )
        del cells[len(header) :]
        yield line, cells
