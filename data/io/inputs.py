"""What a reader is given: the path of a file, or rows that are in memory."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

IN_MEMORY = "(in memory)"  # where a stored run says that such rows were


@dataclasses.dataclass(frozen=True, eq=False)
class InMemory:
    """Each row is read as a line of JSON Lines is, and so has only JSON's types."""

    name: str  # of the argument, which is what messages call it
    rows: Sequence[Mapping[str, Any]] = dataclasses.field(repr=False)
    # The classes of each ClassLabel column of a Dataset, in their stated order.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.name

    @functools.cached_property
    def version(self) -> tuple[int, int]:
        """The size that it would have as a file, and a digest of its content."""
        size, digest = 0, hashlib.sha256()
        for row in self.rows:
            line = json.dumps(row, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
            size += len(line)
            digest.update(line)
        return size, int.from_bytes(digest.digest()[:16])


Input = str | InMemory


def line_of(source: Input, line: int) -> str:
    """A place in a message. Lines count from 1, and Python's rows from 0."""
    if isinstance(source, InMemory):
        return f"{source}, row {line - 1}"
    unit = "row" if is_columnar(source) or "*" in source else "line"  # a pattern names shards
    unit = "file" if source.endswith("/") else unit
    return f"{source}, {unit} {line}"


def is_columnar(source: Input) -> bool:
    return str(source).lower().endswith((".parquet", ".arrow"))
