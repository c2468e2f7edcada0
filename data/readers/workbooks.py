"""Reading and writing Excel's .xlsx files as rows of plain values."""

import bisect
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import openpyxl
from openpyxl.cell.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from ..errors import DataError
from ..io import files
from .values import FormulaError

MAX_UNPACKED = 2**31  # bytes
MAX_CELLS = 2**26  # per sheet, including the empty cells inside its rows
MAX_CELL = 32_767  # characters. This is Excel's limit, and openpyxl silently truncates at it.
# Characters that XML forbids are written as _x0007_. Text that looks like that has its _ escaped.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def read_sheets(path: str) -> dict[str, list[tuple[int, list[Any]]]]:
    """Returns the numbered, non-empty rows of each visible sheet. Formulas are read as values."""
    files.require_file(path)
    with files.gfile.GFile(path, "rb") as file:
        content = io.BytesIO(file.read())
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_UNPACKED:
            raise DataError(f"{path} unpacks to more than {MAX_UNPACKED:,} bytes. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # the warnings are about styles
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _read_rows(sheet, path) for sheet in visible}
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on any error from its zip and XML readers
        raise DataError(
            f"{path} is damaged, has a password, or is not a workbook ({type(error).__name__}). "
            "Save it again as .xlsx, or as CSV."
        ) from None


def _read_rows(sheet: Any, path: str) -> list[tuple[int, list[Any]]]:
    """Drops empty columns, so that a stray cell far to the right adds only one column."""
    sheet.reset_dimensions()  # some programs declare too small a size, which would drop rows
    rows, cell_count = [], 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        values = {column: _plain(cell) for column, cell in enumerate(row) if cell.value is not None}
        values = {column: value for column, value in values.items() if str(value).strip()}
        cell_count += len(values) + 1
        require_size(f"{path}, line {number}", cell_count)
        if values:
            rows.append((number, values))

    columns = sorted({column for _, values in rows for column in values})
    require_size(path, len(columns) * len(rows))
    dense_rows = []
    for number, values in rows:
        width = bisect.bisect(columns, max(values))
        dense_rows.append((number, [values.get(column, "") for column in columns[:width]]))
    return dense_rows


def require_size(place: str, cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise DataError(f"{place}: a sheet may have at most {MAX_CELLS:,} cells. Save it as CSV.")


def _plain(cell: Any) -> Any:
    if cell.data_type == "e":
        return FormulaError(cell.value)
    if isinstance(value := cell.value, str):  # Excel writes a carriage return as _x000D_
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, int | float):
        return value
    return str(value).removesuffix(" 00:00:00")  # a date or a time


def _escaped(text: str) -> str:
    return NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def can_hold(rows: Iterable[Sequence[Any]]) -> bool:
    """Returns whether every text is short enough for a workbook's cell."""
    texts = (cell for row in rows for cell in row if isinstance(cell, str))
    return all(len(_escaped(text)) <= MAX_CELL for text in texts)


def format_workbook(rows: Iterable[Sequence[Any]]) -> bytes:
    """Returns a workbook with one sheet. Text that starts with = is not stored as a formula."""
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()

    def make_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(escaped := _escaped(value)) > MAX_CELL:
            raise DataError(f"An Excel cell holds at most {MAX_CELL:,} characters. Use CSV.")
        text = WriteOnlyCell(sheet, escaped)
        text.data_type = "s"
        return text

    for row in rows:
        sheet.append([make_cell(value) for value in row])
    book.save(content)
    return content.getvalue()
