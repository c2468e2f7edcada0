"""Labelled texts that are in no table, as rows: fastText's lines, and a folder for each class."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import DataError, flag
from ..io import files

FASTTEXT = "fastText's form"
LABEL = re.compile(r"(?<!\S)__label__(\S+)")
IN_A_CELL = re.compile(r"__label__[^\s,;]+[,;](?!__label__)\S")  # as in a CSV with no header
NO_CLASS = ("unsup", "unlabeled", "unlabelled")  # folders, as in IMDB
Rows = Iterator[tuple[int, dict[str, Any]]]


def are_fasttexts(lines: Sequence[str]) -> bool:
    """A table may have such labels too, but it has a header above them."""
    has = [bool(LABEL.search(line) and not IN_A_CELL.match(line)) for line in lines]
    return 2 * sum(has) > len(has) and (has[0] or not re.search("[\t,;|]", lines[0]))


def of_fasttext(path: str, encoding: str) -> Rows:
    """Any word of a line that starts with __label__ is a label."""
    for number, line in enumerate(files.read_lines(path, encoding), 1):
        if line := line.removeprefix("\ufeff").strip():
            labels = [label.rstrip(",") for label in LABEL.findall(line)]
            yield number, {"text": LABEL.sub("", line).strip(), "label": labels}


def of_folder(folder: str, encoding: str, left_out: collections.Counter[str]) -> Rows:
    """Each file is a text. With no folder for each class, the texts have no labels."""
    visible = [name for name in files.list_names(folder) if not name.startswith(".")]
    has_classes = any(not files.is_file(os.path.join(folder, name)) for name in visible)
    count = 0
    for path in files.find_files(folder, text_only=True):
        name = path.removeprefix(folder).lstrip("/")
        label, is_in_a_class, _ = name.partition("/")
        if has_classes and (not is_in_a_class or label.lower() in NO_CLASS):
            left_out["files that are in no class's folder"] += 1
            continue
        if name.count("/") > 1:
            raise DataError(
                f"{folder} is read as a folder for each class, but {label} holds further folders. "
                "Name the folder that the classes' own are in."
            )
        if files.plain_name(name).endswith((".csv", ".tsv", ".json", ".jsonl", *files.HOLD_TEXT)):
            raise DataError(
                f"{folder} is read as texts, one in each file, but {name} is a table. Name the "
                f"table itself, or give a folder of splits as {flag('data_dir')}."
            )
        row = {"file": name, "text": "\n".join(files.read_lines(path, encoding))}
        yield (count := count + 1), row | ({"label": label} if has_classes else {})
