"""A split as `bertkit.train` is given it: paths, or rows of Python's values."""

import enum
import itertools
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from typing import Any

from ..data.io.inputs import InMemory, Input
from ..errors import UsageError

LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
DATA_FILE = re.compile(
    r"(?i)(?!.*https?:)(\S+|[^/\n]{0,40}/.*)"
    r"\.(txt|md|raw|[ct]sv|jsonl?|ndjson|parquet|xlsx|conll|tfrecords?|gz|zst)"
)


def as_input(name: str, split: Any, takes_several: bool = False) -> Input:
    if isinstance(split, str | os.PathLike):
        return os.fspath(split)
    split = [*split] if isinstance(split, Iterator) else split
    if _are_paths(split, takes_several):
        if len(split) > 1 and not takes_several:
            raise UsageError(
                f"{name} takes one path, and not several. Join the files; or, if these are texts, "
                "give each as {'text': …}."
            )
        return ",".join(map(os.fspath, sorted(split, key=str) if isinstance(split, Set) else split))
    rows = []
    for index, row in enumerate(_rows(name, split)):
        try:
            rows.append(_plain(row))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"{name}, row {index}: it holds a value that cannot be read ({error}). Give text "
                "as str, and leave out the columns that are not needed."
            ) from None
    if not rows:
        raise UsageError(f"{name} has no rows.")
    return InMemory(name, rows)


def _are_paths(split: Any, may_be_folders: bool) -> bool:
    """Strings are texts, unless most of them name a file or are written like the name of one."""

    def is_path(item: Any) -> bool:
        if not isinstance(item, str) or len(item) > 4096:
            return False
        item = os.path.expanduser(item)
        is_corpus = os.path.isdir(item) or re.fullmatch(r"gs://\S+|\S*/\S*\*\S*", item)
        return bool(
            DATA_FILE.fullmatch(item) or os.path.isfile(item) or may_be_folders and is_corpus
        )

    if hasattr(split, "columns") or isinstance(split, Mapping) or not isinstance(split, Collection):
        return False
    first = [*itertools.islice(split, 100)]
    if not all(isinstance(item, str | os.PathLike) for item in first):
        return False
    has_path = any(isinstance(item, os.PathLike) for item in first)
    return has_path or 2 * sum(map(is_path, first)) >= len(first) > 0


def _rows(name: str, split: Any) -> Iterator[Mapping[str, Any]]:
    if hasattr(split, "columns") and hasattr(split, "to_dict"):  # pandas
        if len(set(split.columns)) < len(split.columns):
            raise UsageError(f"{name} has two columns of one name. Rename one.")
        split = split.to_dict("records")
    if isinstance(split, Mapping) or not isinstance(split, Iterable):
        raise UsageError(
            f"{name} must be a path, a list of dicts, a DataFrame or a Dataset, not a "
            f"{type(split).__name__}."
        )
    names = _label_names(getattr(split, "features", None) or {})
    for index, row in enumerate(split):
        row = {"text": row} if isinstance(row, str) else row
        if not isinstance(row, Mapping):
            raise UsageError(
                f"{name}, row {index}: it must be a dict, such as {{'text': …, 'label': …}}, not "
                f"{row!r:.40}."
            )
        yield {str(key): _named(value, names.get(key)) for key, value in row.items()}


def _label_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """A Dataset numbers its labels and tags, and keeps their names apart."""
    inner = {key: getattr(feature, "feature", feature) for key, feature in features.items()}
    return {key: feature.names for key, feature in inner.items() if hasattr(feature, "names")}


def _named(value: Any, names: list[str] | None) -> Any:
    if names is None or value is None:
        return value
    if isinstance(value, Iterable):
        return [_named(item, names) for item in value]
    return names[value] if value >= 0 else "-"  # which marks a row with no gold label


def _plain(value: Any) -> Any:
    """In JSON's types, from NumPy's values, sets, pandas's marks of a gap, dates and the like."""
    if isinstance(value, enum.Enum):
        return _plain(value.value) if isinstance(value, str | int | float) else str(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str) and LONE_SURROGATE.search(value):
        return value.encode("utf-8", "replace").decode()
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [*map(_plain, sorted(value, key=str) if isinstance(value, Set) else value)]
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
