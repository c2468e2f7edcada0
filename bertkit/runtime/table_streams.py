"""Reading a file one row at a time, and writing rows, for scoring files of any size."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import lines
from .columns import NUMBER, Table
from .engines import library
from .errors import UsageError
from .predictor import MAX_TEXT_BYTES, Predictor, Row

SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": None}  # of the files that are written
HEADER_ROWS = 30  # among which the header is, below any title
NO_SEPARATOR = "\x1f"
Cells = Iterator[tuple[int, list[str]]]  # each row's line and its cells


class Record(NamedTuple):
    line: int
    cells: Row
    error: str = ""  # why it cannot be scored


class Source(NamedTuple):
    path: str
    predictor: Predictor[Any]  # whose inputs show which row is the header
    encoding: str = "utf-8"
    quotes: bool = True

    def records(self) -> Iterator[Record]:
        read = READERS.get(Path(self.path).suffix.lower())
        if not read:
            raise UsageError(
                f"{self.path} cannot be read row by row. Save it as one of {', '.join(READERS)}."
            )
        return read(self)

    def text_lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self.encoding.lower() in ("utf-8", "utf8") else self.encoding
        try:
            with open(self.path, encoding=encoding, errors="surrogateescape", newline="") as file:
                yield from file
        except (LookupError, UnicodeError):
            raise UsageError(f"{self.path} is not in {self.encoding}. Check --encoding.") from None

    def has_inputs(self, header: Sequence[str]) -> bool:
        try:
            return bool(self.predictor.inputs_in(Table(dict.fromkeys(header, ()))))
        except UsageError:
            return False


def _of_lines(source: Source) -> Iterator[Record]:
    for number, line in enumerate(source.text_lines(), 1):
        text, names = line.rstrip("\r\n"), source.predictor.inputs
        try:
            yield Record(number, lines.parse(text, source.predictor, names, "Its JSON", json.loads))
        except (ValueError, RecursionError) as error:
            yield Record(number, {names[0]: text}, str(error))


def _of_json_lines(source: Source) -> Iterator[Record]:
    for number, line in enumerate(source.text_lines(), 1):
        try:
            cells = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            cells = None
        if not isinstance(cells, dict):
            yield Record(number, {}, f"This is not a JSON object: {line.rstrip()}")
        elif line.strip():
            yield Record(number, cells)


def _of_delimited(source: Source) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 16 * MAX_TEXT_BYTES))
    top = [*itertools.islice(source.text_lines(), HEADER_ROWS)]

    def width(separator: str) -> int:
        return max(
            map(len, filter(source.has_inputs, csv.reader(top, delimiter=separator))), default=0
        )

    separator = max(",\t;|", key=width)
    return _below_header(
        source, _cells(source, NO_SEPARATOR if width(separator) == 1 else separator)
    )


def _cells(source: Source, separator: str) -> Cells:
    quoting: Any = csv.QUOTE_MINIMAL if source.quotes else csv.QUOTE_NONE
    reader = csv.reader(source.text_lines(), delimiter=separator, quoting=quoting, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:  # from here on, nothing shows where a row ends
        raise UsageError(
            f"{source.path}, line {line}: a quoted cell does not end properly. Correct it, or give "
            "--quotes=false if quotation marks are part of the texts."
        ) from None


def _of_workbook(source: Source) -> Iterator[Record]:
    book = library("openpyxl", source.path).load_workbook(
        source.path, read_only=True, data_only=True
    )
    rows = book.worksheets[0].iter_rows(values_only=True)
    texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
    yield from _below_header(source, enumerate(texts, 1))
    book.close()


def _of_parquet(source: Source) -> Iterator[Record]:
    batches = library("pyarrow.parquet", source.path).ParquetFile(source.path).iter_batches(1024)
    rows = (row for batch in batches for row in batch.to_pylist())
    return itertools.starmap(Record, enumerate(rows, 1))


def _below_header(source: Source, rows: Cells) -> Iterator[Record]:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    if not (top := [*itertools.islice(rows, HEADER_ROWS)]):
        return
    headers = [index for index, (_, cells) in enumerate(top) if source.has_inputs(cells)]
    index = max(headers, key=lambda index: sum(map(bool, top[index][1])), default=0)
    line, cells = top[index]
    header = [name.strip() or f"column {number}" for number, name in enumerate(cells, 1)]
    if twice := [name for name in header if header.count(name) > 1]:
        raise UsageError(f"{source.path}, line {line}: two columns are {twice[0]!r}. Rename one.")
    for line, cells in itertools.chain(top[index + 1 :], rows):
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        extra = cells[len(header) :]
        yield Record(
            line, row, f"It has more cells than the header: {extra}." if any(extra) else ""
        )


READERS: dict[str, Callable[[Source], Iterator[Record]]] = {
    ".txt": _of_lines,
    ".csv": _of_delimited,
    ".tsv": _of_delimited,
    ".jsonl": _of_json_lines,
    ".parquet": _of_parquet,
    ".xlsx": _of_workbook,
}


def escape_formula(cell: Any) -> Any:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not NUMBER.fullmatch(cell.strip()) else cell


def format_rows(header: Sequence[str], rows: Iterable[Row], separator: str | None) -> bytes:
    """Returns lines of CSV or TSV, or of JSON if `separator` is None."""
    if separator is None:
        text = "".join(f"{lines.as_json(row)}\n" for row in rows)
    else:
        writer = csv.writer(buffer := io.StringIO(newline=""), delimiter=separator)
        writer.writerows([_as_cell(row.get(name)) for name in header] for row in rows)
        text = buffer.getvalue()
    return text.encode(errors="replace")


def _as_cell(value: Any) -> Any:
    has_parts = hasattr(value, "__len__") and not isinstance(value, str)
    return lines.as_json(value) if has_parts else escape_formula(value)
