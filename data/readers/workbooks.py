"""Excel's .xlsx files, as rows of plain values."""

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

MAX_UNPACKED = 2**31  # bytes
MAX_CELLS = 2**26  # in a sheet, with the empty ones inside its rows
MAX_CELL = 32_767  # characters. Excel holds no more, and openpyxl cuts the rest without a word.
# What XML cannot hold is written as _x0007_, and so the _ of a text that looks like that is too.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class Failure(str):
    """What a formula that failed shows, such as #N/A. It is no text, though it is written back."""


def read_sheets(path: str) -> dict[str, list[tuple[int, list[Any]]]]:
    """Each visible sheet's rows that are not empty, with their numbers. A formula is its value."""
    files.require_file(path)
    with files.gfile.GFile(path, "rb") as file:
        content = io.BytesIO(file.read())
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_UNPACKED:
            raise DataError(f"{path} unpacks to over {MAX_UNPACKED:,} bytes. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            return {s.title: _rows(s, path) for s in book.worksheets if s.sheet_state == "visible"}
    except DataError:
        raise
    except Exception as error:  # the library passes on whatever its zip and XML readers raise
        raise DataError(
            f"{path} is damaged, has a password, or is not a workbook ({type(error).__name__}). "
            "Save it again as .xlsx, or as CSV."
        ) from None


def _rows(sheet: Any, path: str) -> list[tuple[int, list[Any]]]:
    """Columns that hold nothing are closed up, so a stray cell far to the right costs one."""
    sheet.reset_dimensions()  # some programs state too small a size, which would drop rows
    rows, cells = [], 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        values = {column: _plain(cell) for column, cell in enumerate(row) if cell.value is not None}
        values = {column: value for column, value in values.items() if str(value).strip()}
        if (cells := cells + len(values) + 1) > MAX_CELLS:
            raise DataError(
                f"{path}, line {number}: a sheet may have {MAX_CELLS:,} cells. Save it as CSV."
            )
        if values:
            rows.append((number, values))
    used = sorted({column for _, values in rows for column in values})
    if len(used) * len(rows) > MAX_CELLS:
        raise DataError(f"{path}: a sheet may have {MAX_CELLS:,} cells. Save it as CSV.")
    return [
        (number, [values.get(column, "") for column in used[: bisect.bisect(used, max(values))]])
        for number, values in rows
    ]


def _plain(cell: Any) -> Any:
    if cell.data_type == "e":
        return Failure(cell.value)
    if isinstance(value := cell.value, str):  # Excel writes a carriage return as _x000D_
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, int | float):
        return value
    return str(value).removesuffix(" 00:00:00")  # a date or a time


def _escaped(text: str) -> str:
    return NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def can_hold(rows: Iterable[Sequence[Any]]) -> bool:
    texts = (cell for row in rows for cell in row if isinstance(cell, str))
    return all(len(_escaped(text)) <= MAX_CELL for text in texts)


def format_workbook(rows: Iterable[Sequence[Any]]) -> bytes:
    """One sheet, in which text stays text: a cell that starts with = is no formula."""
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(escaped := _escaped(value)) > MAX_CELL:
            raise DataError(f"A workbook's cell holds {MAX_CELL:,} characters. Use CSV.")
        text = WriteOnlyCell(sheet, escaped)
        text.data_type = "s"
        return text

    for row in rows:
        sheet.append([cell(value) for value in row])
    book.save(content)
    return content.getvalue()
