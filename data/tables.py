"""Tables as people save them: CSV, TSV, JSON or .xlsx, with the columns found by name."""

import csv
import dataclasses
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from . import files, workbooks
from .errors import DataError

SEPARATORS = "\t,;|"
HEADER_WITHIN = 30  # lines: above the header there may be a title or notes
MAX_FIELD = 2**24  # characters
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
Rows = list[tuple[int, list[Any]]]  # each with the line that it starts on


@dataclasses.dataclass
class Table:
    path: str
    header: list[str]
    rows: list[list[Any]]
    lines: list[int]
    separator: str | None  # None for JSON Lines

    @property
    def is_workbook(self) -> bool:
        return _is_workbook(self.path)

    def find(self, names: Iterable[str]) -> list[int]:
        """The columns with one of these names, whatever their case and spacing."""
        keys = set(map(key, names))
        return [index for index, name in enumerate(self.header) if key(name) in keys]

    def column(self, names: Sequence[str], fix: str = "Correct the header.") -> int:
        """The one column with one of these names."""
        found = self.find(names)
        if len(found) == 1:
            return found[0]
        if found:
            raise DataError(
                f"{self.path}: {self.names(found)} could each be the {names[0]} column. {fix}"
            )
        raise DataError(
            f"{self.path} has no {names[0]} column. Its columns are {self.names()}. {fix}"
        )

    def names(self, columns: Iterable[int] | None = None) -> str:
        chosen = self.header if columns is None else [self.header[index] for index in columns]
        return ", ".join(repr(name[:40]) for name in chosen[:30])

    def cells(self, column: int) -> list[str]:
        """As text, without the spaces around it. In JSON, null is empty."""
        for line, row in zip(self.lines, self.rows, strict=True):
            if isinstance(row[column], list | dict):
                raise DataError(
                    f"{self.path}, line {line}: {self.header[column]} must be one text or number, "
                    "not a list or object."
                )
            if isinstance(row[column], str) and len(row[column]) > MAX_FIELD:
                raise DataError(
                    f"{self.path}, line {line}: a field may have {MAX_FIELD:,} characters. "
                    "Split it."
                )
        return [_text(row[column]).strip() for row in self.rows]

    def where(self, keep: Sequence[int]) -> "Table":
        return dataclasses.replace(
            self, rows=[self.rows[i] for i in keep], lines=[self.lines[i] for i in keep]
        )


def key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


def _is_workbook(path: str) -> bool:
    return path.lower().endswith((".xlsx", ".xlsm"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def read_table(
    path: str,
    expected: Iterable[str],
    encoding: str = "utf-8",
    *,
    raw_tabs: bool = False,
    headless: Sequence[str] = (),
) -> Table:
    """Reads a table whose header has some of the `expected` names.

    With `raw_tabs`, quotes between tabs are always text, as in GLUE. `headless` names the columns
    of a file that has no header.
    """
    if _is_workbook(path):
        return _read_workbook(path, set(map(key, expected)), headless)
    lines = list(files.read_lines(path, encoding))
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise DataError(f"{path} is empty. Check the path.")
    if re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.lower()) or first.lstrip().startswith(
        ('{"', '[{"')
    ):
        return _read_json_lines(path, lines)

    start, separator, found = _find_header(lines, set(map(key, expected)))
    if headless and not found:
        header, rows = list(headless), _split_rows(path, lines, start, separator, raw_tabs)
    else:
        (_, header), *rows = _split_rows(path, lines, start, separator, raw_tabs)
        header = [name.strip() for name in header]
    # A last column with no name is a stray separator, unless every row fills it.
    while (
        header
        and not header[-1]
        and not all("".join(row[len(header) - 1 :]) for _, row in rows or [(0, [])])
    ):
        header.pop()
    if not rows and found:
        raise DataError(f"{path} has a header but no rows. Check the file.")
    table = Table(path, header, [], [], separator)
    for line, cells in rows if found or headless else ():  # else the missing column is the message
        if len(header) == 1 and any(cells[1:]):  # with one column, a comma needs no quotes
            cells = [lines[line - 1]]
        if len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
            raise DataError(
                f"{path}, line {line}: the row has {len(cells)} of {len(header)} columns. "
                + (
                    "Complete it."
                    if len(cells) < len(header)
                    else f"Put quotes around text that holds {separator!r}."
                )
            )
        if cells[: len(header)] != header:  # files that were joined repeat it
            table.rows.append(cells[: len(header)])
            table.lines.append(line)
    return table


def _read_workbook(path: str, expected: set[str], headless: Sequence[str]) -> Table:
    """The table is on the one sheet that has the most expected names in a row."""

    def named(row: list[Any]) -> int:
        return len(expected.intersection(key(_text(cell)) for cell in row))

    sheets = {name: rows for name, rows in workbooks.read_sheets(path).items() if rows}
    if not sheets:
        raise DataError(f"{path} is empty. Check the path.")
    best = {
        name: max(named(row) for _, row in rows[:HEADER_WITHIN]) for name, rows in sheets.items()
    }
    most = max(best.values())
    chosen, *others = (name for name in sheets if best[name] == most)
    if others and (most or headless):
        raise DataError(
            f"{path}: the sheets {chosen!r} and {others[0]!r} could each be the table. Save each "
            "as a file of its own, or hide all but one."
        )
    rows = sheets[chosen]
    if headless and not most:
        header = list(headless)
    else:
        tops = [(named(row), len(row) > 1) for _, row in rows[:HEADER_WITHIN]]
        (_, names), *rows = rows[tops.index(max(tops)) :]
        header = [_text(name).strip() for name in names]
        if not rows and most:
            raise DataError(f"{path} has a header but no rows. Check the file.")
    # A cell cannot shift in a sheet, so a note beside the table is only a column with no name.
    width = max([len(header), *(len(row) for _, row in rows)])
    if width * len(rows) > workbooks.MAX_CELLS:
        raise DataError(f"{path}: a sheet may have {workbooks.MAX_CELLS:,} cells. Save it as CSV.")
    rows = [(line, row) for line, row in rows if row != header]
    header, *cells = (row + [""] * (width - len(row)) for row in (header, *(r for _, r in rows)))
    return Table(path, header, cells, [line for line, _ in rows], ",")


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str, bool]:
    """Where the table starts, its separator, and whether that line has an expected name."""
    candidates = []
    for index, line in enumerate([*_filled(lines)][:HEADER_WITHIN]):
        for separator in SEPARATORS:
            cells = [cell.strip().strip('"') for cell in lines[line].split(separator)]
            named = len(expected.intersection(map(key, cells)))
            is_row = len([*filter(None, cells)]) > 1 and not lines[line].lower().startswith("sep=")
            rank = (
                (named, -index, len(cells))
                if named
                else (0, is_row, -index, separator == "\t" and is_row, len(cells))
            )
            candidates.append((rank, line, separator, len(cells)))
    if not candidates:
        return 0, ",", False
    rank, line, separator, width = max(candidates, key=lambda candidate: candidate[0])
    return line, separator if width > 1 else ",", bool(rank[0])


def _filled(lines: list[str]) -> Iterator[int]:
    """The first lines that hold more than separators."""
    return (
        i for i, line in enumerate(lines[: 10 * HEADER_WITHIN]) if line.strip(SEPARATORS + ' "')
    )


def _split_rows(path: str, lines: list[str], start: int, separator: str, raw_tabs: bool) -> Rows:
    """Spreadsheets quote a TSV's cells. Most programs do not, and there a quote is only text."""
    raw = _without_blanks(
        (n, line.split(separator)) for n, line in enumerate(lines[start:], start + 1)
    )
    if separator == "\t" and raw_tabs and not lines[start].startswith('"'):
        return raw
    may_be_raw = (
        len(raw[0][1]) == 1 if separator != "\t" else len({len(cells) for _, cells in raw}) == 1
    )
    try:
        quoted = _without_blanks(_parse_quotes(path, lines, start, separator))
    except DataError:
        if may_be_raw or separator == "\t":
            return raw
        raise
    return raw if separator == "\t" and may_be_raw and len(quoted) != len(raw) else quoted or raw


def _parse_quotes(
    path: str, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_FIELD)
    reader = csv.reader(
        (line + "\n" for line in lines[start:]),
        delimiter=separator,
        strict=True,
        skipinitialspace=True,
    )
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: this row cannot be read ({error}). Close its quotes, and write "
            'a quote inside quotes as "".'
        ) from None


def _without_blanks(rows: Iterable[tuple[int, list[str]]]) -> Rows:
    return [
        (line, cells) for line, cells in rows if any(c.strip() not in ("", '""') for c in cells)
    ] or [(1, [""])]


def _json_values(path: str, lines: list[str]) -> list[tuple[int, Any]]:
    """The value on each line, or the items of one array, with the lines that they start on."""
    if not next(filter(str.strip, lines)).lstrip().startswith("["):
        numbered = enumerate(lines, 1)
        return [(n, files.parse_json(line, path, n)) for n, line in numbered if line.strip()]
    text = "\n".join(lines)
    between, decoder = re.compile(r"[\s,]*"), json.JSONDecoder()
    values, line, start, end = [], 1, 0, text.index("[") + 1
    for value in files.parse_json(text, path):
        previous, start = start, between.match(text, end).end()  # type: ignore[union-attr]
        line, end = line + text.count("\n", previous, start), decoder.raw_decode(text, start)[1]
        values.append((line, value))
    return values


def _read_json_lines(path: str, lines: list[str]) -> Table:
    objects = _json_values(path, lines)
    for line, value in objects:
        if not isinstance(value, dict):
            raise DataError(
                f"{path}, line {line}: each line must be a JSON object, such as "
                f'{{"text": "…", "label": "…"}}.'
            )
    header = list(dict.fromkeys(name for _, value in objects for name in value))
    if len(header) > 1000:
        raise DataError(
            f"{path} has {len(header):,} different keys. Give every line the same ones."
        )
    rows = [[value.get(name) for name in header] for _, value in objects]
    return Table(path, header, rows, [line for line, _ in objects], None)


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str | None = "\t"
) -> str:
    """JSON Lines, or a table in which text stays text: never a formula, or a shifted column."""
    if separator is None:
        return "".join(
            json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n"
            for row in rows
        )

    def guarded(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky and not NUMBER.fullmatch(cell.strip()) else cell

    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(
        map(guarded, row) for row in (header, *rows)
    )
    return text.getvalue()
