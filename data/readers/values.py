"""The cells of a DataFrame, a Dataset or a Parquet file, in the types that JSON has."""

import enum
import math
import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


def with_names(value: Any, names: list[str] | None) -> Any:
    """Hugging Face numbers a data set's labels and tags, and keeps their `names` apart."""
    if names is None or value is None:
        return value
    if isinstance(value, str):  # a column that was mapped to text may keep its names
        is_number = value not in names and re.fullmatch(r"-1|\d{1,9}", value)
        return with_names(int(value), names) if is_number else value
    if isinstance(value, float):  # as pandas stores whole numbers with gaps
        return with_names(int(value), names) if value.is_integer() else value
    if isinstance(value, Iterable):
        return [with_names(item, names) for item in value]
    return names[value] if value >= 0 else "-"  # which marks a row with no gold label


def plain(value: Any) -> Any:
    """In JSON's types, from NumPy's values, sets, pandas's marks of a gap, dates and the like."""
    if isinstance(value, enum.Enum):
        return plain(value.value) if isinstance(value, str | int | float) else str(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str) and LONE_SURROGATE.search(value):
        return value.encode("utf-8", "replace").decode()
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [*map(plain, sorted(value, key=str) if isinstance(value, Set) else value)]
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
