"""The input of a reader: a file's path, or rows in memory."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

IN_MEMORY = "(in memory)"  # recorded in a stored run in place of a path


@dataclasses.dataclass(frozen=True, eq=False)
class InMemory:
    """Rows passed from Python. They are read like JSON Lines, so they hold only JSON's types."""

    name: str  # of the argument, such as "train", for use in messages
    rows: Sequence[Mapping[str, Any]] = dataclasses.field(repr=False)
    # The classes of each ClassLabel column of a Dataset, in order.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.name

    @functools.cached_property
    def version(self) -> tuple[int, int]:
        """The size that the rows would have as a file, and a hash of their content."""
        size, digest = 0, hashlib.sha256()
        for row in self.rows:
            line = json.dumps(row, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
            size += len(line)
            digest.update(line)
        return size, int.from_bytes(digest.digest()[:16])


Input = str | InMemory


def line_of(source: Input, line: int) -> str:
    """Formats a location for a message. Lines count from 1, and rows in memory from 0."""
    if isinstance(source, InMemory):
        return f"{source}, row {line - 1}"
    if source.endswith("/"):  # a folder with one text per file
        return f"{source}, file {line}"
    if is_columnar(source) or "*" in source:  # shards are numbered by row across all files
        return f"{source}, row {line}"
    return f"{source}, line {line}"


def is_columnar(source: Input) -> bool:
    return str(source).lower().endswith((".parquet", ".arrow"))
