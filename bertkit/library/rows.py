"""A split as `bertkit.train` is given it: paths, or rows of Python's values."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from typing import Any

from ..data.io.inputs import InMemory, Input
from ..data.readers import values
from ..errors import UsageError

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
            rows.append(values.plain(row))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"{name}, row {index}: it holds a value that cannot be read ({error}). Give text "
                "as str, and leave out the columns that are not needed."
            ) from None
    if not rows:
        raise UsageError(f"{name} has no rows.")
    return InMemory(name, rows, _label_names(getattr(split, "features", None) or {}))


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
        yield {str(key): values.with_names(value, names.get(key)) for key, value in row.items()}


def _label_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    inner = {key: getattr(feature, "feature", feature) for key, feature in features.items()}
    return {key: feature.names for key, feature in inner.items() if hasattr(feature, "names")}
