"""Reading a table from CSV, TSV, JSON, .xlsx, Parquet or Arrow, and finding its columns by name.

Every row of a file is either read, or counted in `Table.left_out`.
"""

import collections
import dataclasses
import functools
import itertools
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import DataError
from ..io import files
from ..io.inputs import InMemory, Input, is_columnar, line_of
from . import headers, loose_texts, parquet, shards, values
from .delimited import MAX_FIELD, SEPARATORS, Row
from .delimited import format_table as format_table
from .delimited import table_lines as table_lines
from .headers import Hints as Hints
from .headers import TableSpec
from .headers import key as key
from .values import NUMBER as NUMBER

MAX_JSON_KEYS = 1000


@dataclasses.dataclass
class Table:
    path: Input
    header: list[str] = dataclasses.field(default_factory=list)
    rows: list[list[Any]] = dataclasses.field(default_factory=list)
    lines: list[int] = dataclasses.field(default_factory=list)  # the line number of each row
    separator: str | None = None  # None if the rows were objects, as in JSON or Parquet
    # The number of rows that were not read, by reason.
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    has_header: bool = True  # False if the user or the task supplied the column names
    form: str = ""  # the format that was recognized, such as a labelling tool's export
    numbers: list[int] | None = None  # each row's original index, once rows have been filtered
    # The classes that the file itself lists for a column, in order, by column name.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @property
    def is_workbook(self) -> bool:
        return _is_workbook(self.path)

    @property
    def checksum(self) -> int:
        return functools.reduce(lambda crc, row: zlib.crc32(ascii(row).encode(), crc), self.rows, 0)

    def find(self, names: Iterable[str]) -> list[int]:
        """Returns the indices of the columns with any of these names, ignoring case and spacing."""
        keys = set(map(key, names))
        return [index for index, name in enumerate(self.header) if key(name) in keys]

    def column(self, names: Sequence[str], fix: str = "Correct the header.") -> int:
        """Returns the index of the only column with one of these names, or raises with `fix`."""
        matches = self.find(names)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise DataError(
                f"{self.path}: {self.names(matches)} could each be the {names[0]} column. {fix}"
            )
        raise DataError(
            f"{self.path} has no {names[0]} column. Its columns are {self.names()}. {fix}"
        )

    def columns(self, names: str, fix: str) -> list[int]:
        """Returns the indices for a flag's value: one column name, or a comma-separated list."""
        parts = [name.strip() for name in names.split(",") if name.strip()]
        if self.find([names]) or not parts:
            parts = [names]
        return [self.column([name], fix) for name in parts]

    def require_distinct(self, columns: Sequence[int]) -> None:
        """Raises if one column was chosen for two roles."""
        if len(set(columns)) < len(columns):
            raise DataError(
                f"{self.path}: one column is named for two roles. Name a different column for "
                f"each. The columns are {self.names()}."
            )

    def names(self, columns: Iterable[int] | None = None) -> str:
        """Formats the names of these columns, or of all columns, for a message."""
        names = self.header if columns is None else [self.header[index] for index in columns]
        return ", ".join(repr(name[:40]) for name in names[:30])

    def place(self, row: int) -> str:
        """Formats the file and line of a row for a message."""
        return line_of(self.path, self.lines[row])

    def cells(self, column: int) -> list[str]:
        """Returns a column as stripped strings. JSON's null becomes an empty string."""
        rows = zip(self.lines, self.rows, strict=True)
        return [self.text(line, row[column], column).strip() for line, row in rows]

    def parse(self, column: int, parser: Callable[[Any], Any] = values.parse_printed) -> list[Any]:
        """Parses the printed lists and objects in a column, in place, and returns its cells."""
        for row in self.rows:
            row[column] = parser(row[column])
        return [row[column] for row in self.rows]

    def text(self, line: int, cell: Any, column: int) -> str:
        """Returns a cell as a string, or raises if it is not a single text or number."""
        cell = values.unwrap_choices(cell)
        # Labelling tools write one label as a list of one item, and no label as an empty list.
        if isinstance(cell, list) and len(cell) < 2:
            cell = cell[0] if cell else None
        if problem := _cell_problem(cell, self.header[column]):
            raise DataError(f"{line_of(self.path, line)}: {problem}")
        return values.as_text(cell)

    def summary(self, count: int, roles: Mapping[str, int | Sequence[int] | None]) -> str:
        """Returns a log message that lists the rows and columns that were and were not read."""
        used = {
            role: [columns] if isinstance(columns, int) else columns
            for role, columns in roles.items()
            if columns is not None and columns != []
        }
        form = f" of {self.form}" if self.form else ""
        uses = ", ".join(f"{self.names(columns)} as the {role}" for role, columns in used.items())
        message = f"{self.path}: {count:,} rows{form}, with {uses}."
        if unused := sorted(set(range(len(self.header))).difference(*used.values())):
            message += f" Not read: {self.names(unused)}."
        if left_out := format_counts(self.left_out):
            message += f" Left out: {left_out}."
        return message

    def number(self, row: int) -> int:
        """Returns the index that a row had before any rows were filtered out."""
        return self.numbers[row] if self.numbers else row

    def where(self, keep: Sequence[int]) -> "Table":
        """Returns a table with only these rows."""
        return dataclasses.replace(
            self,
            rows=[self.rows[row] for row in keep],
            lines=[self.lines[row] for row in keep],
            numbers=[self.number(row) for row in keep],
        )


def _cell_problem(cell: Any, column_name: str) -> str | None:
    if isinstance(cell, values.Unreadable):
        return (
            f"{column_name} holds a value that is not a text, a number or a known label "
            f"({cell['unreadable']}). Correct it, or remove the row."
        )
    if isinstance(cell, list | dict):
        return f"{column_name} must be one text or number, not a list or an object."
    if isinstance(cell, values.FormulaError):
        return (
            f"the row has no {column_name}, only the formula error {cell}. Correct the cell, or "
            "remove the row."
        )
    if isinstance(cell, str) and len(cell) > MAX_FIELD:
        return f"a field may have at most {MAX_FIELD:,} characters. Split it."
    return None


def format_counts(counts: Mapping[str, int]) -> str:
    """{"empty rows": 2, "comments": 0} → "2 empty rows" """
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def is_json(path: Input) -> bool:
    return files.plain_name(path).endswith((".json", ".jsonl", ".ndjson"))


def is_table(path: Input) -> bool:
    """Returns whether the path has a table's extension, or is a folder of a table's shards."""
    extensions = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".arrow")
    if is_json(path) or files.plain_name(path).endswith(extensions):
        return True
    return shards.pattern_of_folder(str(path)) is not None


def _is_workbook(path: Input) -> bool:
    return isinstance(path, str) and path.lower().endswith((".xlsx", ".xlsm"))


def read_table(
    path: Input, expected: Iterable[str], encoding: str = "utf-8", **arguments: Any
) -> Table:
    """Reads a whole table into memory. Takes the same arguments as `open_table`."""
    table, rows = open_table(path, expected, encoding, **arguments)
    for line, cells in rows:
        table.lines.append(line)
        table.rows.append(cells)
    if table.separator is None:  # later objects may have added keys
        for cells in table.rows:
            cells += [None] * (len(table.header) - len(cells))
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
    """Returns an empty table and a stream of its rows. For JSON, the header grows as rows are read.

    Args:
        expected: Names of the text column. The header must have one of them.
        raw_tabs: Whether quotes in a TSV file are part of the text, as in GLUE.
        has_offsets: Whether to keep leading spaces and CRLFs, which character offsets may count.
        headless: The task's column names for a file that has no header.
        columns: The user's column names, used unless the first row names the text column.
        labels: Names of the label column. If `needs_labels`, the header must have one of them.
    """
    hints = hints or Hints()
    columns = columns or [name.strip() for name in (hints.columns or "").split(",") if name]
    text_keys, label_keys = set(map(key, expected)), set(map(key, labels))
    spec = TableSpec(
        encoding=encoding,
        required=[text_keys, label_keys] if needs_labels else [text_keys],
        label_keys=label_keys,
        user_columns=columns,
        headless_columns=columns or headless,
        header_line=hints.header_line,
        quotes=hints.quotes,
        raw_tabs=raw_tabs,
        has_offsets=has_offsets,
    )
    return _open(path, spec)


def _open(path: Input, spec: TableSpec) -> tuple[Table, Iterator[Row]]:
    if isinstance(path, InMemory):
        table = Table(path, class_names=path.class_names)
        return table, _object_rows(table, files.read_json_lines(path))
    path = shards.pattern_of_folder(path) or path
    if files.gfile.isdir(path):
        table = Table(os.path.join(path, ""), form="a folder of texts")
        objects = loose_texts.read_folder(path, spec.encoding, table.left_out)
        return table, _object_rows(table, objects)
    if is_columnar(path):
        table = Table(path, class_names=parquet.class_names(path))
        return table, _object_rows(table, enumerate(parquet.read_rows(path), 1))
    if shards.is_pattern(path):
        return _open_shards(path, spec)
    if _is_workbook(path):
        return _from_grid(*headers.open_workbook(path, spec))
    return _open_text_file(path, spec)


def _open_text_file(path: str, spec: TableSpec) -> tuple[Table, Iterator[Row]]:
    """Opens JSON, fastText's format, CSV or TSV, as the file's name or first lines indicate."""
    lines = enumerate(files.read_lines(path, spec.encoding), 1)
    filled_lines = ((number, line) for number, line in lines if line.strip(SEPARATORS + ' "'))
    top_lines = list(itertools.islice(filled_lines, spec.rows_to_search))
    if not top_lines:
        raise DataError(f"{path} is empty. Check the path.")
    if is_json(path) or re.match(r'\s*(\[\s*)?\{\s*"', top_lines[0][1]):
        table = Table(path)
        return table, _object_rows(table, _read_json_values(path, spec.encoding))
    if not spec.user_columns and loose_texts.are_fasttexts([line for _, line in top_lines]):
        table = Table(path, form=loose_texts.FASTTEXT)
        return table, _object_rows(table, loose_texts.read_fasttext(path, spec.encoding))
    return _from_grid(*headers.open_delimited(path, top_lines, spec))


def _from_grid(grid: headers.Grid, rows: Iterator[Row]) -> tuple[Table, Iterator[Row]]:
    table = Table(
        grid.path,
        grid.header,
        separator=grid.separator,
        left_out=grid.left_out,
        has_header=grid.has_header,
    )
    return table, rows


def _read_json_values(path: str, encoding: str) -> Iterator[tuple[int, Any]]:
    """Yields each value of a JSON Lines file or of one JSON array, with its first line's number."""
    first_line = next(filter(str.strip, files.read_lines(path, encoding)))
    if not first_line.lstrip().startswith("["):
        yield from files.read_json_lines(path, encoding)
        return
    text = "\n".join(files.read_lines(path, encoding))
    gap, decoder = re.compile(r"[\s,]*"), json.JSONDecoder()
    line, start, end = 1, 0, text.index("[") + 1
    for value in files.parse_json(text, path):
        previous_start, start = start, gap.match(text, end).end()  # type: ignore[union-attr]
        line += text.count("\n", previous_start, start)
        _, end = decoder.raw_decode(text, start)
        yield line, value


def _object_rows(table: Table, objects: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    """Converts dicts to rows, and appends each new key to the table's header."""
    known_keys: set[str] = set()
    for line, fields in objects:
        if not isinstance(fields, dict):
            raise DataError(
                f"{line_of(table.path, line)}: each line must be a JSON object, such as "
                '{"text": "…", "label": "…"}.'
            )
        table.header.extend(name for name in fields if name not in known_keys)
        known_keys.update(fields)
        if len(table.header) > MAX_JSON_KEYS:
            raise DataError(
                f"{table.path} has more than {MAX_JSON_KEYS:,} different keys. Use the same keys "
                "in every row."
            )
        yield line, [fields.get(name) for name in table.header]
    if not known_keys:
        raise DataError(f"{table.path} has no rows. Check the file.")


def _open_shards(pattern: str, spec: TableSpec) -> tuple[Table, Iterator[Row]]:
    """Opens several text files as one table, whose rows are numbered across all the files."""
    # Skip the parts that Spark writes with no rows, which may still have a header.
    min_lines = 1 if is_json(pattern) or spec.headless_columns else 2
    paths = [path for path in shards.paths(pattern) if _has_lines(path, spec.encoding, min_lines)]
    if not paths:
        raise DataError(f"{pattern} has no rows. Check the files.")
    first_shard = _open(paths[0], spec)
    table = dataclasses.replace(first_shard[0], path=pattern, left_out=collections.Counter())

    def rows_with_headers() -> Iterator[tuple[list[str], list[Any]]]:
        later_shards = (_open(path, spec) for path in paths[1:])
        for shard, rows in itertools.chain([first_shard], later_shards):
            for _, cells in rows:
                if table.separator and shard.header != table.header:
                    raise DataError(
                        f"{shard.path} has the columns {shard.names()}, but {paths[0]} has "
                        f"{table.names()}. Use the same header in every shard."
                    )
                yield shard.header, cells
            table.left_out.update(shard.left_out)

    if table.separator:
        return table, enumerate((cells for _, cells in rows_with_headers()), 1)
    table.header = []
    objects = (dict(zip(header, cells, strict=True)) for header, cells in rows_with_headers())
    return table, _object_rows(table, enumerate(objects, 1))


def _has_lines(path: str, encoding: str, count: int) -> bool:
    lines = filter(str.strip, files.read_lines(path, encoding))
    return len(list(itertools.islice(lines, count))) == count
