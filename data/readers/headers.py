"""Finding a table's header: it is the first row that names the columns that are needed."""

import json
import re
import unicodedata
from typing import Any, NamedTuple

from ..errors import DataError, flag
from .delimited import Row

Rows = list[Row]


def key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


class Place(NamedTuple):
    """Of a header. The better of two is the greater."""

    named: int  # how many of the wanted kinds of column it names
    is_wide: bool  # without names, a row of several cells is likelier than a title
    earliness: int

    @property
    def row(self) -> int:
        return -self.earliness


def _named(cells: list[Any], wanted: list[set[str]]) -> int:
    keys = {key(cell) for cell in cells if isinstance(cell, str) and len(cell) < 1000}
    return sum(bool(keys & names) for names in wanted)


def filled(cells: list[Any]) -> int:
    return sum(1 for cell in cells if not isinstance(cell, str) or cell.strip())


def find(top: Rows, wanted: list[set[str]], header_line: int | None) -> Place:
    """Each of `wanted` holds the names, as `key` gives them, that one column may have."""
    places = [
        Place(named := _named(cells, wanted), not named and filled(cells) > 1, -index)
        for index, (line, cells) in enumerate(top)
        if line >= (header_line or 0)
    ]
    return max(places[: 1 if header_line else None], default=Place(0, False, 0))


def require_one(path: str, top: Rows, index: int, wanted: list[set[str]]) -> None:
    """Refuses if the row above it looks like part of the table, or it looks like a title."""
    line, names = top[index]
    others = [
        above
        for above, cells in top[:index]
        if filled(cells) >= filled(names) and (above == line - 1 or _named(cells, wanted))
        if not as_text(cells[0]).lower().startswith(("sep=", "# "))  # these are no rows
    ]
    for later, (below, cells) in enumerate(top) if filled(names) == 1 else ():
        is_table = len(top) > later + 1 and all(len(row) >= len(cells) for _, row in top[later:])
        if later > index and is_table and filled(cells) > 1 and _named(cells, wanted):
            others.append(below)
    if others:
        raise DataError(
            f"{path}: line {line} names a column that is needed, but line {others[0]} looks as "
            f"much like a part of the table. Say where the header is with {flag('header_line')}, "
            f"or remove what is above it. If its names are unusual, give {flag('text_column')} and "
            f"{flag('label_column')}."
        )
