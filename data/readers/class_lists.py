"""Reading --classes: the names of a classifier's classes, each with an optional description."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from ..errors import DataError, flag
from ..io import files
from ..io.inputs import line_of
from .tables import read_table

FILE_NAME = re.compile(r"(?i).*\.(txt|[ct]sv|jsonl?|xlsx|parquet)", re.DOTALL)
NAME_COLUMNS = ("class", "label", "name", "class_name", "label_name")
Entry = tuple[str, Any, Any]  # where it is, for messages; the name; the description


def read(value: str, encoding: str = "utf-8") -> dict[str, str]:
    """Returns each class's description, or "", by name and in the order given.

    `value` is names with commas between them, JSON, or the name of a file.
    """
    descriptions: dict[str, str] = {}
    seen: set[str] = set()
    for place, name, description in _entries(value.strip(), encoding):
        if not isinstance(name, str | int) or not isinstance(description, str | None):
            raise DataError(f"{place}: a class's name and its description must be text.")
        name = unicodedata.normalize("NFC", str(name).strip())
        if not name:
            raise DataError(f"{place}: a class has no name. Name it, or remove it.")
        if name.casefold() in seen:
            raise DataError(f"{place}: the class {name!r} is listed twice. Remove one.")
        seen.add(name.casefold())
        descriptions[name] = (description or "").strip()
    if len(descriptions) < 2:
        raise DataError(
            f"{flag('classes')} lists fewer than two classes. Give their names with commas between "
            "them, or a .txt file with one name per line."
        )
    return descriptions


def _entries(value: str, encoding: str) -> Iterator[Entry]:
    if value.startswith(("[", "{")):
        return _of_json(value, flag("classes"))
    if not FILE_NAME.fullmatch(value):
        return ((flag("classes"), name, "") for name in value.split(","))
    if value.lower().endswith(".json"):
        return _of_json("\n".join(files.read_lines(value, encoding)), value)
    return (_of_lines if value.lower().endswith(".txt") else _of_table)(value, encoding)


def _of_json(text: str, place: str) -> Iterator[Entry]:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise DataError(f"{place} is not valid JSON: {error}.") from None
    if isinstance(content, dict):
        return ((place, name, description) for name, description in content.items())
    return ((place, name, "") for name in (content if isinstance(content, list) else [content]))


def _of_lines(path: str, encoding: str) -> Iterator[Entry]:
    """A description follows a tab, or a colon and a space."""
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        if line.strip():
            name, *description = re.split(r"\t|:(?:\s|$)", line.strip(), maxsplit=1)
            yield line_of(path, number), name, "".join(description)


def _of_table(path: str, encoding: str) -> Iterator[Entry]:
    table = read_table(path, NAME_COLUMNS, encoding)
    names = table.cells(table.column(NAME_COLUMNS, "Name the columns class and description."))
    descriptions = [""] * len(names)
    if len(table.header) > 1:
        descriptions = table.cells(table.column(["description"]))
    return zip(map(table.place, range(len(names))), names, descriptions, strict=True)
