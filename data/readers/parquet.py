"""Parquet files, streamed a page at a time, however large their row groups are."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import DataError, flag
from ..io import files
from . import values

ROWS_AT_ONCE = 64  # each may be a book


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    files.require_file(path)
    try:
        with files.Binary(path) as file:
            source = pyarrow.PythonFile(file, "r")
            yield pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{path} is not a whole Parquet file ({cause}). Copy it again.") from None


def column_names(path: str) -> list[str]:
    with _opened(path) as file:
        return list(file.schema_arrow.names)


def _shards(pattern: str) -> list[str]:
    paths = [pattern] if files.is_file(pattern) else files.glob(pattern) or [pattern]
    stated = re.search(r"-of-(\d+)[^/]*$", pattern) if "*" in pattern else None
    if stated and int(stated[1]) != len(paths):
        raise DataError(f"{pattern} has {len(paths)} of {int(stated[1])} shards. Add the others.")
    return paths


def class_names(pattern: str) -> dict[str, list[str]]:
    """The classes of each ClassLabel column, in the order that the shards state."""
    found: dict[str, list[str]] = {}
    for path in _shards(pattern):
        with _opened(path) as file:
            for column, names in _label_names(file.schema_arrow.metadata or {}).items():
                found[column] = list(dict.fromkeys([*found.get(column, []), *names]))
    return found


def read_rows(pattern: str) -> Iterator[dict[str, Any]]:
    """Of one file, or of all the shards that a pattern matches. Numbered labels get their names."""
    for path in _shards(pattern):
        with _opened(path) as file:
            names = _label_names(file.schema_arrow.metadata or {})
            batches = file.iter_batches(ROWS_AT_ONCE, use_threads=False)
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                try:
                    yield values.plain(
                        {k: values.with_names(v, names.get(k)) for k, v in row.items()}
                    )
                except (ValueError, LookupError, TypeError) as error:
                    raise DataError(
                        f"{path}, row {number}: it holds a value that is no text, number or known "
                        f"label ({error}). Save only the columns that are needed."
                    ) from None


def _label_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """As Hugging Face's datasets stores them, for a label or for a list of labels."""
    found = {}
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            found[column] = inner["names"]
    return found


def read_texts(path: str, column: str) -> Iterator[str]:
    """A null is an empty text, and a list of texts is a document's paragraphs."""
    with _opened(path) as file:
        batches = file.iter_batches(ROWS_AT_ONCE, columns=[column], use_threads=False)
        cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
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
