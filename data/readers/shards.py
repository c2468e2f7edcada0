"""A table that is stored as several files, as Hugging Face's datasets and Spark write one.

Such a table is named by a pattern, as in data/train-*-of-00002*.parquet, or by its folder.
"""

import fnmatch
import os
import re

from ..errors import DataError
from ..io import files

ENDING = r"(?i:\.(?:parquet|arrow|(?:csv|tsv|jsonl?|ndjson)(?:\.gz|\.zst)?))"
NUMBERED = re.compile(rf"(?P<stem>.+)-\d+(?P<total>-of-\d+).*?(?P<ending>{ENDING})")
UNNAMED = re.compile(rf"(?:(?P<stem>part[-.])\d+.*?|\d+)(?P<ending>{ENDING})")


def pattern_of(name: str) -> str:
    """train-00000-of-00002.parquet → train-*-of-00002*.parquet. A whole table keeps its name."""
    if shard := NUMBERED.fullmatch(name):
        return f"{shard['stem']}-*{shard['total']}*{shard['ending']}"
    if shard := UNNAMED.fullmatch(name):
        return f"{shard['stem'] or ''}*{shard['ending']}"
    return name


def tables_in(folder: str) -> list[str]:
    """The names and patterns of the tables whose files are directly in a folder."""
    names = [
        name
        for name in files.list_names(folder)
        if re.fullmatch(rf"[^._].*{ENDING}", name) and not files.is_bookkeeping(name)
    ]
    found = (pattern_of(name) for name in names if files.is_file(os.path.join(folder, name)))
    return list(dict.fromkeys(found))


def of_folder(folder: str) -> str | None:
    """The pattern of the one table that a folder holds in shards, if that is all it holds."""
    found, names = tables_in(folder), files.list_names(folder)
    if len(found) != 1 or not ("*" in found[0] or "state.json" in names):
        return None
    others = (name for name in names if pattern_of(name) != found[0])
    if not all(name.startswith((".", "_")) or files.is_bookkeeping(name) for name in others):
        return None
    if "_delta_log" in names:
        raise DataError(
            f"{folder} is a Delta table, whose files also hold rows that were deleted or replaced. "
            "Write it as plain Parquet."
        )
    return os.path.join(folder, found[0])


def is_pattern(path: str) -> bool:
    return "*" in path and not files.is_file(path)


def paths(pattern: str) -> list[str]:
    """The files of a table, in order. None of its numbered shards may be missing."""
    if not is_pattern(pattern):
        return [pattern]
    folder, name = os.path.split(pattern)
    # A folder's own name is no pattern, even if it has brackets.
    names = fnmatch.filter(files.list_names(folder or "."), name)
    found = [os.path.join(folder, own) for own in names] or files.glob(pattern)
    found = [path for path in found if not os.path.basename(path).startswith((".", "_"))]
    if not found:
        raise DataError(f"{pattern} matches no file. Check the path.")
    stated = re.search(r"-of-(\d+)", name)
    if stated and int(stated[1]) != len(found):
        raise DataError(f"{pattern} has {len(found)} of {int(stated[1])} shards. Add the others.")
    return found
