"""The columns of a labelled table that give each row's group, time or weight."""

import datetime
import math
from collections.abc import Callable

import numpy as np

from ..errors import DataError, flag
from . import repeats
from .labelled import Labelled, plain
from .tables import NUMBER


def groups(data: Labelled, column: str) -> list[str]:
    """Names that differ only in case or spacing are one group. An empty cell is no group."""
    return [plain(repeats.bare(cell)) for cell in _cells(data, column, "group_column")]


def times(data: Labelled, column: str) -> np.ndarray:
    """Numbers as they are, and ISO 8601 dates as seconds. A time with no zone is in UTC."""
    cells = _cells(data, column, "time_column")
    are_numbers = 2 * sum(map(_is_number, cells)) > len(cells)
    needed = "a number" if are_numbers else "a date such as 2024-03-31 or 2024-03-31 14:05"
    return _parsed(data, cells, _number if are_numbers else _seconds, "time", needed)


def weights(data: Labelled, column: str) -> np.ndarray:
    """Scaled to a mean of 1."""
    cells = _cells(data, column, "weight_column")
    values = _parsed(data, cells, _weight, "weight", "a number of 0 or more, such as 1 or 0.5")
    if not values.any():
        raise DataError(f"{data.path}: every weight is 0. Check {flag('weight_column')}.")
    return np.asarray(values / values.mean(), np.float32)


def _cells(data: Labelled, column: str, option: str) -> list[str]:
    return data.table.cells(data.table.column([column], f"Check {flag(option)}."))


def _parsed(
    data: Labelled, cells: list[str], parse: Callable[[str], float], what: str, needed: str
) -> np.ndarray:
    values = np.zeros(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = parse(cell)
        except (ValueError, OverflowError):
            raise DataError(
                f"{data.place(row)}: the {what} {cell[:40]!r} cannot be read. Write {needed}."
            ) from None
    return values


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _number(cell: str) -> float:
    whole, comma, decimals = cell.partition(",")
    is_ambiguous = comma and len(decimals) == 3 and whole != "0"  # 1,000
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
