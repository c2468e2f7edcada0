"""Reading Parquet and Arrow files a page at a time, so that large row groups need little memory."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from ..errors import DataError, flag
from ..io import files
from . import shards, values

ROWS_AT_ONCE = 64  # kept small, because one row may hold a whole book
CELL_ERRORS = (ValueError, LookupError, TypeError, OverflowError)


@contextlib.contextmanager
def _open(path: str, column: str | None = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Yields the schema and the record batches. With `column`, other columns may be left out."""
    import pyarrow.parquet

    files.require_file(path)
    kind = "Arrow" if path.lower().endswith(".arrow") else "Parquet"
    try:
        with files.Binary(path) as file:
            source = pyarrow.PythonFile(file, "r")
            if kind == "Arrow":  # the streaming format, which `Dataset.save_to_disk` writes
                stream = pyarrow.ipc.open_stream(source)
                yield stream.schema, iter(stream)
            else:
                table = pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
                columns = None if column is None else [column]
                batches = table.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
                yield table.schema_arrow, batches
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{path} is not a valid {kind} file ({cause}). Copy it again.") from None


def column_names(path: str) -> list[str]:
    with _open(path) as (schema, _):
        return list(schema.names)


def class_names(pattern: str) -> dict[str, list[str]]:
    """Returns the classes of each ClassLabel column, in the order that the shards list them."""
    classes: dict[str, list[str]] = {}
    for path in shards.paths(pattern):
        with _open(path) as (schema, _):
            for column, names in _class_labels(schema).items():
                classes[column] = list(dict.fromkeys([*classes.get(column, []), *names]))
    return classes


def read_rows(pattern: str) -> Iterator[dict[str, Any]]:
    """Yields the rows of a file, or of a pattern's shards. ClassLabel ids become names."""
    for path in shards.paths(pattern):
        with _open(path) as (schema, batches):
            classes = _class_labels(schema)
            for batch in batches:
                columns = [
                    _cells(column, classes.get(name))
                    for name, column in zip(schema.names, batch.columns, strict=True)
                ]
                for cells in zip(*columns, strict=True):
                    yield dict(zip(schema.names, cells, strict=True))


def _cells(column: Any, names: list[str] | None) -> list[Any]:
    """Converts an Arrow array to JSON's types. If that fails, it converts each cell separately."""
    try:
        return [values.plain(values.with_names(cell, names)) for cell in column.to_pylist()]
    except CELL_ERRORS as error:
        if len(column) == 1:
            return [values.Unreadable(unreadable=str(error))]
    return [_cells(column.slice(row, 1), names)[0] for row in range(len(column))]


def _class_labels(schema: Any) -> dict[str, list[str]]:
    """Returns the class names in Hugging Face's metadata, for columns of labels or label lists."""
    classes = {}
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item, dict) and item.get("_type") == "ClassLabel" and item.get("names"):
            classes[column] = item["names"]
    return classes


def read_texts(path: str, column: str) -> Iterator[str]:
    """Yields a column's texts. Null is an empty text, and a list is joined as paragraphs."""
    with _open(path, column) as (_, batches):
        cells = (cell for batch in batches for cell in batch.column(column).to_pylist())
        for row, cell in enumerate(cells, 1):
            items = cell if isinstance(cell, list) else [cell]
            paragraphs = [item for item in items if item is not None]
            try:
                yield "\n\n".join(p.decode() if isinstance(p, bytes) else p for p in paragraphs)
            except (TypeError, UnicodeError):
                raise DataError(
                    f"{path}, row {row}: {column!r} holds {cell!r:.40}, which is not UTF-8 text. "
                    f"Name the text column with {flag('text_key')}."
                ) from None
