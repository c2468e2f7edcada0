"""Writing a table as CSV, TSV or JSON Lines."""

import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .delimited import NUMBER


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str | None = "\t"
) -> str:
    return "".join(table_lines(header, rows, separator))


def table_lines(
    header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str | None = "\t"
) -> Iterator[str]:
    """JSON Lines, or a table in which text stays text: never a formula, or a shifted column."""
    if separator is None:
        encode = json.JSONEncoder(ensure_ascii=False).encode
        yield from (encode(dict(zip(header, row, strict=True))) + "\n" for row in rows)
        return

    def guarded(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky and not NUMBER.fullmatch(cell.strip()) else cell

    line = io.StringIO(newline="")
    writer = csv.writer(line, delimiter=separator)  # its CRLF makes it quote both characters
    for row in itertools.chain([header], rows):
        writer.writerow(map(guarded, row))
        yield line.getvalue()[:-2] + "\n"
        line.seek(0)
        line.truncate()
