"""A list in one cell of a CSV, as a program printed it."""

import ast
import contextlib
import re
from typing import Any

QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*{mark}" for mark in "'\"")
ITEM = rf"{QUOTED}|np\.str_\((?:{QUOTED})\)|None|nan|null"  # the last three are gaps
BRACKETS = ("[]", "{}", "()")
CHOICES = re.compile(r'\s*\{\s*"choices"\s*:(.*)\}\s*', re.DOTALL)


def of_texts(cell: Any) -> Any:
    """['a', 'b'], or that as JSON, a set, a tuple or NumPy's ['a' 'b']. Any other is kept."""
    if not isinstance(cell, str) or (bare := cell.strip())[:1] + bare[-1:] not in BRACKETS:
        return cell
    is_list = bare[0] == "[" or bare[1:-1].strip(" '\"") != bare[1:-1]
    if is_list and re.fullmatch(rf"[\s,]*+(?:(?:{ITEM})[\s,]*+)*+", bare[1:-1], re.DOTALL):
        with contextlib.suppress(ValueError, SyntaxError):
            items = (ast.literal_eval(item) for item in re.findall(QUOTED, bare[1:-1], re.DOTALL))
            # JSON writes an emoji as two escapes.
            return [x.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for x in items]
    return cell


def of_choices(cell: Any) -> Any:
    """Label Studio writes one choice as it is, and several as {"choices": […]}."""
    if isinstance(cell, dict) and cell.keys() == {"choices"}:
        return cell["choices"]
    found = CHOICES.fullmatch(cell) if isinstance(cell, str) else None
    return choices if found and isinstance(choices := of_texts(found[1]), list) else cell
