"""Reading a file one row at a time, and writing rows, for scoring files of any size."""

import contextlib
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
    quotes: bool | None = None  # None is true, but refuses rows that a stray quote seems to join

    def records(self) -> Iterator[Record]:
        read = READERS.get(Path(self.path).suffix.lower())
        if not read:
            raise UsageError(
                f"{self.path} cannot be read row by row. Save it as one of {', '.join(READERS)}."
            )
        try:
            yield from read(self)
        except (UsageError, MemoryError):
            raise
        except Exception as error:  # pyarrow and openpyxl raise many types
            cause = " ".join(str(error).split())
            raise UsageError(f"{self.path} cannot be read ({cause:.200}). Save it again.") from None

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
        if lines.is_json(text):
            yield _of_json(number, text)
        else:
            yield Record(number, lines.parse(text, source.predictor, names, "", json.loads))


def _of_json_lines(source: Source) -> Iterator[Record]:
    numbered = enumerate(source.text_lines(), 1)
    return (_of_json(number, line) for number, line in numbered if line.strip())


def _of_json(number: int, line: str) -> Record:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(cells := json.loads(line), dict):
            return Record(number, cells)
    return Record(number, {}, f"This is not a JSON object: {line.rstrip()}")


def _of_delimited(source: Source) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 16 * MAX_TEXT_BYTES))
    top = [*itertools.islice(source.text_lines(), HEADER_ROWS)]

    def rank(separator: str) -> tuple[bool, bool, int]:
        """Under a title, a header must be as wide as all the rows below it."""
        rows = [row for row in csv.reader(top, delimiter=separator) if any(row)]
        if (index := _header_index(source, rows)) is None:
            return False, False, 0
        is_table = len({*map(len, rows[index:])}) == 1 and len(rows[index]) > 1
        return True, is_table and index < len(rows) - 1, -index

    return _below_header(source, _cells(source, max([NO_SEPARATOR, *",\t;|"], key=rank)))


def _header_index(source: Source, rows: Sequence[list[str]]) -> int | None:
    """Returns the first row that names the model's inputs, and is not a title above wider rows."""
    named = [index for index, cells in enumerate(rows) if source.has_inputs(cells)]
    titles = [index for index in named if sum(map(bool, rows[index])) == 1]
    return next((index for index in named if index not in titles), next(iter(named), None))


def _cells(source: Source, separator: str) -> Cells:
    quoting: Any = csv.QUOTE_NONE if source.quotes is False else csv.QUOTE_MINIMAL
    reader = csv.reader(source.text_lines(), delimiter=separator, quoting=quoting, strict=True)
    line = 1
    try:
        for cells in reader:
            is_joined = any("\n" in cell and "\t" in cell for cell in cells) and separator == "\t"
            if is_joined and source.quotes is None:
                raise UsageError(
                    f"{source.path}, line {line}: a quoted cell holds several rows. Give "
                    "--quotes=false if quotation marks belong to the texts, or else --quotes=true."
                )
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
    rows = (row for row in rows if any(map(str.strip, row[1])) or row[1] == [""])
    if not (top := [*itertools.islice(rows, HEADER_ROWS)]):
        return
    index = _header_index(source, [cells for _, cells in top]) or 0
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
