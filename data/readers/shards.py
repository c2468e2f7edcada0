"""Tables that are stored as several files, as Hugging Face's datasets and Spark write them.

Such a table is named by its folder, or by a pattern such as data/train-*-of-00002*.parquet.
"""

import fnmatch
import os
import re

from ..errors import DataError
from ..io import files

EXTENSION = r"(?i:\.(?:parquet|arrow|(?:csv|tsv|jsonl?|ndjson)(?:\.gz|\.zst)?))"
# train-00000-of-00002.parquet
COUNTED_SHARD = re.compile(rf"(?P<stem>.+)-\d+(?P<total>-of-\d+).*?(?P<extension>{EXTENSION})")
# part-00000-….csv, or 0000.parquet
NUMBERED_SHARD = re.compile(rf"(?:(?P<stem>part[-.])\d+.*?|\d+)(?P<extension>{EXTENSION})")


def pattern_of(name: str) -> str:
    """train-00000-of-00002.parquet → train-*-of-00002*.parquet. Other names are unchanged."""
    if shard := COUNTED_SHARD.fullmatch(name):
        return f"{shard['stem']}-*{shard['total']}*{shard['extension']}"
    if shard := NUMBERED_SHARD.fullmatch(name):
        return f"{shard['stem'] or ''}*{shard['extension']}"
    return name


def tables_in(folder: str) -> list[str]:
    """Returns the name or pattern of each table whose files are directly in the folder."""
    patterns = [
        pattern_of(name)
        for name in files.list_names(folder)
        if re.fullmatch(rf"[^._].*{EXTENSION}", name)
        and not files.is_bookkeeping(name)
        and files.is_file(os.path.join(folder, name))
    ]
    return list(dict.fromkeys(patterns))


def pattern_of_folder(folder: str) -> str | None:
    """Returns the pattern of a sharded table, if that table is all that the folder contains."""
    patterns, names = tables_in(folder), files.list_names(folder)
    if len(patterns) != 1 or not ("*" in patterns[0] or "state.json" in names):
        return None
    other_names = (name for name in names if pattern_of(name) != patterns[0])
    if not all(name.startswith((".", "_")) or files.is_bookkeeping(name) for name in other_names):
        return None
    if "_delta_log" in names:
        raise DataError(
            f"{folder} is a Delta table, whose files also contain deleted and replaced rows. "
            "Export it as plain Parquet."
        )
    return os.path.join(folder, patterns[0])


def is_pattern(path: str) -> bool:
    return "*" in path and not files.is_file(path)


def paths(pattern: str) -> list[str]:
    """Returns the files of a table in order. Raises if a numbered shard is missing."""
    if not is_pattern(pattern):
        return [pattern]
    folder, name_pattern = os.path.split(pattern)
    # Try the folder literally first, because its name may contain brackets.
    names = fnmatch.filter(files.list_names(folder or "."), name_pattern)
    matches = [os.path.join(folder, name) for name in names] or files.glob(pattern)
    matches = [path for path in matches if not os.path.basename(path).startswith((".", "_"))]
    if not matches:
        raise DataError(f"{pattern} matches no file. Check the path.")
    total = re.search(r"-of-(\d+)", name_pattern)
    if total and int(total[1]) != len(matches):
        raise DataError(
            f"{pattern} has {len(matches)} of {int(total[1])} shards. Add the missing shards."
        )
    return matches
