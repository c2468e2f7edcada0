"""Parquet and Arrow files, streamed a page at a time, however large their row groups are."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from ..errors import DataError, flag
from ..io import files
from . import shards, values

ROWS_AT_ONCE = 64  # each may be a book
CELL_ERRORS = (ValueError, LookupError, TypeError, OverflowError)


class Unreadable(dict[str, str]):
    """Stands for a cell that has no form in JSON. It is an error only if its column is read."""


@contextlib.contextmanager
def _opened(path: str, column: str | None = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The file's schema, and its record batches: of every column, or at least of this one."""
    import pyarrow.parquet

    files.require_file(path)
    kind = "Arrow" if path.lower().endswith(".arrow") else "Parquet"
    try:
        with files.Binary(path) as file:
            source = pyarrow.PythonFile(file, "r")
            if kind == "Arrow":  # a stream, as `Dataset.save_to_disk` writes it
                stream = pyarrow.ipc.open_stream(source)
                yield stream.schema, iter(stream)
            else:
                table = pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
                columns = None if column is None else [column]
                batches = table.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
                yield table.schema_arrow, batches
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{path} is not a whole {kind} file ({cause}). Copy it again.") from None


def column_names(path: str) -> list[str]:
    with _opened(path) as (schema, _):
        return list(schema.names)


def class_names(pattern: str) -> dict[str, list[str]]:
    """The classes of each ClassLabel column, in the order that the shards state."""
    found: dict[str, list[str]] = {}
    for path in shards.paths(pattern):
        with _opened(path) as (schema, _):
            for column, names in _label_names(schema).items():
                found[column] = list(dict.fromkeys([*found.get(column, []), *names]))
    return found


def read_rows(pattern: str) -> Iterator[dict[str, Any]]:
    """Of one file, or of all the shards that a pattern matches. Numbered labels get their names."""
    for path in shards.paths(pattern):
        with _opened(path) as (schema, batches):
            names = _label_names(schema)
            for batch in batches:
                columns = [
                    _cells(column, names.get(name))
                    for name, column in zip(schema.names, batch.columns, strict=True)
                ]
                for cells in zip(*columns, strict=True):
                    yield dict(zip(schema.names, cells, strict=True))


def _cells(column: Any, names: list[str] | None) -> list[Any]:
    """An Arrow array's values, in JSON's types."""
    try:
        return [values.plain(values.with_names(cell, names)) for cell in column.to_pylist()]
    except CELL_ERRORS as error:
        if len(column) == 1:
            return [Unreadable(unreadable=str(error))]
    return [_cells(column.slice(row, 1), names)[0] for row in range(len(column))]


def _label_names(schema: Any) -> dict[str, list[str]]:
    """As Hugging Face's datasets stores them, for a label or for a list of labels."""
    found = {}
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            found[column] = inner["names"]
    return found


def read_texts(path: str, column: str) -> Iterator[str]:
    """A null is an empty text, and a list of texts is a document's paragraphs."""
    with _opened(path, column) as (_, batches):
        cells = (cell for batch in batches for cell in batch.column(column).to_pylist())
        for row, cell in enumerate(cells, 1):
            parts = [
                part for part in (cell if isinstance(cell, list) else [cell]) if part is not None
            ]
            try:
                yield "\n\n".join(p.decode() if isinstance(p, bytes) else p for p in parts)
            except (TypeError, UnicodeError):
                raise DataError(
                    f"{path}, row {row}: {column!r} holds {cell!r:.40}, which is not UTF-8 text. "
                    f"Name the text's column with {flag('text_key')}."
                ) from None
