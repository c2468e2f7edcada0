"""The --output_file of a command that writes a table for a person to edit."""

from collections.abc import Sequence
from typing import Any

from ..errors import UsageError, flag

HELP = "The table to write: .csv, .tsv or .xlsx."


def require_known_ending(path: str | None) -> None:
    if not (path or "").lower().endswith((".csv", ".tsv", ".xlsx")):
        raise UsageError(f"{flag('output_file')} must end in .csv, .tsv or .xlsx.")


def require_free(path: str, inputs: Sequence[str]) -> None:
    from ..data.io import files

    if files.gfile.exists(path):  # The user may have entered labels in it.
        raise UsageError(
            f"{path} already exists. Remove it, or choose another {flag('output_file')}."
        )
    files.require_writable(path, inputs)


def write(path: str, table: Sequence[Sequence[Any]]) -> None:
    """The table's first row is its header."""
    from ..data.io import files
    from ..data.readers import tables, workbooks

    if not path.lower().endswith(".xlsx"):
        separator = "," if path.lower().endswith(".csv") else "\t"
        # Excel needs the byte-order mark to recognize UTF-8.
        content = tables.format_table(table[0], table[1:], separator).encode("utf-8-sig")
    elif workbooks.can_hold(table):
        content = workbooks.format_workbook(table)
    else:
        raise UsageError(
            f"A text has more than {workbooks.MAX_CELL:,} characters, which do not fit in an Excel "
            f"cell. Give an {flag('output_file')} that ends in .csv."
        )
    with files.replacing(path) as draft:
        files.write_parts(draft, [content])
