"""The rows of a table that has a JSON object for each, in JSON Lines or in one array."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import DataError
from ..io import files
from ..io.inputs import Input, line_of
from .delimited import Row

MAX_KEYS = 1000


def read_values(path: str, encoding: str) -> Iterator[tuple[int, Any]]:
    """The value on each line, or the items of one array, with the lines that they start on."""
    if not next(filter(str.strip, files.read_lines(path, encoding))).lstrip().startswith("["):
        yield from files.read_json_lines(path, encoding)
        return
    text = "\n".join(files.read_lines(path, encoding))
    between, decoder = re.compile(r"[\s,]*"), json.JSONDecoder()
    line, start, end = 1, 0, text.index("[") + 1
    for value in files.parse_json(text, path):
        previous, start = start, between.match(text, end).end()  # type: ignore[union-attr]
        line, end = line + text.count("\n", previous, start), decoder.raw_decode(text, start)[1]
        yield line, value


def as_rows(path: Input, header: list[str], values: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    """Appends each new key to the `header`."""
    known: set[str] = set()
    for line, value in values:
        if not isinstance(value, dict):
            raise DataError(
                f"{line_of(path, line)}: each line must be a JSON object, such as "
                '{"text": "…", "label": "…"}.'
            )
        header += [name for name in value if name not in known]
        known.update(value)
        if len(header) > MAX_KEYS:
            raise DataError(
                f"{path} has over {MAX_KEYS:,} different keys. Give every line the same ones."
            )
        yield line, [*map(value.get, header)]
    if not known:
        raise DataError(f"{path} has no rows. Check the file.")
