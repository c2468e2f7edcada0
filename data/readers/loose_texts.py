"""Reading labelled texts that are not in a table: fastText's format, and one folder per class."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io import files

FASTTEXT = "fastText's format"
LABEL = re.compile(r"(?<!\S)__label__(\S+)")
LABEL_IN_CSV = re.compile(r"__label__[^\s,;]+[,;](?!__label__)\S")  # __label__a,Some text
UNLABELLED_FOLDERS = ("unsup", "unlabeled", "unlabelled")  # IMDB has the first
TABLE_EXTENSIONS = (".csv", ".tsv", ".json", ".jsonl", *files.BINARY_TABLES)
NumberedRows = Iterator[tuple[int, dict[str, Any]]]


def are_fasttexts(lines: Sequence[str]) -> bool:
    """Returns whether a file's first lines are in fastText's format.

    A table may also have labels that start with __label__, but then its first line is a header.
    """
    has_label = [bool(LABEL.search(line) and not LABEL_IN_CSV.match(line)) for line in lines]
    if 2 * sum(has_label) <= len(lines):
        return False
    return has_label[0] or not re.search("[\t,;|]", lines[0])


def read_fasttext(path: str, encoding: str) -> NumberedRows:
    """Yields a row for each line. Every word that starts with __label__ is a label."""
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        if line := line.removeprefix("\ufeff").strip():
            labels = [label.rstrip(",") for label in LABEL.findall(line)]
            yield number, {"text": LABEL.sub("", line).strip(), "label": labels}


def read_folder(folder: str, encoding: str, left_out: collections.Counter[str]) -> NumberedRows:
    """Yields a row for each file, labelled with its subfolder's name if there are subfolders."""
    entries = [name for name in files.list_names(folder) if not name.startswith(".")]
    has_classes = any(not files.is_file(os.path.join(folder, name)) for name in entries)
    count = 0
    for path in files.find_files(folder, text_only=True):
        name = path.removeprefix(folder).lstrip("/")
        label = name.partition("/")[0]
        if has_classes and ("/" not in name or label.lower() in UNLABELLED_FOLDERS):
            left_out["files outside the class folders"] += 1
            continue
        if name.count("/") > 1:
            raise DataError(
                f"{folder} is read as one folder per class, but {label} contains more folders. "
                "Give the folder that directly contains the class folders."
            )
        if files.plain_name(name).endswith(TABLE_EXTENSIONS):
            raise DataError(
                f"{folder} is read as one text per file, but {name} is a table. Give the table "
                f"itself, or give a folder of splits as {flag('data_dir')}."
            )
        row = {"file": name, "text": "\n".join(files.read_lines(path, encoding))}
        if has_classes:
            row["label"] = label
        count += 1
        yield count, row
