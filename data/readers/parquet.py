"""One column of a Parquet file, streamed a page at a time, however large its row groups are."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..errors import DataError, flag
from ..io import files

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
