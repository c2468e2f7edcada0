"""Tables as people save them: CSV, TSV, JSON, .xlsx, Parquet or Arrow. Columns are found by name.

Every row of a file is either read or counted in `Table.left_out`.
"""

import collections
import dataclasses
import functools
import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import DataError, flag
from ..io import files
from ..io.inputs import InMemory, Input, is_columnar, line_of
from . import (
    delimited,
    headers,
    json_tables,
    loose_texts,
    parquet,
    printed_lists,
    shards,
    workbooks,
)
from .delimited import NUMBER as NUMBER
from .delimited import SEPARATORS, Row
from .headers import Rows as Rows
from .headers import as_text, key
from .table_writing import format_table as format_table
from .table_writing import table_lines as table_lines

HEADER_WITHIN = 30  # rows: above the header there may be a title or notes
MAX_FIELD = delimited.MAX_FIELD


class Hints(NamedTuple):
    """What the user says of a file that could be read in two ways. The names are the flags."""

    header_line: int | None = None
    quotes: bool | None = None
    columns: str | None = None


@dataclasses.dataclass
class Table:
    path: Input
    header: list[str]
    rows: list[list[Any]]
    lines: list[int]
    separator: str | None  # None for JSON Lines
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    has_header: bool = True  # or else its names were given
    form: str = ""  # what it was recognized as, if it is more than a table
    numbers: list[int] | None = None  # of its rows, from 0, if some have been left out
    # By column name, the classes that the file itself lists, in their order.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @property
    def is_workbook(self) -> bool:
        return _is_workbook(self.path)

    @property
    def checksum(self) -> int:
        return functools.reduce(lambda crc, row: zlib.crc32(ascii(row).encode(), crc), self.rows, 0)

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

    def columns(self, names: str, fix: str) -> list[int]:
        """The column of this name, or else those of the names between its commas."""
        parts = (
            [names] if self.find([names]) else [n.strip() for n in names.split(",") if n.strip()]
        )
        return [self.column([name], fix) for name in parts or [names]]

    def names(self, columns: Iterable[int] | None = None) -> str:
        chosen = self.header if columns is None else [self.header[index] for index in columns]
        return ", ".join(repr(name[:40]) for name in chosen[:30])

    def cells(self, column: int) -> list[str]:
        """As text, without the spaces around it. In JSON, null is empty."""
        rows = zip(self.lines, self.rows, strict=True)
        return [self.text(line, row, column).strip() for line, row in rows]

    def parse(self, column: int, how: Callable[[Any], Any] = printed_lists.parse) -> list[Any]:
        """Makes the lists and objects that are printed in a column what they show."""
        for row in self.rows:
            row[column] = how(row[column])
        return [row[column] for row in self.rows]

    def text(self, line: int, row: list[Any], column: int) -> str:
        """Labelling tools write one label as a list of one, and none as an empty list."""
        cell = printed_lists.of_choices(row[column])
        if isinstance(cell, list) and len(cell) < 2:
            cell = cell[0] if cell else None
        if isinstance(cell, parquet.Unreadable):
            raise DataError(
                f"{line_of(self.path, line)}: {self.header[column]} holds a value that is no text, "
                f"number or known label ({cell['unreadable']}). Correct it, or remove the row."
            )
        if isinstance(cell, list | dict):
            raise DataError(
                f"{line_of(self.path, line)}: {self.header[column]} must be one text or number, "
                "not a list or object."
            )
        if isinstance(cell, workbooks.Failure):
            raise DataError(
                f"{line_of(self.path, line)}: the row has no {self.header[column]}, only a "
                f"formula's error, {cell}. Correct the cell, or remove the row."
            )
        if isinstance(cell, str) and len(cell) > MAX_FIELD:
            raise DataError(
                f"{line_of(self.path, line)}: a field may have {MAX_FIELD:,} characters. Split it."
            )
        return as_text(cell)

    def account(self, count: int, roles: Mapping[str, int | Sequence[int] | None]) -> str:
        """Says how many rows and which columns were read, and what was not."""
        used = {
            r: [c] if isinstance(c, int) else c for r, c in roles.items() if c not in (None, [])
        }
        read = ", ".join(f"{self.names(columns)} as the {role}" for role, columns in used.items())
        unread = sorted({*range(len(self.header))}.difference(*filter(None, used.values())))
        skipped = ", ".join(f"{n:,} {what}" for what, n in self.left_out.items() if n)
        return (
            f"{self.path}: {count:,} rows{self.form and f' of {self.form}'}, with {read}."
            + (f" Not read: {self.names(unread)}." if unread else "")
            + (f" Left out: {skipped}." if skipped else "")
        )

    def number(self, row: int) -> int:
        return self.numbers[row] if self.numbers else row

    def where(self, keep: Sequence[int]) -> "Table":
        return dataclasses.replace(
            self,
            rows=[self.rows[i] for i in keep],
            lines=[self.lines[i] for i in keep],
            numbers=[*map(self.number, keep)],
        )


def _is_workbook(path: Input) -> bool:
    return isinstance(path, str) and path.lower().endswith((".xlsx", ".xlsm"))


def read_table(path: Input, expected: Iterable[str], encoding: str = "utf-8", **how: Any) -> Table:
    """Reads a whole table. The arguments are those of `open_table`."""
    table, rows = open_table(path, expected, encoding, **how)
    for line, cells in rows:
        table.lines.append(line)
        table.rows.append(cells)
    for cells in table.rows if table.separator is None else ():
        cells += [None] * (len(table.header) - len(cells))  # for the keys of later lines
    return table


def open_table(
    path: Input,
    expected: Iterable[str],
    encoding: str = "utf-8",
    *,
    raw_tabs: bool = False,
    has_offsets: bool = False,
    headless: Sequence[str] = (),
    columns: Sequence[str] = (),
    labels: Iterable[str] = (),
    needs_labels: bool = False,
    hints: Hints | None = None,
) -> tuple[Table, Iterator[Row]]:
    """The table with no rows in it, and a stream of them. JSON's header grows as they are read.

    The header has one of the `expected` names, and one of `labels` if it `needs_labels`. With
    `raw_tabs`, quotes between tabs are text, as in GLUE. `headless` names the columns of a file
    that has no header. So do the user's `columns`, unless its first row names the text.
    """
    hints = hints or Hints()
    columns = columns or [name.strip() for name in (hints.columns or "").split(",") if name]
    headless = columns or headless
    label_keys = set(map(key, labels))
    wanted = [set(map(key, expected)), *([label_keys] if needs_labels else [])]

    def find(top: Rows) -> headers.Place:
        place = headers.find(top, wanted, hints.header_line)
        names = {key(as_text(cell)) for cell in top[place.row][1]} - {""}
        if not columns or names <= {*map(key, columns)}:
            return place
        # Another file may have a header of its own, which names the text as `columns` does.
        first = headers.find(top[:1], [wanted[0] & {*map(key, columns)}], None)
        return first if first.named else headers.Place(0, False, 0)

    if isinstance(path, InMemory):
        table = Table(path, [], [], [], None, class_names=path.class_names)
        return _of_objects(table, files.read_json_lines(path))
    path = shards.of_folder(path) or path
    if files.gfile.isdir(path):
        table = Table(os.path.join(path, ""), [], [], [], None, form="a folder of texts")
        return _of_objects(table, loose_texts.of_folder(path, encoding, table.left_out))
    if is_columnar(path):
        table = Table(path, [], [], [], None, class_names=parquet.class_names(path))
        return _of_objects(table, enumerate(parquet.read_rows(path), 1))
    if shards.is_pattern(path):
        how: dict[str, Any] = {"raw_tabs": raw_tabs, "has_offsets": has_offsets, "hints": hints}
        how |= {"headless": headless, "columns": columns, "needs_labels": needs_labels}
        # Spark also writes parts that are empty, or that have only the header.
        least = 1 if is_json(path) or headless else 2
        parts = [part for part in shards.paths(path) if _has_lines(part, encoding, least)]
        return _joined(
            path,
            (open_table(part, wanted[0], encoding, labels=label_keys, **how) for part in parts),
        )
    if _is_workbook(path):
        return _open_workbook(path, wanted, headless, hints, find)

    numbered = enumerate(files.read_lines(path, encoding), 1)
    filled = ((n, line) for n, line in numbered if line.strip(SEPARATORS + ' "'))
    top = list(itertools.islice(filled, HEADER_WITHIN + (hints.header_line or 0)))
    if not top:
        raise DataError(f"{path} is empty. Check the path.")
    if is_json(path) or re.match(r'\s*(\[\s*)?\{\s*"', top[0][1]):
        table = Table(path, [], [], [], None)
        return _of_objects(table, json_tables.read_values(path, encoding))

    if not columns and loose_texts.are_fasttexts([line for _, line in top]):
        table = Table(path, [], [], [], None, form=loose_texts.FASTTEXT)
        return _of_objects(table, loose_texts.of_fasttext(path, encoding))

    # The separator is the one that gives the best header. One column counts as comma-separated.
    tops = {s: [(n, delimited.split(line, s)) for n, line in top] for s in ",\t;|"}
    places = {s: find(rows) for s, rows in tops.items()}
    separator = max(tops, key=lambda s: (places[s], len(tops[s][places[s].row][1])))
    place = places[separator]
    start, names = tops[separator][place.row]
    has_header = place.named or hints.header_line or not headless
    if not has_header:
        fitting = {s: sum(len(row) == len(headless) for _, row in tops[s]) for s in "\t,;|"}
        separator, start, names = max(fitting, key=fitting.__getitem__), 1, list(headless)
    elif place.named and not hints.header_line:
        headers.require_one(path, tops[separator], place.row, wanted)

    quotes = hints.quotes
    if quotes is None and raw_tabs and separator == "\t" and not top[place.row][1].startswith('"'):
        quotes = False
    width = len(names) if has_header else len(headless)
    labelled = [column for column, name in enumerate(names) if key(name) in label_keys]
    mark = separator if width > 1 else None
    rows = delimited.read(path, encoding, start, mark, quotes, labelled, verbatim=has_offsets)
    header = [name.strip() for name in next(rows)[1]] if has_header else list(headless)
    table = Table(path, header, [], [], separator, has_header=bool(has_header))
    table.left_out["rows above the header"] = place.row if has_header else 0
    # With none of the names, the caller's message about the missing column is the better one.
    checked = _checked(table, rows, hints, bool(columns and not has_header))
    return table, checked if place.named or not has_header else iter(())


def _of_objects(table: Table, values: Iterable[tuple[int, Any]]) -> tuple[Table, Iterator[Row]]:
    return table, json_tables.as_rows(table.path, table.header, values)


def _has_lines(path: str, encoding: str, count: int) -> bool:
    lines = filter(str.strip, files.read_lines(path, encoding))
    return len([*itertools.islice(lines, count)]) == count


def _joined(
    pattern: str, parts: Iterator[tuple[Table, Iterator[Row]]]
) -> tuple[Table, Iterator[Row]]:
    """One table of several text files. Its rows are numbered through all of them."""
    if not (first := next(parts, None)):
        raise DataError(f"{pattern} has no rows. Check the files.")
    table = dataclasses.replace(first[0], path=pattern, left_out=collections.Counter())

    def rows() -> Iterator[tuple[list[str], list[Any]]]:
        for part, part_rows in itertools.chain([first], parts):
            for _, cells in part_rows:
                if table.separator and part.header != table.header:
                    raise DataError(
                        f"{part.path} has the columns {part.names()}, and {first[0].path} has "
                        f"{table.names()}. Give every part the same header."
                    )
                yield part.header, cells
            table.left_out.update(part.left_out)

    if table.separator:
        return table, enumerate((cells for _, cells in rows()), 1)
    table.header = []
    return _of_objects(table, enumerate((dict(zip(*row, strict=True)) for row in rows()), 1))


def is_json(path: Input) -> bool:
    return files.plain_name(path).endswith((".json", ".jsonl", ".ndjson"))


def is_table(path: Input) -> bool:
    """Whether its name says that it holds rows, or it is a folder of a table's shards."""
    endings = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".arrow")
    if is_json(path) or files.plain_name(path).endswith(endings):
        return True
    return shards.of_folder(str(path)) is not None


def _checked(
    table: Table, rows: Iterable[Row], hints: Hints, is_headless: bool = False
) -> Iterator[Row]:
    """The rows that hold data. Each must have the header's columns."""
    header, count = table.header, 0
    named = max(index for index, name in enumerate(header, 1) if name)
    names = sorted(map(key, header[:named]))
    longest = max(map(len, header)) + 10
    unnamed: bool | None = None  # whether the last columns, which have no name, are in use
    for line, cells in rows:
        if not headers.filled(cells):
            table.left_out["empty rows"] += 1
            continue
        if named > 1 and all(isinstance(cell, str) and len(cell) < longest for cell in cells):
            if [cell.strip() for cell in cells[:named]] == header[:named]:
                table.left_out["repeats of the header"] += 1  # from files that were joined
                continue
            if not hints.header_line and sorted(map(key, cells[:named])) == names:
                raise DataError(
                    f"{line_of(table.path, line)}: this looks like the header of another file, "
                    "with its names in another order or spelling. Give both parts one header; or, "
                    f"if it is a row, say where the header is with {flag('header_line')}."
                )
        # A cell cannot shift in a sheet, so there a note beside the table is only a column.
        if not table.is_workbook:
            if unnamed is None:
                first = line
                unnamed = len(header) > named and headers.filled(cells[named : len(header)]) > 0
                del header[len(header) if unnamed else named :]  # they are stray separators
            is_short = len(cells) < len(header)
            if unnamed and not is_short and not headers.filled(cells[named:]):
                raise DataError(
                    f"{line_of(table.path, first)}: the row fills a last column that has no name, "
                    f"and line {line} does not. Name that column, or put quotes around text that "
                    f"holds {table.separator!r}."
                )
            if is_short or headers.filled(cells[len(header) :]):
                fix = f"Put quotes around text that holds {table.separator!r}."
                raise DataError(
                    f"{line_of(table.path, line)}: the row has {len(cells)} of {len(header)} "
                    f"columns. {'Complete it.' if is_short else fix}"
                    + (
                        f" Or check {flag('columns')}, or give this file a header."
                        if is_headless
                        else ""
                    )
                )
            del cells[len(header) :]
        count += 1
        yield line, cells
    if not count:
        raise DataError(f"{table.path} has a header but no rows. Check the file.")


def _open_workbook(
    path: str,
    wanted: list[set[str]],
    headless: Sequence[str],
    hints: Hints,
    find: Callable[[Rows], headers.Place],
) -> tuple[Table, Iterator[Row]]:
    """The table is on the one sheet with the best header."""
    sheets = {name: rows for name, rows in workbooks.read_sheets(path).items() if rows}
    if not sheets:
        raise DataError(f"{path} is empty. Check the path.")
    tops = {n: rows[: HEADER_WITHIN + (hints.header_line or 0)] for n, rows in sheets.items()}
    places = {name: find(top) for name, top in tops.items()}
    most = max(place.named for place in places.values())
    chosen, *others = (name for name, place in places.items() if place.named == most)
    if others and (most or headless):
        raise DataError(
            f"{path}: the sheets {chosen!r} and {others[0]!r} could each be the table. Save each "
            "as a file of its own, or hide all but one."
        )
    rows, index = sheets[chosen], places[chosen].row
    if most and not hints.header_line:
        headers.require_one(path, tops[chosen], index, wanted)
    if headless and not most:
        header, index = list(headless), 0
    else:
        header, rows = [as_text(name).strip() for name in rows[index][1]], rows[index + 1 :]
    width = max([len(header), *(len(cells) for _, cells in rows)])
    if width * len(rows) > workbooks.MAX_CELLS:
        raise DataError(f"{path}: a sheet may have {workbooks.MAX_CELLS:,} cells. Save it as CSV.")
    table = Table(path, header + [""] * (width - len(header)), [], [], ",")
    table.left_out["rows above the header"], table.has_header = index, bool(most or not headless)
    padded = ((line, cells + [""] * (width - len(cells))) for line, cells in rows)
    return table, _checked(table, padded, hints) if most or headless else iter(())
