"""A list or an object in one cell of a CSV, as JSON, Python, pandas or NumPy printed it."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "'\"")
# Commas are optional, since NumPy writes none. Its array(…) and np.str_(…) only wrap a value.
TOKEN = re.compile(
    rf"(?:[\s,]|dtype=(?:{QUOTED}|\w+))*+"
    rf"({QUOTED}|(?:array|list|np\.\w+)\(|[-+]?\d[\d.]*(?:e[-+]?\d+)?|\w+|.)",
    re.DOTALL,
)
SHORTENED = re.compile(rf"\s*\[(?:(?:{QUOTED})[\s,]+){{3}}\.\.\.")  # as over 1,000 items are
CLOSERS = {"[": "]", "{": "}", "(": ")"}
WORDS = {"True": True, "False": False, "None": None, "nan": None}
MOST_DEPTH = 20


def parse(cell: Any) -> Any:
    """The list or dict that a cell shows. Any other cell is kept as it is."""
    if not isinstance(cell, str) or CLOSERS.get((bare := cell.strip())[:1]) != bare[-1:]:
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(bare, parse_constant=lambda _: None)
    tokens = (found[1] for found in TOKEN.finditer(bare))
    with contextlib.suppress(ValueError, SyntaxError, TypeError, StopIteration):
        value = _value(next(tokens), tokens, 0)
        if next(tokens, None) is None and (value or bare[0] == "["):
            return value
    return cell


def _value(token: str, rest: Iterator[str], depth: int) -> Any:
    if token in WORDS or token[0] in "'\"":
        return WORDS[token] if token in WORDS else ast.literal_eval(token)
    if not (closer := CLOSERS.get(token[-1])) or depth > MOST_DEPTH:
        return float(token) if re.search("[.e]", token) else int(token)
    items, has_keys = [], False
    while (inner := next(rest)) != closer:
        if inner == ":" and token == "{":
            has_keys = True
        else:
            items.append(_value(inner, rest, depth + 1))
    if len(token) > 1:
        (wrapped,) = items
        return wrapped
    return dict(zip(items[::2], items[1::2], strict=True)) if has_keys else items


def of_texts(cell: Any) -> Any:
    """Only a list of texts is taken for one, less its gaps."""
    found = parse(cell) if isinstance(cell, str) else None
    if isinstance(found, list) and all(isinstance(item, str | None) for item in found):
        return [item for item in found if item is not None]
    return cell


def of_choices(cell: Any) -> Any:
    """Label Studio writes one choice as it is, and several as {"choices": […]}."""
    found = parse(cell) if isinstance(cell, str) and '"choices"' in cell else cell
    return found["choices"] if isinstance(found, dict) and found.keys() == {"choices"} else cell
