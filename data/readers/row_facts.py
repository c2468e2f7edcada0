"""Reading each row's group, time or weight from a column of a labelled table."""

import datetime
import math
from collections.abc import Callable

import numpy as np

from ..errors import DataError, flag
from . import repeats
from .labelled_data import Labelled, plain
from .values import NUMBER


def groups(data: Labelled, column: str) -> list[str]:
    """Returns each row's group, ignoring case and spacing. An empty cell means no group."""
    return [plain(repeats.bare(cell)) for cell in _cells(data, column, "group_column")]


def times(data: Labelled, column: str) -> np.ndarray:
    """Returns numbers unchanged, and ISO 8601 dates as seconds. The default time zone is UTC."""
    cells = _cells(data, column, "time_column")
    if 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells):
        return _parse(data, cells, _number, "time", "a number")
    return _parse(data, cells, _seconds, "time", "a date such as 2024-03-31 or 2024-03-31 14:05")


def weights(data: Labelled, column: str) -> np.ndarray:
    """Returns each row's weight, scaled so that the mean is 1."""
    cells = _cells(data, column, "weight_column")
    values = _parse(data, cells, _weight, "weight", "a number of 0 or more, such as 1 or 0.5")
    if not values.any():
        raise DataError(f"{data.path}: every weight is 0. Check {flag('weight_column')}.")
    return np.asarray(values / values.mean(), np.float32)


def _cells(data: Labelled, column: str, option: str) -> list[str]:
    return data.table.cells(data.table.column([column], f"Check {flag(option)}."))


def _parse(
    data: Labelled, cells: list[str], parse: Callable[[str], float], what: str, expected: str
) -> np.ndarray:
    values = np.zeros(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = parse(cell)
        except (ValueError, OverflowError):
            raise DataError(
                f"{data.place(row)}: the {what} {cell[:40]!r} cannot be read. Write {expected}."
            ) from None
    return values


def _number(cell: str) -> float:
    whole, comma, decimals = cell.partition(",")
    is_ambiguous = comma and len(decimals) == 3 and whole != "0"  # such as 1,000
    if is_ambiguous or not math.isfinite(value := float(cell.replace(",", "."))):
        raise ValueError(cell)
    return value


def _weight(cell: str) -> float:
    if (value := _number(cell)) < 0:
        raise ValueError(cell)
    return value


def _seconds(cell: str) -> float:
    time = datetime.datetime.fromisoformat(cell)
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
