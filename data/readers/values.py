"""Cell values: converting them to JSON's types, and parsing lists that were saved as text."""

import ast
import contextlib
import enum
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from ...runtime.columns import NUMBER as NUMBER

LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")

QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "'\"")
# One token of a printed list. Commas are optional, because NumPy prints none.
TOKEN = re.compile(
    rf"(?:[\s,]|dtype=(?:{QUOTED}|\w+))*+"
    rf"({QUOTED}|(?:array|list|np\.\w+)\(|[-+]?\d[\d.]*(?:e[-+]?\d+)?|\w+|.)",
    re.DOTALL,
)
# NumPy prints an array of over 1,000 items as ['a' 'b' 'c' ... 'x' 'y' 'z'].
TRUNCATED_LIST = re.compile(rf"\s*\[(?:(?:{QUOTED})[\s,]+){{3}}\.\.\.")
CLOSING_BRACKETS = {"[": "]", "{": "}", "(": ")"}
CONSTANTS = {"True": True, "False": False, "None": None, "nan": None}
MAX_DEPTH = 20


class Unreadable(dict[str, str]):
    """A Parquet cell that JSON cannot represent. It causes an error only if its column is read."""


class FormulaError(str):
    """The value of a failed formula, such as #N/A. It can be written back, but not read as text."""


def as_text(value: Any) -> str:
    """Returns a string unchanged, None as "", and any other value as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value)


def plain(value: Any) -> Any:
    """Converts NumPy values, sets, dates, pandas's missing values and so on to JSON's types."""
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
        items = sorted(value, key=str) if isinstance(value, Set) else value
        return [plain(item) for item in items]
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def with_names(value: Any, names: list[str] | None) -> Any:
    """Replaces the ids in a cell of a Hugging Face ClassLabel column with their `names`."""
    if names is None or value is None:
        return value
    if isinstance(value, str):  # a column that was mapped to strings may still be a ClassLabel
        is_id = value not in names and re.fullmatch(r"-1|\d{1,9}", value)
        return with_names(int(value), names) if is_id else value
    if isinstance(value, float):  # pandas stores integers as floats if any are missing
        return with_names(int(value), names) if value.is_integer() else value
    if isinstance(value, Iterable):
        return [with_names(item, names) for item in value]
    return names[value] if value >= 0 else "-"  # "-" marks a row with no gold label


def parse_printed(cell: Any) -> Any:
    """Parses a list or dict that JSON, Python, pandas or NumPy printed into a cell.

    Any other cell is returned unchanged.
    """
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if CLOSING_BRACKETS.get(text[:1]) != text[-1:]:
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=lambda _: None)
    tokens = (match[1] for match in TOKEN.finditer(text))
    with contextlib.suppress(ValueError, SyntaxError, TypeError, StopIteration):
        value = _parse_value(next(tokens), tokens, 0)
        if next(tokens, None) is None and (value or text[0] == "["):
            return value
    return cell


def _parse_value(token: str, tokens: Iterator[str], depth: int) -> Any:
    """Parses the value that starts with `token` and continues in `tokens`."""
    if token in CONSTANTS:
        return CONSTANTS[token]
    if token[0] in "'\"":
        return ast.literal_eval(token)
    closing_bracket = CLOSING_BRACKETS.get(token[-1])
    if not closing_bracket or depth > MAX_DEPTH:
        return float(token) if re.search("[.e]", token) else int(token)

    items, is_dict = [], False
    while (next_token := next(tokens)) != closing_bracket:
        if next_token == ":" and token == "{":
            is_dict = True
        else:
            items.append(_parse_value(next_token, tokens, depth + 1))
    if len(token) > 1:  # array(…) and np.str_(…) only wrap a value
        (wrapped,) = items
        return wrapped
    return dict(zip(items[::2], items[1::2], strict=True)) if is_dict else items


def parse_string_list(cell: Any) -> Any:
    """Parses a printed list of strings, without its missing items. Other cells are unchanged."""
    parsed = parse_printed(cell) if isinstance(cell, str) else None
    if isinstance(parsed, list) and all(isinstance(item, str | None) for item in parsed):
        return [item for item in parsed if item is not None]
    return cell


def unwrap_choices(cell: Any) -> Any:
    """Returns the list in Label Studio's {"choices": […]}. Other cells are unchanged."""
    parsed = parse_printed(cell) if isinstance(cell, str) and '"choices"' in cell else cell
    if isinstance(parsed, dict) and parsed.keys() == {"choices"}:
        return parsed["choices"]
    return cell
