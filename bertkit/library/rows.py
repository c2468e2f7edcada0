"""Converts a data argument of the Python API, which is paths or rows, to a reader's input."""

import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from typing import Any

from ..data.io.inputs import InMemory, Input
from ..data.readers import values
from ..errors import UsageError

# A string that looks like the name of a data file, whether or not the file exists.
DATA_FILE = re.compile(
    r"(?i)(?!.*https?:)(\S+|[^/\n]{0,40}/.*)"
    r"\.(txt|md|raw|[ct]sv|jsonl?|ndjson|parquet|xlsx|conll|tfrecords?|gz|zst)"
)
CORPUS_PATTERN = re.compile(r"gs://\S+|\S*/\S*\*\S*")  # a bucket's path, or a glob
MAX_PATH_LENGTH = 4096
ITEMS_INSPECTED = 100  # to tell a list of paths from a list of texts


def as_input(name: str, split: Any, takes_several: bool = False) -> Input:
    """Returns a path, several paths joined with commas, or rows in memory.

    `name` is the argument's name in messages. If `takes_several`, the argument may list several
    files, folders or glob patterns.
    """
    if isinstance(split, str | os.PathLike):
        return os.fspath(split)
    if isinstance(split, Iterator):
        split = list(split)
    if not _are_paths(split, may_be_folders=takes_several):
        return _in_memory(name, split)
    if len(split) > 1 and not takes_several:
        raise UsageError(
            f"{name} takes one path, but it was given {len(split):,}. Merge the files into one. If "
            "these strings are texts, give each as {'text': …}."
        )
    paths = sorted(split, key=str) if isinstance(split, Set) else split
    return ",".join(map(os.fspath, paths))


def as_json(name: str, value: Any) -> str:
    """Returns a list or a dict as the JSON that a flag takes. Its items may hold commas."""
    if not isinstance(value, Iterable):
        raise UsageError(f"{name} must be a list, a dict or a path, not {value!r:.40}.")
    items = sorted(value, key=str) if isinstance(value, Set) else value
    content = dict(items) if isinstance(items, Mapping) else list(items)
    return json.dumps(values.plain(content), ensure_ascii=False)


def _are_paths(split: Any, may_be_folders: bool) -> bool:
    """Strings are read as texts, unless at least half of them are files or look like file names."""
    if hasattr(split, "columns") or isinstance(split, Mapping) or not isinstance(split, Collection):
        return False
    items = list(itertools.islice(split, ITEMS_INSPECTED))
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    return 2 * sum(_is_path(item, may_be_folders) for item in items) >= len(items)


def _is_path(string: str, may_be_folder: bool) -> bool:
    if len(string) > MAX_PATH_LENGTH:
        return False
    path = os.path.expanduser(string)
    if DATA_FILE.fullmatch(path) or os.path.isfile(path):
        return True
    return may_be_folder and (os.path.isdir(path) or bool(CORPUS_PATTERN.fullmatch(path)))


def _in_memory(name: str, split: Any) -> InMemory:
    rows = []
    for index, row in enumerate(_as_dicts(name, split)):
        try:
            rows.append(values.plain(row))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"{name}, row {index}: a value cannot be read ({error}). Give text as str, and "
                "leave out the columns that are not needed."
            ) from None
    if not rows:
        raise UsageError(f"{name} has no rows.")
    return InMemory(name, rows, _label_names(split))


def _as_dicts(name: str, split: Any) -> Iterator[Mapping[str, Any]]:
    if hasattr(split, "columns") and hasattr(split, "to_dict"):  # a pandas DataFrame
        if len(set(split.columns)) < len(split.columns):
            raise UsageError(f"{name} has two columns with the same name. Rename one of them.")
        split = split.to_dict("records")
    if isinstance(split, Mapping) or not isinstance(split, Iterable):
        raise UsageError(
            f"{name} must be a path, a list of dicts, a DataFrame or a Dataset, not a "
            f"{type(split).__name__}."
        )
    names = _label_names(split)
    for index, row in enumerate(split):
        if isinstance(row, str):
            row = {"text": row}
        if not isinstance(row, Mapping):
            raise UsageError(
                f"{name}, row {index}: it must be a dict, such as {{'text': …, 'label': …}}, not "
                f"{row!r:.40}."
            )
        yield {str(key): values.with_names(value, names.get(key)) for key, value in row.items()}


def _label_names(split: Any) -> dict[str, list[str]]:
    """Returns the class names of each `ClassLabel` column, if `split` is a Hugging Face Dataset."""
    names = {}
    for column, feature in (getattr(split, "features", None) or {}).items():
        element = getattr(feature, "feature", feature)  # a column of lists wraps its element type
        if hasattr(element, "names"):
            names[column] = element.names
    return names
